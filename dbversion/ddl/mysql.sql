CREATE TABLE IF NOT EXISTS tierlock_once (
    id      VARBINARY(400) NOT NULL PRIMARY KEY, -- length of the name:name:id
    digest  BINARY(32)     NOT NULL, -- SHA-256 of the request as JSON
    result  LONGBLOB       NOT NULL, -- JSON
    txn     BIGINT         NOT NULL, -- random, one for each transaction
    created BIGINT         NOT NULL, -- milliseconds since 1970
    INDEX tierlock_once_created (created)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS tierlock_fences (
    name  VARBINARY(512) NOT NULL PRIMARY KEY,
    token BIGINT         NOT NULL
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS tierlock_stock (
    name     VARBINARY(128) NOT NULL,
    item     VARBINARY(180) NOT NULL,
    stripe   INT            NOT NULL, -- from 1 to stripes
    stripes  INT            NOT NULL,
    quantity BIGINT         NOT NULL CHECK (quantity >= 0),
    version  BIGINT         NOT NULL,
    PRIMARY KEY (name, item, stripe)
) ENGINE = InnoDB;
