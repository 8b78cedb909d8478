//! Posts and edits a reply that may span several Slack messages. Progress is stored, so that a
//! retry or a restarted server edits the same messages and posts none twice.

use std::{collections::HashSet, sync::Arc};

use ghostswarm_protocol::{Artifact, ErrorCode, Owner, RunError};
use ghostswarm_store::slack as queue;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{api::SlackError, bot::Bot, destination::Destination, files, markup, pages};

pub const MAX_PAGES: usize = 10;
const MAX_FILES: usize = 10;
const NOT_EDITABLE: [&str; 3] = ["message_not_found", "cant_update_message", "edit_window_closed"];
const WHOLE_TEXT: &str = "reply.md";

#[derive(Clone, Serialize, Deserialize)]
struct Progress {
    /// Where further messages go. A reply that began outside a thread continues in the thread of
    /// its first message.
    #[serde(rename = "place")]
    destination: Destination,
    /// The `ts` of each message.
    messages: Vec<String>,
    /// The numbers of the files that have been uploaded.
    uploaded: Vec<usize>,
}

#[derive(Deserialize)]
struct Sent {
    channel: String,
    ts: String,
}

pub struct Reply<'a> {
    bot: &'a Bot,
    id: String,
    progress: Progress,
    /// The current text of each message, if this process has set it.
    shown: Vec<Option<String>>,
    /// The users whom the reply may mention.
    pub people: HashSet<String>,
}

impl<'a> Reply<'a> {
    pub async fn open(
        bot: &'a Bot,
        id: &str,
        destination: Destination,
    ) -> Result<Self, SlackError> {
        let key = id.to_owned();
        let progress = bot.runtime.store.read(move |db| queue::progress(db, &key)).await?;
        let progress = progress.unwrap_or(Progress {
            destination,
            messages: Vec::new(),
            uploaded: Vec::new(),
        });
        let shown = vec![None; progress.messages.len()];
        Ok(Self { bot, id: id.into(), progress, shown, people: HashSet::new() })
    }

    pub fn destination(&self) -> &Destination {
        &self.progress.destination
    }

    pub fn messages(&self) -> &[String] {
        &self.progress.messages
    }

    /// Posts, edits and deletes messages until they show `text`, which is in Slack's markup.
    pub async fn show(&mut self, text: &str) -> Result<(), SlackError> {
        self.show_pages(&pages::split(text), None).await
    }

    /// Like `show`, for text that is already split. `blocks` are displayed instead of the last
    /// page, whose text then appears only in notifications.
    pub async fn show_pages(
        &mut self,
        pages: &[String],
        blocks: Option<Value>,
    ) -> Result<(), SlackError> {
        let pages = &pages[..pages.len().min(MAX_PAGES)];
        for (index, page) in pages.iter().enumerate() {
            let text = markup::with_mentions(page, &self.people);
            if self.shown.get(index).is_none_or(|shown| shown.as_ref() != Some(&text)) {
                let blocks = blocks.as_ref().filter(|_| index + 1 == pages.len());
                self.put(index, &text, blocks).await?;
                self.shown[index] = Some(text);
            }
        }
        while let Some(ts) = self.progress.messages.get(pages.len()..).and_then(<[_]>::last) {
            let arguments = json!({"channel": self.destination().channel, "ts": ts});
            match self.bot.api.call::<Value>("chat.delete", arguments).await {
                Err(error) if !error.is("message_not_found") => return Err(error),
                _ => drop((self.progress.messages.pop(), self.shown.pop())),
            }
            self.save_progress().await?;
        }
        Ok(())
    }

    /// Shows the model's final text, followed by an optional remark from the server, and uploads
    /// the run's files.
    pub async fn finish(
        &mut self,
        markdown: &str,
        remark: Option<&str>,
        owner: &Owner,
        artifacts: &[Artifact],
    ) -> Result<(), SlackError> {
        let remark = remark.map(|remark| format!("_{}_", markup::escape(remark)));
        let text = format!("{}\n\n{}", markup::render(markdown), remark.unwrap_or_default());
        let pages = pages::split(text.trim());
        self.show_pages(&pages, None).await?;

        let (bot, destination, mut notes) = (self.bot, self.destination().clone(), Vec::new());
        if pages.len() > MAX_PAGES {
            notes.push(format!("The text goes on. All of it is in {WHOLE_TEXT}."));
            let sent = files::send(bot, &destination, WHOLE_TEXT, markdown.into());
            notes.extend(self.upload(0, WHOLE_TEXT, sent).await?);
        }
        for (number, artifact) in (1..=MAX_FILES).zip(artifacts) {
            let sent = files::send_artifact(bot, &destination, owner, artifact);
            notes.extend(self.upload(number, &artifact.path, sent).await?);
        }
        if let Some(more @ 1..) = artifacts.len().checked_sub(MAX_FILES) {
            notes.push(format!("{more} more files are in the workspace."));
        }
        if notes.is_empty() {
            return Ok(());
        }
        let mut note = Self::open(bot, &format!("{}/notes", self.id), destination).await?;
        note.show(&markup::escape(&notes.join("\n"))).await
    }

    /// Uploads a file unless that was already done. Returns a note for the user if the failure is
    /// permanent.
    async fn upload(
        &mut self,
        number: usize,
        path: &str,
        send: impl Future<Output = Result<(), SlackError>>,
    ) -> Result<Option<String>, SlackError> {
        if self.progress.uploaded.contains(&number) {
            return Ok(None);
        }
        match send.await {
            Ok(()) => self.progress.uploaded.push(number),
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => return Ok(Some(format!("The file {path} is not posted: {error}."))),
        }
        self.save_progress().await.map(|()| None)
    }

    /// Edits the message at `index`, or posts it if there is none that can be edited.
    async fn put(
        &mut self,
        index: usize,
        text: &str,
        blocks: Option<&Value>,
    ) -> Result<(), SlackError> {
        let Progress { destination, messages, .. } = &mut self.progress;
        if let Some(ts) = messages.get(index) {
            match edit(self.bot, &destination.channel, ts, text, blocks).await {
                Err(error) if NOT_EDITABLE.iter().any(|code| error.is(code)) => {}
                edited => return edited,
            }
        }
        // Turn link previews off, or a prompt injection could make Slack fetch any URL that the
        // model writes.
        let arguments = json!({
            "channel": destination.channel, "thread_ts": destination.thread, "text": text, "blocks": blocks,
            "parse": "none", "unfurl_links": false, "unfurl_media": false,
        });
        let Sent { channel, ts } = self.bot.api.call("chat.postMessage", arguments).await?;
        destination.channel = channel;
        destination.thread.get_or_insert_with(|| ts.clone());
        match messages.get_mut(index) {
            Some(deleted) => *deleted = ts,
            None => {
                messages.push(ts);
                self.shown.push(None);
            }
        }
        self.save_progress().await
    }

    async fn save_progress(&self) -> Result<(), SlackError> {
        let (id, progress) = (self.id.clone(), self.progress.clone());
        Ok(self.bot.runtime.store.write(move |db| queue::keep_progress(db, &id, &progress)).await?)
    }
}

/// Edits a message. Without `parse: none`, Slack would parse the text as if a person had typed it,
/// including mentions.
pub async fn edit(
    bot: &Bot,
    channel: &str,
    ts: &str,
    text: &str,
    blocks: Option<&Value>,
) -> Result<(), SlackError> {
    let arguments =
        json!({"channel": channel, "ts": ts, "text": text, "blocks": blocks, "parse": "none"});
    bot.api.call::<Value>("chat.update", arguments).await.map(drop)
}

/// Describes an error for Slack. A node's error names hosts and may quote a provider, so a channel
/// gets only a summary.
pub fn cause(error: &RunError, is_private: bool) -> String {
    use ErrorCode::{UpstreamError, UpstreamRateLimited, UpstreamTimeout};
    let is_node_error = matches!(error.code, UpstreamError | UpstreamRateLimited | UpstreamTimeout)
        || error.message.starts_with("node `");
    if is_node_error && !is_private {
        "the model's server failed, and the list of runs says how".into()
    } else {
        error.message.replace('\n', " ")
    }
}

/// Posts a message that only one user sees. The message is dropped if too many are in flight.
pub fn post_ephemeral(bot: &Arc<Bot>, channel: &str, thread: Option<&str>, user: &str, text: &str) {
    let (bot, text) = (bot.clone(), markup::escape(text));
    let arguments = json!({"channel": channel, "thread_ts": thread, "user": user, "text": text});
    actix::spawn(async move {
        let Ok(_permit) = bot.ephemeral_permits.try_acquire() else { return };
        if let Err(error) = bot.api.call::<Value>("chat.postEphemeral", arguments).await {
            bot.record_error(error);
        }
    });
}
