CREATE TABLE IF NOT EXISTS tierlock_locks (
    name    VARBINARY(640) NOT NULL PRIMARY KEY,
    written BIGINT         NOT NULL, -- microseconds since 1970, by this server's clock
    journal MEDIUMBLOB     NOT NULL,
    seen    MEDIUMBLOB     NOT NULL, -- seen and folded are arguments of the upsert
    folded  MEDIUMBLOB     NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
