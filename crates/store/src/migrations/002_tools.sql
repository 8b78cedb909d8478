-- A call of a tool that waits for a person. It belongs to the owner of its run.
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    answer TEXT
) STRICT;
CREATE INDEX approvals_open ON approvals (run, id) WHERE answer IS NULL;

-- A summary of a conversation up to a message, under a hash like that of `messages`.
CREATE TABLE summaries (
    hash BLOB NOT NULL UNIQUE,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    time INTEGER NOT NULL,
    text TEXT NOT NULL
) STRICT;
