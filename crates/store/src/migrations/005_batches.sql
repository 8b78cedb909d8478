-- A row belongs to the owner of its batch. Its result is its job's row in `runs`, so it has ended
-- exactly when that has.
CREATE TABLE batch_rows (
    batch TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    -- From 1.
    place INTEGER NOT NULL,
    id TEXT NOT NULL,
    -- How many of its jobs have been set aside.
    retries INTEGER NOT NULL DEFAULT 0,
    -- The name of its job among the batch's children.
    name TEXT NOT NULL AS (printf('r%06d', place) || iif(retries > 0, 'x' || retries, '')),
    task TEXT NOT NULL,
    PRIMARY KEY (batch, place)
) STRICT;
