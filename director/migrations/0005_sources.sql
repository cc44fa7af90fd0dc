CREATE TABLE sources (
    tenant TEXT NOT NULL REFERENCES tenants,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);
