-- Only BIGINT and TEXT, so that the same statements suit SQLite and PostgreSQL. Each record is
-- JSON in `body`; the other columns are there to be keys and constraints.

-- Every write begins by updating this row where the epoch is its director's.
CREATE TABLE leader (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    epoch BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    sequence BIGINT NOT NULL
);
INSERT INTO leader VALUES (1, 0, 0, 0);

CREATE TABLE authority (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    certificate_pem TEXT NOT NULL,
    key_pem TEXT NOT NULL
);

CREATE TABLE terms (id TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE tenants (name TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE agents (id TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE fabrics (name TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE hosts (name TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE devices (id TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE tokens (
    tenant TEXT NOT NULL REFERENCES tenants,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE compositions (
    tenant TEXT NOT NULL REFERENCES tenants,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);

-- Keyed by the resource, whoever the owner is. A row is inserted only where none overlaps it.
CREATE TABLE allocations (
    device TEXT NOT NULL REFERENCES devices,
    first_chunk BIGINT NOT NULL,
    last_chunk BIGINT NOT NULL CHECK (last_chunk >= first_chunk),
    body TEXT NOT NULL,
    PRIMARY KEY (device, first_chunk)
);

CREATE TABLE claims (
    device TEXT NOT NULL,
    first_chunk BIGINT NOT NULL,
    host TEXT NOT NULL REFERENCES hosts,
    shared BIGINT NOT NULL DEFAULT 0,
    body TEXT NOT NULL,
    PRIMARY KEY (device, first_chunk, host),
    FOREIGN KEY (device, first_chunk) REFERENCES allocations
);
CREATE UNIQUE INDEX one_host_at_a_time ON claims (device, first_chunk) WHERE shared = 0;

CREATE TABLE events (
    sequence BIGINT PRIMARY KEY,
    tenant TEXT,
    composition TEXT,
    device TEXT,
    host TEXT,
    body TEXT NOT NULL
);
CREATE INDEX events_by_composition ON events (composition, sequence);
CREATE INDEX events_by_device ON events (device, sequence);
