//! Builds the prompt for a Slack message from the stored conversation, the thread's unseen messages
//! and the message itself.

use std::{collections::HashSet, time::Duration};

use ghostswarm_agents::projects;
use ghostswarm_protocol::{
    Content, Message, Owner, Part, Prompt, Role, RunError, excerpt, quoted, to_json,
};
use ghostswarm_store::{messages, slack as queue};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    address,
    api::SlackError,
    bot::{Bot, BotSettings},
    envelope::{IncomingMessage, SlackMessage},
    files, markup,
};

const DIRECT: &str = include_str!("prompts/direct.md");
const CHANNEL: &str = include_str!("prompts/channel.md");
const THREAD: &str = include_str!("prompts/thread.md");
const FAILED: &str = include_str!("prompts/failed.md");
const UNREAD: &str = "The earlier messages of this thread could not be read.";
const HISTORY_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HISTORY_PAGES: usize = 5;
/// The limit on unseen messages. From a longer thread, the first message and the newest ones are
/// kept.
const MAX_UNSEEN_MESSAGES: usize = 50;
const MAX_QUOTED_CHARS: usize = 4000;
const MAX_FILES: usize = 10;

pub struct Question {
    pub prompt: Prompt,
    /// The ids of the users who wrote or were mentioned. The reply may mention only these.
    pub people: HashSet<String>,
    /// Sentences that tell the user which messages or files could not be read, and why.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Replies {
    messages: Vec<SlackMessage>,
    #[serde(default)]
    response_metadata: Value,
}

pub async fn build(
    bot: &Bot,
    config: &BotSettings,
    owner: &Owner,
    incoming: &IncomingMessage,
) -> Result<Question, RunError> {
    let mut text = markup::plain(&incoming.text);
    let prompt = Prompt::of(vec![Message::new(Role::User, &text)]);
    if projects::is_command(&prompt) {
        return Ok(Question { prompt, people: HashSet::new(), warnings: Vec::new() });
    }

    let (thread_owner, thread) = (owner.clone(), incoming.thread_id());
    let past = bot.runtime.store.read(move |db| {
        let (last_seen, run) = queue::last_turn(db, &thread_owner, &thread)?.unzip();
        let history = run.map(|run| messages::of_run(db, &thread_owner, &run)).transpose()?;
        Ok((last_seen, queue::last_answered(db, &thread)?, history.unwrap_or_default()))
    });
    let (last_seen, answered, mut messages) = past.await?;
    messages.retain(|message| message.role != Role::System);
    let (mut notes, mut images, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    let unseen =
        unseen(bot, config, incoming, last_seen.as_deref()).await.unwrap_or_else(|error| {
            bot.record_error(&error);
            notes.push(UNREAD.to_owned());
            warnings.push(format!("{UNREAD} Repeat what matters of them ({error})."));
            Vec::new()
        });
    // A message that was handled but is missing from the history had a failed turn. Commands are
    // the exception, because they never enter the history.
    let has_failed = |message: &SlackMessage| {
        Some(incoming.id_at(&message.ts)) == answered && !message.text.contains("/project")
    };
    if unseen.iter().any(has_failed) {
        notes.push(FAILED.trim().into());
    }

    if !incoming.private {
        text = format!("<@{}>: {text}", incoming.user);
    } else if text.is_empty() {
        text = "(no text)".into();
    }
    if !incoming.attached.is_empty() {
        let attached = excerpt(&markup::plain(&incoming.attached), MAX_QUOTED_CHARS);
        text = format!("{}\n{text}", quoted("context", &attached));
    }
    if !unseen.is_empty() {
        let lines: Vec<_> = unseen.iter().map(line).collect();
        text = format!("{}\n{text}", quoted("context", &format!("{THREAD}{}", lines.join("\n"))));
    }

    // Do not show an image from a failed turn again, or it could make every later turn fail.
    let earlier = unseen.iter().rev().flat_map(|message| {
        let is_new = Some(incoming.id_at(&message.ts)) > answered;
        message.files.iter().map(move |file| (file, is_new))
    });
    let shared = incoming.files.iter().map(|file| (file, true)).chain(earlier).take(MAX_FILES);
    let mut documents = Vec::new();
    for (file, is_new) in shared {
        match files::receive(bot, owner, file, config.settings.max_file).await {
            Ok(received) => {
                notes.push(format!("Attached, and saved in the workspace: {}", received.path));
                images.extend(received.image.filter(|_| is_new));
                match received.document {
                    Ok(document) => documents.extend(document.filter(|_| is_new)),
                    Err(why) => {
                        warnings.extend(is_new.then(|| why.clone()));
                        notes.push(why);
                    }
                }
            }
            Err(why) => {
                warnings.extend(is_new.then(|| why.clone()));
                notes.push(why);
            }
        }
    }
    let can_see = bot.runtime.can_see();
    if !can_see && !std::mem::take(&mut images).is_empty() {
        notes.push("You cannot see the attached images.".into());
        warnings.push("I cannot see images without a node of `pool = \"vision\"`.".into());
    }
    if !notes.is_empty() {
        text = format!("{text}\n\n{}", notes.join("\n"));
    }

    let parts = [Part::Text { text }].into_iter().chain(images).chain(documents).collect();
    messages.push(Message { content: Content::of_parts(parts), ..Message::new(Role::User, "") });
    drop_old_images(&mut messages, if can_see { config.current.settings.max_body } else { 0 });
    let people = people(&messages);
    let mut prompt = Prompt::of(messages);
    prompt.instruct(if incoming.private { DIRECT } else { CHANNEL }.trim());
    Ok(Question { prompt, people, warnings })
}

/// Fetches the thread's messages after the id `last_seen`, oldest first. Messages from users
/// outside the allow-list are dropped, except the thread's first message, which the asker chose to
/// reply to.
async fn unseen(
    bot: &Bot,
    config: &BotSettings,
    incoming: &IncomingMessage,
    last_seen: Option<&str>,
) -> Result<Vec<SlackMessage>, SlackError> {
    let Some(thread) = incoming.earlier_thread() else { return Ok(Vec::new()) };
    let oldest = last_seen.and_then(|id| id.split_once(':')).map(|(_, ts)| ts);
    let fetched = timeout(HISTORY_TIMEOUT, replies(bot, incoming, thread, oldest)).await;
    let mut unseen =
        fetched.map_err(|_| SlackError::Transient("a thread was not read in time".into()))??;
    unseen.retain(|message| {
        let is_included = match &message.user {
            // The app's own replies are already in the stored history. Without a history, its
            // messages are reports, which the model has not seen.
            Some(user) if *user == incoming.me => last_seen.is_none(),
            Some(user) => message.bot_id.is_none() && config.settings.users.allows(user),
            None => false,
        };
        let is_between = Some(message.ts.as_str()) > oldest && message.ts < incoming.ts;
        is_between && (is_included || message.ts == thread)
    });
    if unseen.len() > MAX_UNSEEN_MESSAGES {
        unseen.drain(1..=unseen.len() - MAX_UNSEEN_MESSAGES);
    }
    Ok(unseen)
}

async fn replies(
    bot: &Bot,
    incoming: &IncomingMessage,
    thread: &str,
    oldest: Option<&str>,
) -> Result<Vec<SlackMessage>, SlackError> {
    let mut arguments = json!({
        "channel": incoming.channel, "ts": thread, "oldest": oldest, "latest": incoming.ts, "limit": 200,
    });
    let mut all = Vec::<SlackMessage>::new();
    for _ in 0..MAX_HISTORY_PAGES {
        let page: Replies = bot.api.call("conversations.replies", arguments.clone()).await?;
        // Each page may start with the thread's first message.
        let last = all.last().map(|message| message.ts.clone()).unwrap_or_default();
        all.extend(page.messages.into_iter().filter(|message| message.ts > last));
        match page.response_metadata["next_cursor"].as_str() {
            None | Some("") => break,
            Some(cursor) => arguments["cursor"] = cursor.into(),
        }
    }
    Ok(all)
}

fn line(message: &SlackMessage) -> String {
    let writer = message.user.as_ref().filter(|_| message.bot_id.is_none());
    let writer = writer.map_or("An app".into(), |user| format!("<@{user}>"));
    let text = markup::plain(&format!("{}\n{}", message.text, message.attached()));
    format!("{writer}: {}", excerpt(text.trim(), MAX_QUOTED_CHARS))
}

/// Drops the oldest images until the rest fit in `room` bytes, the most that an HTTP client could
/// send. The workspace still has the files.
fn drop_old_images(messages: &mut [Message], mut room: usize) {
    for (age, message) in messages.iter_mut().rev().enumerate() {
        if message.content.images() > 0 {
            room = room.saturating_sub(to_json(&message.content).len());
            if room == 0 && age > 0 {
                let Content::Parts(mut parts) = std::mem::take(&mut message.content) else {
                    continue;
                };
                parts.retain(|part| !matches!(part, Part::Image { .. }));
                message.content = Content::of_parts(parts);
            }
        }
    }
}

fn people(messages: &[Message]) -> HashSet<String> {
    let mut people = HashSet::new();
    for message in messages.iter().filter(|message| message.role == Role::User) {
        let text = message.content.text();
        let named = text.split("<@").skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
        people.extend(named.filter(|id| address::is_user(id)).map(String::from));
    }
    people
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_images_go_first_and_those_of_the_question_never() {
        let image = Part::Image { image: ghostswarm_protocol::Image::at("x".repeat(1000)) };
        let content = Content::Parts(vec![Part::Text { text: "look".into() }, image]);
        for (room, kept) in [(2500, [0, 1, 1]), (10, [0, 0, 1])] {
            let message = Message { content: content.clone(), ..Message::new(Role::User, "") };
            let mut messages = [(); 3].map(|()| message.clone());
            drop_old_images(&mut messages, room);
            assert_eq!(messages[0].content.text(), "look");
            assert_eq!(messages.map(|message| message.content.images()), kept);
        }
    }
}
