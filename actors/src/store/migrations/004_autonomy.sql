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
