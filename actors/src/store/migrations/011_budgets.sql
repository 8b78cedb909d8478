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
