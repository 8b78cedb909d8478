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

-- All that can be recalled.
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
    -- Says that a message is one that is stored already.
    digest BLOB,
    words INTEGER NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX memories_in_threads ON memories (thread, place, time, words, name) WHERE thread IS NOT NULL;
CREATE INDEX memories_by_time ON memories (id >> 32, time) WHERE role = 'user';
CREATE UNIQUE INDEX memories_by_digest ON memories (id >> 32, digest) WHERE digest IS NOT NULL;

CREATE VIRTUAL TABLE memory_words USING fts5 (hashes, tokenize = 'ascii', detail = none, columnsize = 0);
INSERT INTO memory_words (memory_words, rank) VALUES ('secure-delete', 1);

-- The statistics that keyword scores rest on.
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
