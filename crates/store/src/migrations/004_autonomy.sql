ALTER TABLE runs ADD COLUMN webhook TEXT;
ALTER TABLE runs ADD COLUMN schedule_id TEXT;
CREATE INDEX runs_by_schedule ON runs (schedule_id, id) WHERE schedule_id IS NOT NULL;

-- A message for a webhook. It belongs to the owner of its run.
CREATE TABLE deliveries (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    url TEXT NOT NULL,
    event TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    -- Null once it has arrived, or is given up.
    due_at INTEGER,
    -- Why the last attempt failed.
    error TEXT,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX deliveries_by_run ON deliveries (run);
CREATE INDEX deliveries_due ON deliveries (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE webhook_secrets (key TEXT PRIMARY KEY, secret BLOB NOT NULL) STRICT;

CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    -- Raised by every write, so that one which was planned on an older row fails.
    revision INTEGER NOT NULL DEFAULT 0,
    -- Null when it will not fire again.
    next_at INTEGER,
    pause_reason TEXT,
    failures INTEGER NOT NULL DEFAULT 0,
    last_run TEXT,
    -- The end of `last_run` is not booked yet.
    running INTEGER NOT NULL DEFAULT 0,
    -- What the next firing is told of the last one that succeeded.
    last_result TEXT,
    routine TEXT NOT NULL
) STRICT;
CREATE INDEX schedules_by_owner ON schedules (key, user);
CREATE INDEX schedules_due ON schedules (next_at) WHERE pause_reason IS NULL AND NOT running;
CREATE INDEX schedules_running ON schedules (last_run) WHERE running;

CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    archived INTEGER NOT NULL DEFAULT 0,
    active INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    -- Of its tasks. A tree in memory is good for as long as this stays.
    revision INTEGER NOT NULL DEFAULT 0,
    -- The highest number of a task that was removed. Runs and events name tasks by theirs.
    retired_number INTEGER NOT NULL DEFAULT 0,
    -- The last run that advanced it.
    run TEXT,
    goal TEXT NOT NULL DEFAULT '',
    notes TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX projects_by_owner ON projects (key, user);

-- Tasks and events belong to the owner of their project, and go when it goes.
CREATE TABLE tasks (
    project TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    number INTEGER NOT NULL,
    status TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (project, number)
) STRICT;

CREATE TABLE project_events (
    project TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    time INTEGER NOT NULL,
    type TEXT NOT NULL,
    task TEXT,
    message TEXT NOT NULL,
    PRIMARY KEY (project, seq)
) STRICT, WITHOUT ROWID;
