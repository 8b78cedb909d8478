-- Where an anonymous conversation's files were after each of its turns.
CREATE TABLE turn_files (
    run TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    -- A hash of the conversation's name, or else of its messages up to this turn's answer.
    history BLOB NOT NULL,
    -- A hash of the system prompt, which `history` leaves out.
    system BLOB NOT NULL,
    -- The run whose workspace holds the files, and a hash of them. Both are null without files.
    holder TEXT,
    digest BLOB
) STRICT, WITHOUT ROWID;
CREATE INDEX turn_files_by_history ON turn_files (history, digest);

-- Deleting finds all that it must reach through these, and never by a scan.
CREATE INDEX runs_by_owner ON runs (key, user, id) WHERE parent IS NULL;
CREATE INDEX runs_by_head ON runs (head) WHERE head IS NOT NULL;
CREATE INDEX messages_by_previous ON messages (previous) WHERE previous IS NOT NULL;
CREATE INDEX messages_by_owner ON messages (key, user, substr(body, 1, 64));
CREATE INDEX slack_messages_by_owner ON slack_messages (key, user);
CREATE INDEX schedules_by_last_run ON schedules (last_run);
CREATE INDEX usage_by_owner ON usage (key, user);
CREATE INDEX memories_by_speaker ON memories (id >> 32, name) WHERE kind = 'message' AND name IS NOT NULL;

-- The run that stored the row. Null in rows from before this format.
ALTER TABLE summaries ADD COLUMN run TEXT REFERENCES runs ON DELETE CASCADE;
ALTER TABLE call_extras ADD COLUMN run TEXT REFERENCES runs ON DELETE CASCADE;
CREATE INDEX summaries_by_run ON summaries (run, key, user);
CREATE INDEX call_extras_by_run ON call_extras (run, key, user);

-- From now on a message goes with the last conversation that has it. No route shows these.
DELETE FROM messages WHERE hash NOT IN (
    WITH RECURSIVE used (hash) AS (
        SELECT head FROM runs WHERE head IS NOT NULL
        UNION SELECT previous FROM used JOIN messages USING (hash) WHERE previous IS NOT NULL
    ) SELECT hash FROM used
);

-- A sleep's steps hold what models said of its owner's memories, and serve only to resume it.
DELETE FROM steps WHERE run IN (SELECT run FROM sleeps JOIN runs ON id = run WHERE ended_at IS NOT NULL);
CREATE TRIGGER drop_steps_of_ended_sleeps AFTER UPDATE OF ended_at ON runs WHEN new.kind = 'sleep' BEGIN
    DELETE FROM steps WHERE run = new.id;
END;

-- A memory, or a step in working memory, that a run made or was shown.
CREATE TABLE run_memories (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    memory INTEGER NOT NULL,
    made INTEGER NOT NULL,
    PRIMARY KEY (run, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX run_memories_by_memory ON run_memories (memory);

-- A turn made the memories of its time whose text starts as its question or its answer does.
INSERT OR IGNORE INTO run_memories
SELECT runs.id, memories.id, TRUE
FROM runs CROSS JOIN owners USING (key, user)
CROSS JOIN messages AS answer ON answer.hash = runs.head
CROSS JOIN messages AS question ON question.hash = answer.previous
CROSS JOIN memories ON memories.id >> 32 = owners.number AND role = 'user'
    AND memories.time BETWEEN created_at AND ended_at
WHERE instr(question.body ->> 'content', substr(text, 1, 50))
   OR question.body ->> 'role' = 'tool' OR json_type(question.body, '$.content') = 'array';
INSERT OR IGNORE INTO run_memories
SELECT run, answer.id, TRUE
FROM run_memories CROSS JOIN runs ON runs.id = run
CROSS JOIN memories AS question ON question.id = memory
CROSS JOIN memories AS answer ON answer.thread = question.thread AND answer.place > question.place
    AND answer.place <= question.place + 12 AND answer.time BETWEEN created_at AND ended_at;

-- A run was shown each memory whose id, such as mem_1_23, is in its events or a tool's result.
INSERT OR IGNORE INTO run_memories
WITH RECURSIVE found (run, rest) AS (
    SELECT run, substr(body, instr(body, 'mem_') + 4) FROM events WHERE instr(body, 'mem_')
    UNION ALL
    SELECT id, substr(output, instr(output, 'mem_') + 4) FROM runs WHERE kind = 'tool' AND instr(output, 'mem_')
    UNION ALL
    SELECT run, substr(rest, instr(rest, 'mem_') + 4) FROM found WHERE instr(rest, 'mem_')
)
SELECT run, (CAST(rest AS INTEGER) << 32) | CAST(substr(rest, instr(rest, '_') + 1) AS INTEGER), FALSE
FROM found WHERE rest GLOB '[0-9]*';

-- A chat that is not to be stored must still show a call to the person who is to approve it.
CREATE INDEX approvals_by_run ON approvals (run);
CREATE TRIGGER blank_approvals_of_ended_chats AFTER UPDATE OF ended_at ON runs WHEN NOT new.resumable BEGIN
    UPDATE approvals SET arguments = 'null' WHERE run = new.id;
END;

-- A chat turn that has read outside text, under each hash by which a later turn can recognise it.
CREATE TABLE tainted_turns (
    tag BLOB NOT NULL,
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    PRIMARY KEY (tag, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX tainted_turns_by_run ON tainted_turns (run);

-- What calls of unknown cost may have been billed, beyond the tokens and dollars that are known.
ALTER TABLE runs ADD COLUMN held_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN held_usd INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN held_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN held_usd INTEGER NOT NULL DEFAULT 0;
-- In this table, `tokens` and `usd` include what is held, since limits are checked against them.
ALTER TABLE key_days ADD COLUMN held_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE key_days ADD COLUMN held_usd INTEGER NOT NULL DEFAULT 0;

-- How many outages have sent the row back to be tried again, since a user last asked for that.
ALTER TABLE batch_rows ADD COLUMN outages INTEGER NOT NULL DEFAULT 0;

-- What a deleted sleep held goes on counting against its day, like what it spent.
DROP TRIGGER keep_sleep_tokens;
CREATE TRIGGER keep_sleep_tokens BEFORE DELETE ON runs WHEN old.kind = 'sleep' BEGIN
    INSERT INTO erased_sleeps SELECT day, old.prompt_tokens + old.completion_tokens + old.held_tokens
    FROM sleeps WHERE run = old.id AND day IS NOT NULL;
END;

-- What is stored in place of a forgotten message when a client sends it again in a history.
CREATE TABLE forgotten_messages (
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    digest BLOB NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (key, user, digest)
) STRICT;

-- The step 'side_effect' keeps a run from starting its work again after an upgrade. Format 9 did
-- not record which finished tool calls had side effects, so every tool call counts as one.
INSERT OR IGNORE INTO steps
SELECT id, 'side_effect', 'true' FROM runs WHERE ended_at IS NULL AND resumable AND EXISTS (
    SELECT 1 FROM events WHERE run >= runs.id AND run < runs.id || '/'
    AND (run = runs.id OR run > runs.id || '.') AND body ->> 'type' = 'tool_called'
);

-- The parts of `prompt_tokens` and `completion_tokens` that providers report apart.
ALTER TABLE runs ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN cache_write_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN reasoning_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN cache_write_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN reasoning_tokens INTEGER NOT NULL DEFAULT 0;

-- A run shows its warnings without a scan of its events.
CREATE INDEX warnings_by_run ON events (run) WHERE substr(body, 1, 18) = '{"type":"warning",';

-- The key that signs links to files. It has one row.
CREATE TABLE link_secret (secret BLOB NOT NULL) STRICT;
INSERT INTO link_secret VALUES (randomblob(32));

-- A version of a file that came to a run as an attachment, and lies in its owner's workspace or in
-- a project's. A version is identified by its modification time in nanoseconds.
CREATE TABLE attached_files (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    modified INTEGER NOT NULL,
    project TEXT,
    path TEXT NOT NULL,
    PRIMARY KEY (run, modified)
) STRICT, WITHOUT ROWID;
CREATE INDEX attached_files_by_version ON attached_files (modified);

-- The job that answered a question. `digest` is a hash of the task, the job and the model.
CREATE TABLE answers (
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    digest TEXT NOT NULL,
    job TEXT NOT NULL,
    root TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    PRIMARY KEY (key, user, digest)
) STRICT, WITHOUT ROWID;
CREATE INDEX answers_by_root ON answers (root);

-- A row of an evaluation has the hash of its question, and may refer to an earlier job's answer.
ALTER TABLE batch_rows ADD COLUMN digest TEXT;
ALTER TABLE batch_rows ADD COLUMN kept TEXT REFERENCES runs ON DELETE SET NULL;
CREATE INDEX batch_rows_by_kept ON batch_rows (kept) WHERE kept IS NOT NULL;

-- A trial from a journal that `eval` kept in a file. If its run was gone at the import, the owner
-- and `run` are null, and `answer` holds the answer.
CREATE TABLE journal_trials (
    journal TEXT NOT NULL,
    trial TEXT NOT NULL,
    key TEXT,
    user TEXT,
    run TEXT REFERENCES runs ON DELETE CASCADE,
    scored INTEGER NOT NULL,
    answer TEXT,
    usage TEXT NOT NULL,
    seconds REAL NOT NULL,
    spent TEXT NOT NULL,
    models TEXT NOT NULL,
    PRIMARY KEY (journal, trial)
) STRICT;
CREATE INDEX journal_trials_by_run ON journal_trials (run);

-- What a forgotten user spent on the day of their deletion, which goes on counting against their
-- daily limits. `digest` is a hash of the owner and the day. The rows go with the next day's first call.
CREATE TABLE forgotten_spending (
    digest BLOB PRIMARY KEY,
    key TEXT NOT NULL,
    day TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    usd INTEGER NOT NULL,
    held_tokens INTEGER NOT NULL,
    held_usd INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE TRIGGER drop_old_forgotten_spending AFTER INSERT ON key_days BEGIN
    DELETE FROM forgotten_spending WHERE day < new.day;
END;

-- A fitted cascade. It outlasts the run that fitted it, and holds none of its tasks.
CREATE TABLE cascades (
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    plan TEXT NOT NULL,
    PRIMARY KEY (key, user, name)
) STRICT;
