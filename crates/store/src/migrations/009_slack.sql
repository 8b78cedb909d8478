-- A message that Slack sent. Its row outlives the answer, so that a redelivery is recognised.
CREATE TABLE slack_messages (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    time INTEGER NOT NULL,
    thread TEXT NOT NULL,
    -- The webhook of the work that its turn leaves behind.
    address TEXT NOT NULL,
    -- Its turn may have had side effects, so it is not taken again.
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
