-- The leader counts `beat` up for as long as it lives. A standby goes by its own clock alone.
ALTER TABLE leader ADD COLUMN beat BIGINT NOT NULL DEFAULT 0;
ALTER TABLE leader ADD COLUMN url TEXT;

CREATE TABLE directors (url TEXT NOT NULL PRIMARY KEY, version TEXT NOT NULL, seen BIGINT NOT NULL);

-- The last event that each has been sent.
CREATE TABLE webhooks (name TEXT NOT NULL PRIMARY KEY, sequence BIGINT NOT NULL);

CREATE TABLE usage (
    tenant TEXT NOT NULL REFERENCES tenants,
    day TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, day)
);
