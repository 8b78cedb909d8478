-- From when dreaming has something to do for the owner. Null is never.
ALTER TABLE owners ADD COLUMN dream_at INTEGER;
CREATE INDEX owners_by_dream ON owners (dream_at) WHERE dream_at IS NOT NULL;

-- Where a message, a step or a fact stands with dreaming. What a sleep writes has no such row, so
-- it is never dreamt about.
CREATE TABLE standings (
    id INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    -- When an episode was last said or recalled. Null for a fact, which does not fade.
    touched INTEGER,
    -- It has been looked at for duplicates, contradictions and corrections.
    sifted INTEGER NOT NULL DEFAULT 0,
    -- Its time as of then, and what it has in common with its duplicates.
    said INTEGER,
    likeness BLOB,
    -- Its newest duplicate is recalled in its place.
    merged INTEGER NOT NULL DEFAULT 0,
    -- 0 while it awaits a summary, and 1 once that was tried.
    summarised INTEGER
) STRICT;
CREATE INDEX standings_unsifted ON standings (id) WHERE NOT sifted;
CREATE INDEX standings_alike ON standings (id >> 32, likeness, said) WHERE likeness IS NOT NULL;
CREATE INDEX standings_unsummarised ON standings (id >> 32, said) WHERE summarised = 0;
CREATE INDEX standings_by_touch ON standings (id >> 32, touched) WHERE sifted AND touched IS NOT NULL;

INSERT INTO standings (id, touched)
SELECT id, iif(kind = 'fact', NULL, time) FROM memories WHERE kind IN ('message', 'step', 'fact');
UPDATE owners SET dream_at = 0;

CREATE TRIGGER stand_new_memories AFTER INSERT ON memories WHEN new.kind IN ('message', 'step', 'fact') BEGIN
    INSERT INTO standings (id, touched) VALUES (new.id, iif(new.kind = 'fact', NULL, new.time));
    UPDATE owners SET dream_at = 0 WHERE number = new.id >> 32 AND dream_at IS NOT 0;
END;
CREATE TRIGGER sift_what_is_said_anew AFTER UPDATE OF time ON memories WHEN new.kind = 'message' BEGIN
    UPDATE standings SET sifted = 0, touched = max(touched, new.time) WHERE id = new.id;
    UPDATE owners SET dream_at = 0 WHERE number = new.id >> 32;
END;

-- The episodes last touched from `since` on and before `until` have faded. So to fade any number of
-- them, or to take that back, writes one row.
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
