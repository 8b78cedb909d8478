-- Creates format 9, the first released format, in an empty database.
--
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
    -- The command that executes the run in a temporary server. Null for the server's runs.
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
    -- The usage of the run and all its descendants.
    prompt_tokens INTEGER NOT NULL DEFAULT 0,
    completion_tokens INTEGER NOT NULL DEFAULT 0,
    calls INTEGER NOT NULL DEFAULT 0,
    usd INTEGER NOT NULL DEFAULT 0,
    estimated INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    output TEXT,
    webhook TEXT,
    schedule_id TEXT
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

-- The totals that budgets are checked against. They name no user, so they outlive a user's data.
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

-- An id in these tables is its owner's number times 2^32, plus a count of the owner's own. So all
-- of an owner's rows lie in one range, and nothing in it depends on what others store.

-- `key` is null once the owner is forgotten, until their rows are gone.
CREATE TABLE owners (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT,
    user TEXT,
    -- Mixed into the hash of each indexed word.
    salt INTEGER NOT NULL,
    last_id INTEGER NOT NULL DEFAULT 0,
    -- Counts changes to facts and vectors, so that a cache can catch up.
    revision INTEGER NOT NULL DEFAULT 0,
    -- The revision at which a fact was last deleted.
    facts_erased INTEGER NOT NULL DEFAULT 0,
    -- The time from which memory consolidation has work for this owner. Null means never.
    dream_at INTEGER,
    UNIQUE (key, user)
) STRICT;

-- A conversation, or a document.
CREATE TABLE threads (
    id INTEGER PRIMARY KEY,
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    is_document INTEGER NOT NULL,
    name TEXT NOT NULL,
    -- False for a document that is being stored or removed.
    whole INTEGER NOT NULL,
    length INTEGER NOT NULL DEFAULT 0,
    time INTEGER NOT NULL,
    digest BLOB
) STRICT;
CREATE INDEX threads_by_name ON threads (owner, is_document, name);
CREATE INDEX threads_in_part ON threads (id) WHERE NOT whole;

-- Every memory that can be recalled.
CREATE TABLE memories (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    thread INTEGER,
    place INTEGER,
    time INTEGER NOT NULL,
    role TEXT,
    -- A message's speaker, a step's tool, or where in its document a passage stands.
    name TEXT,
    source_id TEXT,
    -- A hash that recognises a message which is already stored.
    digest BLOB,
    words INTEGER NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX memories_in_threads ON memories (thread, place, time, words, name) WHERE thread IS NOT NULL;
CREATE INDEX memories_by_time ON memories (id >> 32, time) WHERE role = 'user';
CREATE UNIQUE INDEX memories_by_digest ON memories (id >> 32, digest) WHERE digest IS NOT NULL;

CREATE VIRTUAL TABLE memory_words USING fts5 (hashes, tokenize = 'ascii', detail = none, columnsize = 0);
INSERT INTO memory_words (memory_words, rank) VALUES ('secure-delete', 1);

-- The statistics for keyword scores, for each owner and corpus (`shelf`).
CREATE TABLE shelves (
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    shelf INTEGER NOT NULL,
    memories INTEGER NOT NULL,
    words INTEGER NOT NULL,
    PRIMARY KEY (owner, shelf)
) STRICT, WITHOUT ROWID;

CREATE TABLE speakers (
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    word TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (owner, word, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE facts (
    id INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    owner INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    subject TEXT NOT NULL,
    predicate TEXT NOT NULL,
    object TEXT NOT NULL,
    -- The subject and predicate, and the object, as they are compared.
    topic TEXT NOT NULL,
    value TEXT NOT NULL,
    many INTEGER NOT NULL,
    since INTEGER NOT NULL,
    until INTEGER,
    -- The fact that took its place, and when that came to light: the contradiction log.
    successor INTEGER,
    noticed INTEGER,
    -- A JSON list of the later times at which it was said to hold.
    restated TEXT NOT NULL,
    -- The message that it was extracted from.
    source INTEGER,
    uses INTEGER NOT NULL
) STRICT;
CREATE INDEX facts_by_time ON facts (owner, topic, many, since);
CREATE INDEX facts_by_value ON facts (owner, topic, value, since);
CREATE INDEX facts_by_revision ON facts (owner, revision);
CREATE INDEX facts_by_source ON facts (source) WHERE source IS NOT NULL;
CREATE INDEX facts_ended ON facts (owner, until) WHERE until IS NOT NULL;

CREATE TABLE skills (
    id INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    owner INTEGER NOT NULL,
    name TEXT NOT NULL,
    accepted INTEGER NOT NULL,
    uses INTEGER NOT NULL,
    successes INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (owner, name, accepted)
) STRICT;

-- Each vector is little-endian f32, of length 1.
CREATE TABLE vectors (
    id INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    owner INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    space TEXT NOT NULL,
    vector BLOB NOT NULL
) STRICT;
CREATE INDEX vectors_by_revision ON vectors (owner, space, revision);

-- One row: the space in which every memory has a vector, or waits for one.
CREATE TABLE vector_space (name TEXT NOT NULL) STRICT;
INSERT INTO vector_space VALUES ('');

-- Memories that await embedding or fact extraction.
CREATE TABLE memory_journal (
    id INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    chore INTEGER NOT NULL,
    due INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (id, chore)
) STRICT, WITHOUT ROWID;
CREATE INDEX memory_journal_by_due ON memory_journal (chore, due);
CREATE INDEX memory_journal_by_chore ON memory_journal (chore, id, due);

CREATE TABLE working_steps (
    id INTEGER PRIMARY KEY,
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    time INTEGER NOT NULL,
    tool TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX working_steps_by_conversation ON working_steps (owner, conversation);
CREATE INDEX working_steps_by_time ON working_steps (time);

CREATE TABLE scratchpad (
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (owner, key)
) STRICT;
CREATE INDEX scratchpad_by_expiry ON scratchpad (expires);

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
    -- True until the end of `last_run` has been recorded.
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
    -- Counts changes to the tasks. A task tree in memory is valid while this is unchanged.
    revision INTEGER NOT NULL DEFAULT 0,
    -- The highest number of a removed task. Numbers are not reused, since runs and events refer to
    -- them.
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

-- A row belongs to the owner of its batch. Its result is its job's row in `runs`, so it has ended
-- exactly when that has.
CREATE TABLE batch_rows (
    batch TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    -- The row's position, from 1.
    place INTEGER NOT NULL,
    id TEXT NOT NULL,
    -- How many of the row's jobs have been discarded for a retry.
    retries INTEGER NOT NULL DEFAULT 0,
    -- The name of its job among the batch's children.
    name TEXT NOT NULL AS (printf('r%06d', place) || iif(retries > 0, 'x' || retries, '')),
    task TEXT NOT NULL,
    PRIMARY KEY (batch, place)
) STRICT;

-- A sleep. It belongs to the owner of its run.
CREATE TABLE sleeps (
    run TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    -- The day whose `circadian.daily_tokens` the sleep spends. Null until it is granted tokens.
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
    -- How many model calls to reflect on this row have failed.
    failures INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX setbacks_by_owner ON setbacks (owner);

-- Tasks whose answers can be checked. An id is never used twice, so a trial can tell what is new.
CREATE TABLE exams (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    -- A hash of the task.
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

-- How many challenges remain to be generated, and the one that has yet to be tried.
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

CREATE INDEX owners_by_dream ON owners (dream_at) WHERE dream_at IS NOT NULL;

-- The consolidation state of a message, a step or a fact. A memory that a sleep writes has no such
-- row, so it is never consolidated.
CREATE TABLE standings (
    id INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    -- When an episode was last said or recalled. Null for a fact, which does not fade.
    touched INTEGER,
    -- True once the memory has been reviewed for duplicates, contradictions and corrections.
    sifted INTEGER NOT NULL DEFAULT 0,
    -- The memory's time at that review, and the hash that it shares with its duplicates.
    said INTEGER,
    likeness BLOB,
    -- True if the memory's newest duplicate is recalled in its place.
    merged INTEGER NOT NULL DEFAULT 0,
    -- 0 while it awaits a summary, and 1 once that was tried.
    summarised INTEGER
) STRICT;
CREATE INDEX standings_unsifted ON standings (id) WHERE NOT sifted;
CREATE INDEX standings_alike ON standings (id >> 32, likeness, said) WHERE likeness IS NOT NULL;
CREATE INDEX standings_unsummarised ON standings (id >> 32, said) WHERE summarised = 0;
CREATE INDEX standings_by_touch ON standings (id >> 32, touched) WHERE sifted AND touched IS NOT NULL;

CREATE TRIGGER stand_new_memories AFTER INSERT ON memories WHEN new.kind IN ('message', 'step', 'fact') BEGIN
    INSERT INTO standings (id, touched) VALUES (new.id, iif(new.kind = 'fact', NULL, new.time));
    UPDATE owners SET dream_at = 0 WHERE number = new.id >> 32 AND dream_at IS NOT 0;
END;
CREATE TRIGGER sift_what_is_said_anew AFTER UPDATE OF time ON memories WHEN new.kind = 'message' BEGIN
    UPDATE standings SET sifted = 0, touched = max(touched, new.time) WHERE id = new.id;
    UPDATE owners SET dream_at = 0 WHERE number = new.id >> 32;
END;

-- The episodes last used from `since` on and before `until` have faded. So fading any number of
-- them, or undoing that, writes one row.
CREATE TABLE fadings (
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    until INTEGER NOT NULL,
    since INTEGER,
    undone INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (owner, until)
) STRICT, WITHOUT ROWID;

-- The lessons that are a user's own standing corrections, each with when it was said.
CREATE TABLE rules (
    id INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    said INTEGER NOT NULL
) STRICT;
CREATE INDEX rules_by_time ON rules (id >> 32, said);

CREATE INDEX facts_by_successor ON facts (successor) WHERE successor IS NOT NULL;
CREATE INDEX facts_open ON facts (owner, topic, value) WHERE until IS NULL;

-- Code that keeps succeeding, on its way to being a tool.
CREATE TABLE procedures (
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    -- A hash of the code without its literals, or the id of the runnable skill.
    shape TEXT NOT NULL,
    skill INTEGER REFERENCES memories ON DELETE CASCADE,
    successes INTEGER NOT NULL,
    used_at INTEGER NOT NULL,
    -- True while the code has succeeded often enough and no sleep has finished with it.
    ripe INTEGER NOT NULL,
    -- JSON lists of code and of run ids, emptied once a sleep has finished with it.
    samples TEXT NOT NULL,
    sources TEXT NOT NULL,
    -- Drafts that failed, the last one's fault, and a draft that awaits its test.
    tries INTEGER NOT NULL DEFAULT 0,
    fault TEXT,
    draft TEXT,
    PRIMARY KEY (owner, shape)
) STRICT;
CREATE INDEX procedures_by_use ON procedures (owner, used_at, successes) WHERE skill IS NULL;
CREATE INDEX procedures_by_skill ON procedures (skill) WHERE skill IS NOT NULL;
CREATE INDEX procedures_ripe ON procedures (owner) WHERE ripe;

-- Tools whose test has passed on this server. One that is imported or was retired has no row.
CREATE TABLE proven_tools (
    id INTEGER PRIMARY KEY REFERENCES skills ON DELETE CASCADE,
    failures_in_a_row INTEGER NOT NULL DEFAULT 0
) STRICT;

-- A message that Slack sent. Its row outlives the answer, so that a redelivery is recognised.
CREATE TABLE slack_messages (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    time INTEGER NOT NULL,
    thread TEXT NOT NULL,
    -- The webhook for background work that the message's turn starts.
    address TEXT NOT NULL,
    -- True once the turn has begun. It may have had side effects, so it is not repeated.
    begun INTEGER NOT NULL DEFAULT 0,
    run TEXT,
    -- Null once it is answered.
    body TEXT
) STRICT;
CREATE INDEX slack_messages_by_thread ON slack_messages (thread);
CREATE INDEX slack_messages_by_run ON slack_messages (run);
CREATE INDEX slack_messages_unanswered ON slack_messages (thread) WHERE body IS NOT NULL;

-- The ids of what has been posted for a reply, a report or an approval. It holds no content.
CREATE TABLE slack_posts (id TEXT PRIMARY KEY, time INTEGER NOT NULL, progress TEXT NOT NULL) STRICT;
