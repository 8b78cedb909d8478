-- It belongs to the owner of its run.
CREATE TABLE sleeps (
    run TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    -- Whose `circadian.daily_tokens` it spends, and how many at most. Null until its turn comes.
    day TEXT,
    allowance INTEGER,
    undone_at INTEGER
) STRICT;
CREATE INDEX sleeps_by_day ON sleeps (day);
CREATE INDEX sleeps_by_owner ON sleeps (key, user, run);

-- What the sleeps of forgotten owners spent, so that it still counts against the day.
CREATE TABLE erased_sleeps (day TEXT NOT NULL, tokens INTEGER NOT NULL) STRICT;
CREATE TRIGGER keep_sleep_tokens BEFORE DELETE ON runs WHEN old.kind = 'sleep' BEGIN
    INSERT INTO erased_sleeps SELECT day, old.prompt_tokens + old.completion_tokens
    FROM sleeps WHERE run = old.id AND day IS NOT NULL;
END;

-- A line of a sleep's report, written in the transaction that makes the change.
CREATE TABLE sleep_changes (
    id INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES sleeps ON DELETE CASCADE,
    kind TEXT NOT NULL,
    memory INTEGER,
    text TEXT NOT NULL,
    sources TEXT NOT NULL,
    trial TEXT,
    undo TEXT NOT NULL
) STRICT;
CREATE INDEX sleep_changes_by_run ON sleep_changes (run);
CREATE INDEX sleep_changes_by_memory ON sleep_changes (memory) WHERE memory IS NOT NULL;
CREATE TRIGGER blank_forgotten_changes AFTER DELETE ON memories BEGIN
    UPDATE sleep_changes SET text = '' WHERE memory = old.id;
END;

-- The episodes or runs that a memory was made from, by their ids as clients see them.
CREATE TABLE origins (
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    source TEXT NOT NULL,
    PRIMARY KEY (memory, source)
) STRICT, WITHOUT ROWID;
CREATE INDEX origins_by_source ON origins (source);
