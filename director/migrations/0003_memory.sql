-- A piece of memory is a row of `allocations`, under the same guard against overlap. Its two
-- bounds count bytes, so that they stay right if a device's chunk size is ever changed.

CREATE TABLE regions (
    tenant TEXT NOT NULL REFERENCES tenants,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE banks (id TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);
