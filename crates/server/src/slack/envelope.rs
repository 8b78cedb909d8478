//! The payloads that Slack sends, and the rules for which messages need an answer.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::address::Address;

#[derive(Deserialize)]
pub struct Envelope {
    pub r#type: Kind,
    pub envelope_id: Option<String>,
    /// The reason for a disconnect.
    pub reason: Option<String>,
    #[serde(default)]
    pub payload: Value,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Hello,
    Disconnect,
    EventsApi,
    SlashCommands,
    Interactive,
    #[serde(other)]
    Other,
}

/// A message, in an event or in a thread's history.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SlackMessage {
    r#type: String,
    subtype: Option<String>,
    channel: String,
    pub user: Option<String>,
    pub bot_id: Option<String>,
    pub ts: String,
    thread_ts: Option<String>,
    pub text: String,
    pub files: Vec<SharedFile>,
    attachments: Vec<Value>,
}

impl SlackMessage {
    /// Returns the text of the attachments, in Slack's markup. Forwarded messages and the posts of
    /// many apps are in attachments.
    pub fn attached(&self) -> String {
        let text = |attachment: &Value| {
            let named = |name: &str| attachment[name].as_str().filter(|text| !text.is_empty());
            let body = named("text").or_else(|| named("fallback"));
            let parts = ["author_name", "pretext", "title"].into_iter().filter_map(named);
            parts.chain(body).collect::<Vec<_>>().join("\n")
        };
        self.attachments.iter().map(text).collect::<Vec<_>>().join("\n").trim().into()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedFile {
    pub id: String,
    pub name: Option<String>,
    pub mimetype: Option<String>,
    pub size: Option<usize>,
    pub url_private_download: Option<String>,
    /// This is `check_file_info` if the other fields must be fetched with `files.info`.
    pub file_access: Option<String>,
}

#[derive(Deserialize)]
struct SlashCommand {
    text: String,
    user_id: String,
    channel_id: String,
    trigger_id: String,
    response_url: Option<String>,
}

/// A message to answer. It is stored in this form until it has been answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IncomingMessage {
    pub user: String,
    /// The id of the app's own user.
    pub me: String,
    pub channel: String,
    pub private: bool,
    /// The message's timestamp, which is its id. A slash command has none, and uses its
    /// `trigger_id`.
    pub ts: String,
    /// The `ts` of the thread's first message, which may be this one. A slash command has no
    /// thread.
    pub thread: Option<String>,
    /// The message's text, in Slack's markup.
    pub text: String,
    /// The text of the attachments, in Slack's markup. These are not the user's own words.
    pub attached: String,
    pub files: Vec<SharedFile>,
    pub response_url: Option<String>,
}

impl IncomingMessage {
    /// Returns the message if the event is a person's new mention or direct message. Bots are never
    /// answered, so that two bots cannot reply to each other forever.
    pub fn of_event(payload: &Value, me: &str) -> Option<Self> {
        let event = SlackMessage::deserialize(&payload["event"]).ok()?;
        let private = is_direct(&event.channel);
        let is_for_us = event.r#type == "app_mention" || (event.r#type == "message" && private);
        let is_new =
            matches!(event.subtype.as_deref(), None | Some("file_share" | "thread_broadcast"));
        let attached = event.attached();
        let user = event.user.filter(|user| user != me && event.bot_id.is_none())?;
        let text = event.text.trim();
        let rest = text.strip_prefix(&format!("<@{me}>")).unwrap_or(text);
        (is_for_us && is_new && !event.ts.is_empty()).then(|| Self {
            user,
            me: me.into(),
            channel: event.channel,
            private,
            thread: Some(event.thread_ts.unwrap_or_else(|| event.ts.clone())),
            ts: event.ts,
            text: rest.trim_start_matches([':', ',']).trim().replace(&format!("<@{me}>"), "@you"),
            attached,
            files: event.files,
            response_url: None,
        })
    }

    /// Converts a slash command. The app has only the project command, whatever name a workspace
    /// gives it.
    pub fn of_command(payload: &Value, me: &str) -> Option<Self> {
        let command = SlashCommand::deserialize(payload).ok()?;
        let private = is_direct(&command.channel_id);
        Some(Self {
            // The command may be typed in a direct conversation with someone else, so the answer
            // goes to the user.
            channel: if private { command.user_id.clone() } else { command.channel_id },
            user: command.user_id,
            me: me.into(),
            private,
            ts: command.trigger_id,
            thread: None,
            text: format!("/project {}", command.text),
            attached: String::new(),
            files: Vec::new(),
            response_url: command.response_url,
        })
    }

    /// Returns the message's id, which is the same for a redelivery and for a second event about
    /// the message.
    pub fn id(&self) -> String {
        self.id_at(&self.ts)
    }

    /// Returns the id of another message in the same channel. Later messages have greater ids.
    pub fn id_at(&self, ts: &str) -> String {
        format!("{}:{ts}", self.channel)
    }

    /// Returns the thread's id. Messages with the same thread id are answered in order.
    pub fn thread_id(&self) -> String {
        self.id_at(self.thread.as_deref().unwrap_or_default())
    }

    /// Returns the thread's `ts` if the thread existed before this message.
    pub fn earlier_thread(&self) -> Option<&str> {
        self.thread.as_deref().filter(|thread| *thread != self.ts)
    }

    pub fn address(&self) -> Address<'_> {
        let target = if self.private { &self.user } else { &self.channel };
        Address { target, asker: Some(&self.user) }
    }
}

/// Returns whether a channel is a direct conversation of two. A group conversation has an ordinary
/// channel id.
fn is_direct(channel: &str) -> bool {
    channel.starts_with('D')
}
