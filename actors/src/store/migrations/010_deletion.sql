-- Deletion.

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
