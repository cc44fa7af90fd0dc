CREATE TABLE volumes (
    tenant TEXT NOT NULL REFERENCES tenants,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE mounts (id TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);
