-- It belongs to the owner of its run.
CREATE TABLE sleeps (
    run TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    -- Whose `circadian.daily_tokens` it spends. Null until its turn comes.
    day TEXT,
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

-- A run that failed or was corrected, until a sleep has reflected on it. It holds no tool's output.
CREATE TABLE setbacks (
    id INTEGER PRIMARY KEY,
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    run TEXT NOT NULL,
    body TEXT NOT NULL,
    -- Calls to reflect on it that the node failed.
    failures INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX setbacks_by_owner ON setbacks (owner);

-- Tasks whose answers can be checked. An id is never used twice, so a trial can tell what is new.
CREATE TABLE exams (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    -- Of its task.
    digest TEXT NOT NULL,
    checked INTEGER NOT NULL,
    terms TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (owner, digest)
) STRICT;
CREATE INDEX exams_by_owner ON exams (owner, id);

-- A lesson that is on trial, or was kept by one. It is due once its owner has `needs` exams with
-- ids above `seen`, and `not_before` has come.
CREATE TABLE trials (
    lesson INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    owner INTEGER NOT NULL,
    seen INTEGER NOT NULL,
    needs INTEGER NOT NULL,
    not_before INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX trials_by_owner ON trials (owner);

-- How many challenges are to be made, and the one that awaits its try.
CREATE TABLE practice (
    owner INTEGER PRIMARY KEY REFERENCES owners ON DELETE CASCADE,
    due INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE frontier (
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    topic TEXT NOT NULL,
    tries INTEGER NOT NULL,
    passed INTEGER NOT NULL,
    -- Challenges that were thrown away.
    unfit INTEGER NOT NULL,
    PRIMARY KEY (owner, topic)
) STRICT, WITHOUT ROWID;
