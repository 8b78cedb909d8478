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
    api::Fault,
    bot::{Bot, Setup},
    envelope::{Asked, Posted},
    files, markup,
};

const DIRECT: &str = include_str!("prompts/direct.md");
const CHANNEL: &str = include_str!("prompts/channel.md");
const THREAD: &str = include_str!("prompts/thread.md");
const FAILED: &str = include_str!("prompts/failed.md");
const UNREAD: &str = "The earlier messages of this thread could not be read.";
const CATCH_UP_TIME: Duration = Duration::from_secs(15);
const CATCH_UP_PAGES: usize = 5;
/// The limit on unseen messages. From a longer thread, the first message and the newest ones are
/// kept.
const CAUGHT_UP_MESSAGES: usize = 50;
const CAUGHT_UP_CHARS: usize = 4000;
const MOST_FILES: usize = 10;

pub struct Question {
    pub prompt: Prompt,
    /// The ids of the users who wrote or were mentioned. The reply may mention only these.
    pub people: HashSet<String>,
    /// Sentences that tell the user which messages or files could not be read, and why.
    pub troubles: Vec<String>,
}

#[derive(Deserialize)]
struct Replies {
    messages: Vec<Posted>,
    #[serde(default)]
    response_metadata: Value,
}

pub async fn of(
    bot: &Bot,
    setup: &Setup,
    owner: &Owner,
    asked: &Asked,
) -> Result<Question, RunError> {
    let mut text = markup::plain(&asked.text);
    let prompt = Prompt::of(vec![Message::new(Role::User, &text)]);
    if projects::is_command(&prompt) {
        return Ok(Question { prompt, people: HashSet::new(), troubles: Vec::new() });
    }

    let (whose, thread) = (owner.clone(), asked.thread_id());
    let past = bot.runtime.store.read(move |db| {
        let (heard, run) = queue::last_turn(db, &whose, &thread)?.unzip();
        let history = run.map(|run| messages::of_run(db, &whose, &run)).transpose()?;
        Ok((heard, queue::last_answered(db, &thread)?, history.unwrap_or_default()))
    });
    let (heard, answered, mut messages) = past.await?;
    messages.retain(|message| message.role != Role::System);
    let (mut notes, mut images, mut troubles) = (Vec::new(), Vec::new(), Vec::new());
    let missed = missed(bot, setup, asked, heard.as_deref()).await.unwrap_or_else(|fault| {
        bot.note(&fault);
        notes.push(UNREAD.to_owned());
        troubles.push(format!("{UNREAD} Repeat what matters of them ({fault})."));
        Vec::new()
    });
    // A message that was handled but is missing from the history had a failed turn. Commands are
    // the exception, because they never enter the history.
    let has_failed =
        |said: &Posted| Some(asked.id_at(&said.ts)) == answered && !said.text.contains("/project");
    if missed.iter().any(has_failed) {
        notes.push(FAILED.trim().into());
    }

    if !asked.private {
        text = format!("<@{}>: {text}", asked.user);
    } else if text.is_empty() {
        text = "(no text)".into();
    }
    if !asked.attached.is_empty() {
        let attached = excerpt(&markup::plain(&asked.attached), CAUGHT_UP_CHARS);
        text = format!("{}\n{text}", quoted("context", &attached));
    }
    if !missed.is_empty() {
        let lines: Vec<_> = missed.iter().map(line).collect();
        text = format!("{}\n{text}", quoted("context", &format!("{THREAD}{}", lines.join("\n"))));
    }

    // Do not show an image from a failed turn again, or it could make every later turn fail.
    let earlier = missed.iter().rev().flat_map(|message| {
        let is_new = Some(asked.id_at(&message.ts)) > answered;
        message.files.iter().map(move |file| (file, is_new))
    });
    let shared = asked.files.iter().map(|file| (file, true)).chain(earlier).take(MOST_FILES);
    for (file, is_new) in shared {
        match files::receive(bot, owner, file, setup.settings.max_file).await {
            Ok(received) => {
                notes.push(format!("Attached, and saved in the workspace: {}", received.path));
                images.extend(received.image.filter(|_| is_new));
            }
            Err(why) => {
                troubles.extend(is_new.then(|| why.clone()));
                notes.push(why);
            }
        }
    }
    let can_see = bot.runtime.can_see();
    if !can_see && !std::mem::take(&mut images).is_empty() {
        notes.push("You cannot see the attached images.".into());
        troubles.push("I cannot see images without a node of `pool = \"vision\"`.".into());
    }
    if !notes.is_empty() {
        text = format!("{text}\n\n{}", notes.join("\n"));
    }

    let parts = [Part::Text { text }].into_iter().chain(images).collect();
    messages.push(Message { content: Content::of_parts(parts), ..Message::new(Role::User, "") });
    drop_old_images(&mut messages, if can_see { setup.current.settings.max_body } else { 0 });
    let people = people(&messages);
    let mut prompt = Prompt::of(messages);
    prompt.instruct(if asked.private { DIRECT } else { CHANNEL }.trim());
    Ok(Question { prompt, people, troubles })
}

/// Fetches the thread's messages after the id `last_seen`, oldest first. Messages from users
/// outside the allow-list are dropped, except the thread's first message, which the asker chose to
/// reply to.
async fn missed(
    bot: &Bot,
    setup: &Setup,
    asked: &Asked,
    heard: Option<&str>,
) -> Result<Vec<Posted>, Fault> {
    let Some(thread) = asked.earlier_thread() else { return Ok(Vec::new()) };
    let oldest = heard.and_then(|id| id.split_once(':')).map(|(_, ts)| ts);
    let fetched = timeout(CATCH_UP_TIME, replies(bot, asked, thread, oldest)).await;
    let mut missed =
        fetched.map_err(|_| Fault::Broken("a thread was not read in time".into()))??;
    missed.retain(|message| {
        let may_speak = match &message.user {
            // The app's own replies are already in the stored history. Without a history, its
            // messages are reports, which the model has not seen.
            Some(user) if *user == asked.me => heard.is_none(),
            Some(user) => message.bot_id.is_none() && setup.settings.users.allows(user),
            None => false,
        };
        let is_between = Some(message.ts.as_str()) > oldest && message.ts < asked.ts;
        is_between && (may_speak || message.ts == thread)
    });
    if missed.len() > CAUGHT_UP_MESSAGES {
        missed.drain(1..=missed.len() - CAUGHT_UP_MESSAGES);
    }
    Ok(missed)
}

async fn replies(
    bot: &Bot,
    asked: &Asked,
    thread: &str,
    oldest: Option<&str>,
) -> Result<Vec<Posted>, Fault> {
    let mut arguments = json!({
        "channel": asked.channel, "ts": thread, "oldest": oldest, "latest": asked.ts, "limit": 200,
    });
    let mut all = Vec::<Posted>::new();
    for _ in 0..CATCH_UP_PAGES {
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

fn line(message: &Posted) -> String {
    let writer = message.user.as_ref().filter(|_| message.bot_id.is_none());
    let writer = writer.map_or("An app".into(), |user| format!("<@{user}>"));
    let said = markup::plain(&format!("{}\n{}", message.text, message.attached()));
    format!("{writer}: {}", excerpt(said.trim(), CAUGHT_UP_CHARS))
}

/// Drops the oldest images until the rest fit in `room` bytes, the most that an HTTP client could
/// send. The workspace still has the files.
fn drop_old_images(messages: &mut [Message], mut room: usize) {
    for (age, message) in messages.iter_mut().rev().enumerate() {
        if message.content.images() > 0 {
            room = room.saturating_sub(to_json(&message.content).len());
            if room == 0 && age > 0 {
                message.content = Content::Text(message.content.text().into_owned());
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
        let image = Part::ImageUrl { image_url: json!({"url": "x".repeat(1000)}) };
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
