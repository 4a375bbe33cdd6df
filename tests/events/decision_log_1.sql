-- A decision log as format 1 stores it. Every later release has to read this.
PRAGMA application_id = 1852662131;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (
    time REAL NOT NULL, policy INTEGER NOT NULL, kind TEXT NOT NULL, state TEXT, before INTEGER,
    count INTEGER, wanted INTEGER, reason TEXT NOT NULL, steps BLOB, agent TEXT NOT NULL
);
INSERT INTO "entries" VALUES(1800000000.0,1,'scaled',NULL,2,4,NULL,'scaling up',X'8BC6E95B431303623D0CF1A10934CFE2CDE44045B100','host-1');
CREATE TABLE hours (
    time INTEGER NOT NULL, policy INTEGER NOT NULL, low INTEGER, peak INTEGER, seconds NUMERIC NOT NULL, instance_seconds NUMERIC NOT NULL, short_seconds NUMERIC NOT NULL, blocked_seconds NUMERIC NOT NULL, failing_seconds NUMERIC NOT NULL, actions NUMERIC NOT NULL, reversals NUMERIC NOT NULL, agreed NUMERIC NOT NULL, differed NUMERIC NOT NULL, missed NUMERIC NOT NULL,
    PRIMARY KEY (time, policy)
) WITHOUT ROWID;
INSERT INTO "hours" VALUES(1800000000,1,2,4,60,180,0,0,0,0,0,0,0,1);
CREATE TABLE policies (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, name TEXT NOT NULL, seen REAL NOT NULL,
    UNIQUE (id, name)
);
INSERT INTO "policies" VALUES(1,'web','web',1800000000.0);
CREATE INDEX entries_by_time ON entries (time);
CREATE INDEX entries_by_policy ON entries (policy, time);
COMMIT;
