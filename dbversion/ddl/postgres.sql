CREATE TABLE IF NOT EXISTS tierlock_once (
    id      bytea  NOT NULL PRIMARY KEY, -- length of the name:name:id
    digest  bytea  NOT NULL, -- SHA-256 of the request as JSON
    result  bytea  NOT NULL, -- JSON
    txn     bigint NOT NULL, -- random, one for each transaction
    created bigint NOT NULL  -- milliseconds since 1970
);
CREATE INDEX IF NOT EXISTS tierlock_once_created ON tierlock_once (created);
CREATE TABLE IF NOT EXISTS tierlock_fences (
    name  bytea  NOT NULL PRIMARY KEY,
    token bigint NOT NULL
);
CREATE TABLE IF NOT EXISTS tierlock_stock (
    name     text    NOT NULL,
    item     text    NOT NULL,
    stripe   integer NOT NULL, -- from 1 to stripes
    stripes  integer NOT NULL,
    quantity bigint  NOT NULL CHECK (quantity >= 0),
    version  bigint  NOT NULL,
    PRIMARY KEY (name, item, stripe)
);
