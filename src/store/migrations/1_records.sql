-- sqlx keeps a checksum of this file in every store, so it must never change. A later format gets a file of its own.
CREATE TABLE records (
    -- incident, timeline, former_id, episode or offender
    kind      TEXT NOT NULL,
    key       TEXT NOT NULL,
    cluster   TEXT NOT NULL,
    -- 2 for critical, 1 for any other severity, 0 for none
    rank      INTEGER NOT NULL,
    -- Both in milliseconds since 1970
    start     INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    is_open   INTEGER NOT NULL,
    -- JSON, as the API gives it
    document  TEXT NOT NULL,
    PRIMARY KEY (kind, key)
);

CREATE INDEX by_start ON records (kind, start);
CREATE INDEX by_cluster ON records (kind, cluster, start);
CREATE INDEX by_rank ON records (kind, rank, cluster, start);
CREATE INDEX by_last_seen ON records (kind, last_seen, start, cluster, rank);
CREATE INDEX still_open ON records (kind) WHERE is_open;

CREATE TRIGGER timeline_goes_with_incident AFTER DELETE ON records WHEN old.kind = 'incident' BEGIN
    DELETE FROM records WHERE kind = 'timeline' AND key = old.key;
END;

-- One row, which is written at least once a minute, so that a disk that fails shows before it is needed.
CREATE TABLE last_write (id INTEGER PRIMARY KEY, time INTEGER NOT NULL);

PRAGMA user_version = 1;
