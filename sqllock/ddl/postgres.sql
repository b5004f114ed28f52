-- Half-empty pages let a row be updated without touching the index.
CREATE TABLE IF NOT EXISTS tierlock_locks (
    name    bytea  NOT NULL PRIMARY KEY,
    written bigint NOT NULL, -- microseconds since 1970, by this server's clock
    journal text   NOT NULL,
    seen    text   NOT NULL, -- seen and folded are arguments of the upsert
    folded  text   NOT NULL
) WITH (fillfactor = 50);
