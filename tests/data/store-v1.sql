BEGIN TRANSACTION;
CREATE TABLE ctxbudget_counters (
    name TEXT PRIMARY KEY, spent INTEGER NOT NULL, most INTEGER NOT NULL, warned_at INTEGER, expires INTEGER
) WITHOUT ROWID;
INSERT INTO "ctxbudget_counters" VALUES('["calls","tenant",null,[["tenant","acme"]],null]',1,9,NULL,NULL);
INSERT INTO "ctxbudget_counters" VALUES('["cost","tenant",null,[["tenant","acme"]],null]',2600000,5000000000,NULL,NULL);
CREATE TABLE ctxbudget_entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires INTEGER NOT NULL);
CREATE TABLE ctxbudget_holds (
    counter TEXT, reservation TEXT, amount INTEGER NOT NULL, expires REAL NOT NULL, PRIMARY KEY (counter, reservation)
) WITHOUT ROWID;
CREATE INDEX ctxbudget_entries_by_expiry ON ctxbudget_entries (expires);
COMMIT;
