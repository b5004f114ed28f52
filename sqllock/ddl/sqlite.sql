CREATE TABLE IF NOT EXISTS tierlock_locks (
    name    BLOB    NOT NULL PRIMARY KEY,
    written INTEGER NOT NULL, -- microseconds since 1970, by this host's clock
    journal TEXT    NOT NULL,
    seen    TEXT    NOT NULL, -- seen and folded are arguments of the upsert
    folded  TEXT    NOT NULL
) WITHOUT ROWID;
