CREATE TABLE IF NOT EXISTS tierlock_once (
    id      BLOB    NOT NULL PRIMARY KEY, -- length of the name:name:id
    digest  BLOB    NOT NULL, -- SHA-256 of the request as JSON
    result  BLOB    NOT NULL, -- JSON
    txn     INTEGER NOT NULL, -- random, one for each transaction
    created INTEGER NOT NULL  -- milliseconds since 1970
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS tierlock_once_created ON tierlock_once (created);
CREATE TABLE IF NOT EXISTS tierlock_fences (
    name  BLOB    NOT NULL PRIMARY KEY,
    token INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS tierlock_stock (
    name     TEXT    NOT NULL,
    item     TEXT    NOT NULL,
    stripe   INTEGER NOT NULL, -- from 1 to stripes
    stripes  INTEGER NOT NULL,
    quantity INTEGER NOT NULL CHECK (quantity >= 0),
    version  INTEGER NOT NULL,
    PRIMARY KEY (name, item, stripe)
) WITHOUT ROWID;
