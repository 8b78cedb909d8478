-- Times are milliseconds since 1970, days are UTC dates as YYYY-MM-DD, and money is billionths
-- of a dollar. An owner is (key, user), with '' for no user.

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    parent TEXT,
    kind TEXT NOT NULL,
    version INTEGER NOT NULL,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    status TEXT NOT NULL,
    resumable INTEGER NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0,
    -- The command that runs it in a runtime of its own. Null for the server's runs.
    holder TEXT,
    created_at INTEGER NOT NULL,
    ended_at INTEGER,
    -- Where a child ended among its siblings, so that a replay sees them in the same order.
    place INTEGER,
    title TEXT,
    budget TEXT NOT NULL,
    idempotency_key TEXT,
    fingerprint BLOB,
    -- The hash of the last message of its conversation.
    head BLOB,
    -- Usage, that of all descendants included.
    prompt_tokens INTEGER NOT NULL DEFAULT 0,
    completion_tokens INTEGER NOT NULL DEFAULT 0,
    calls INTEGER NOT NULL DEFAULT 0,
    usd INTEGER NOT NULL DEFAULT 0,
    estimated INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    output TEXT
) STRICT;
CREATE INDEX runs_by_key ON runs (key, id) WHERE parent IS NULL;
CREATE INDEX runs_unfinished ON runs (id) WHERE ended_at IS NULL AND parent IS NULL;
CREATE UNIQUE INDEX runs_by_idempotency_key ON runs (key, user, idempotency_key)
    WHERE idempotency_key IS NOT NULL;

-- Steps, events and reservations belong to the owner of their run, and go when it goes.

-- The step 'work' of a root run holds what it was asked to do. A null result is the intent of a
-- side effect whose outcome is unknown.
CREATE TABLE steps (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    path TEXT NOT NULL,
    result TEXT,
    PRIMARY KEY (run, path)
) STRICT;

-- A run's last event is not here: it is read from the run's row, so there is exactly one.
CREATE TABLE events (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    time INTEGER NOT NULL,
    -- Names an event that a replay must not add again.
    path TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE reservations (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL,
    usd INTEGER NOT NULL,
    millis INTEGER NOT NULL,
    PRIMARY KEY (run, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE usage (
    key TEXT NOT NULL,
    day TEXT NOT NULL,
    user TEXT NOT NULL,
    model TEXT NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    usd INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    PRIMARY KEY (key, day, user, model)
) STRICT, WITHOUT ROWID;

-- What budgets are checked against. It names no user, so it outlives their data.
CREATE TABLE key_days (
    key TEXT NOT NULL,
    day TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    usd INTEGER NOT NULL,
    millis INTEGER NOT NULL,
    PRIMARY KEY (key, day)
) STRICT, WITHOUT ROWID;

-- A hash covers the owner, the predecessor's hash and the body.
CREATE TABLE messages (
    hash BLOB NOT NULL UNIQUE,
    previous BLOB,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    time INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;

-- Fields that a model server added to a call of a client's tool, and wants back with its result.
CREATE TABLE call_extras (
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    call_id TEXT NOT NULL,
    time INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (key, user, call_id)
) STRICT;
