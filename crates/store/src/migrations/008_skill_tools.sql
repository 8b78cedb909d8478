-- Code that keeps succeeding, on its way to being a tool.
CREATE TABLE procedures (
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    -- A hash of the code without its literals, or the id of the runnable skill.
    shape TEXT NOT NULL,
    skill INTEGER REFERENCES memories ON DELETE CASCADE,
    successes INTEGER NOT NULL,
    used_at INTEGER NOT NULL,
    -- It has succeeded often enough, and no sleep has finished with it.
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
