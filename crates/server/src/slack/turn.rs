//! Answers one Slack message: starts a chat run, and edits the reply as the run writes it.

use std::{
    collections::HashSet,
    ops::ControlFlow,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join};
use ghostswarm_protocol::{
    Budget, ChatTurn, Delta, ErrorCode, Event, Finish, MemoryOptions, Output, Owner, RunError,
    RunId, Work,
};
use ghostswarm_runs::run::{AttachOptions, Attached, Followed, NewRun};
use ghostswarm_store::{runs, runs::Scope, slack as queue, slack::Unanswered};
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    api::SlackError, approvals, bot::Bot, destination::Destination, envelope::IncomingMessage,
    markup, question, question::Question, reply, reply::Reply,
};

const THINKING: &str = "_Thinking…_";
/// The minimum time between edits of one reply. A quick reply then needs only its final edit.
const EDIT_INTERVAL: Duration = Duration::from_secs(1);

/// The part of a reply that has been written so far.
#[derive(Default)]
struct Draft {
    text: String,
    /// A status line that shows what the agent is doing while it writes no text.
    activity: Option<String>,
}

/// Answers a message. After an error it may be called again, and continues from where it stopped.
pub async fn answer(
    bot: &Arc<Bot>,
    message: &Unanswered<IncomingMessage>,
) -> Result<(), SlackError> {
    let Unanswered { id, owner, body: incoming, .. } = message;
    let destination =
        Destination { channel: incoming.channel.clone(), thread: incoming.thread.clone() };
    let mut reply = Reply::open(bot, id, destination).await?;
    let result = if message.begun {
        outcome(bot, message.run.clone()).await?
    } else {
        // Post the placeholder first, so that no tokens are spent on an answer that cannot be
        // posted.
        if let Err(error) = reply.show(THINKING).await {
            if let Some(url) = incoming.response_url.as_ref().filter(|_| !error.is_retryable()) {
                let text = format!("I cannot post here: {error}.");
                bot.api.respond(url, &json!({"text": text})).await?;
            }
            return Err(error);
        }
        run_chat(bot, message, &mut reply).await
    };
    match result {
        Ok(Output::Chat(chat)) => {
            let remark = match chat.finish_reason {
                Finish::Length => Some("The reply reached the model's limit, and was cut off."),
                _ if chat.text.trim().is_empty() => Some("The model's reply has no text."),
                _ => None,
            };
            reply.finish(&chat.text, remark, owner, &chat.artifacts).await
        }
        Ok(_) => Err(SlackError::Permanent("a turn's run was no chat".into())),
        Err(error) => {
            let cause = reply::cause(&error, incoming.private);
            reply.show(&markup::escape(&format!("That did not work: {cause}."))).await
        }
    }
}

/// Loads the result of a run whose reply an earlier attempt did not finish.
async fn outcome(bot: &Bot, run: Option<RunId>) -> Result<Result<Output, RunError>, SlackError> {
    let run = match run {
        Some(id) => bot.runtime.store.read(move |db| runs::get(db, &Scope::default(), &id)).await?,
        None => None,
    };
    let (output, error) = run.map(|run| (run.output, run.error)).unwrap_or_default();
    let interrupted =
        || RunError::new(ErrorCode::Interrupted, "I was interrupted, so please ask again");
    let error = error.filter(|error| error.code != ErrorCode::Interrupted);
    Ok(output.ok_or_else(|| error.unwrap_or_else(interrupted)))
}

async fn run_chat(
    bot: &Arc<Bot>,
    message: &Unanswered<IncomingMessage>,
    reply: &mut Reply<'_>,
) -> Result<Output, RunError> {
    let (store, id) = (&bot.runtime.store, message.id.clone());
    let (turn, people) = plan(bot, message, reply.destination()).await?;
    reply.people = people;
    if !store.write(move |db| queue::begin(db, &id, None)).await? {
        return Err(RunError::cancelled());
    }
    let new = NewRun { owner: message.owner.clone(), budget: Budget::default(), title: None };
    let run = bot
        .runtime
        .attach(new, Work::Chat(turn), AttachOptions { streaming: true, ..Default::default() })
        .await?;
    // The agent runs on this arbiter, so this write is queued before the agent can look up the
    // run's Slack address.
    let (id, run_id) = (message.id.clone(), run.id.clone());
    store.queue(move |db| queue::begin(db, &id, Some(&run_id)).map(drop));

    let (draft, ended) = (watch::Sender::new(Draft::default()), CancellationToken::new());
    let (run_id, destination) = (run.id.clone(), reply.destination().clone());
    let events = follow(bot, &message.owner, run_id, &destination, &message.body.user, &draft);
    let work = async {
        let _ended = ended.clone().drop_guard();
        tokio::select! {
            result = read(run, &draft) => result,
            never = events => match never {},
        }
    };
    // Use `join` so that `stream_edits` is never dropped during an API call, which could leave a
    // posted message unrecorded.
    join(work, stream_edits(bot, reply, draft.subscribe(), &ended)).await.0
}

/// Builds the chat turn, and returns it with the users whom its reply may mention.
async fn plan(
    bot: &Bot,
    Unanswered { id, owner, body: incoming, .. }: &Unanswered<IncomingMessage>,
    destination: &Destination,
) -> Result<(ChatTurn, HashSet<String>), RunError> {
    let config = bot.config();
    let (settings, slack) = (&config.current.settings, &config.settings);
    incoming.address().check(slack).map_err(RunError::conflict)?;
    let access = config.current.keyring.named(&owner.key);
    let access = access.ok_or_else(|| RunError::not_found("key", &owner.key))?;
    access.admit(Instant::now()).map_err(|wait| {
        let (key, seconds) = (&access.name, wait.as_secs() + 1);
        let why = format!("key `{key}` is at its `requests_per_minute`; ask again in {seconds} s");
        RunError::new(ErrorCode::TooManyRuns, why)
    })?;

    let Question { mut prompt, people, warnings } =
        question::build(bot, &config, owner, incoming).await?;
    if !warnings.is_empty() {
        let post_warnings = async {
            let mut note = Reply::open(bot, &format!("{id}/files"), destination.clone()).await?;
            note.show(&markup::escape(&warnings.join("\n"))).await
        };
        post_warnings.await.unwrap_or_else(|error| bot.record_error(error));
    }
    let agent = settings.agents.iter().find(|agent| Some(&agent.name) == slack.agent.as_ref());
    prompt.instruct(agent.map_or("", |agent| agent.instructions.trim()));
    // Memory attributes everything that a user says to one person, so channels get no memory.
    let memory = (incoming.private && access.memory && settings.memory_enabled).then(|| {
        MemoryOptions { conversation: Some(incoming.thread_id()), keep: true, tokens: None }
    });
    let turn = ChatTurn {
        prompt,
        node: agent.and_then(|agent| agent.node.clone()),
        tools: agent.map(|agent| agent.tools.clone().unwrap_or_default()),
        memory,
        verify: settings.verify,
        ..ChatTurn::default()
    };
    Ok((turn, people))
}

/// Copies the run's text into the draft until the run ends. It never waits for Slack, so a slow
/// Slack does not slow the model.
async fn read(mut run: Attached, draft: &watch::Sender<Draft>) -> Result<Output, RunError> {
    loop {
        match run.next().await {
            ControlFlow::Continue(Delta::Text(text)) => draft.send_modify(|draft| {
                draft.text.push_str(&text);
                draft.activity.take_if(|_| !text.trim().is_empty());
            }),
            ControlFlow::Continue(Delta::Thinking(_)) => {}
            ControlFlow::Break(ended) => return ended.result,
        }
    }
}

/// Follows the run's events, to show which tool is running and to ask for approvals.
async fn follow(
    bot: &Arc<Bot>,
    owner: &Owner,
    run: RunId,
    destination: &Destination,
    asker: &str,
    draft: &watch::Sender<Draft>,
) -> std::convert::Infallible {
    let mut events = pin!(bot.runtime.runs.follow(Scope::of(owner), run, 0).await);
    while let Some(Ok(followed)) = events.next().await {
        let Followed::Event(recorded) = followed else { continue };
        let activity = match recorded.event {
            Event::ToolCalled { tool, .. } => Some(format!("Using `{tool}`…")),
            Event::ToolResult { .. } | Event::ApprovalAnswered { .. } => None,
            Event::ApprovalNeeded { approval } => {
                let (bot, destination, asker) =
                    (bot.clone(), destination.clone(), asker.to_owned());
                actix::spawn(approvals::ask_in_turn(bot, destination, asker, *approval));
                Some("Waiting for an approval…".into())
            }
            _ => continue,
        };
        draft.send_modify(|draft| draft.activity = activity);
    }
    std::future::pending().await
}

/// Edits the reply to match the draft whenever the rate limit allows, until the run ends.
async fn stream_edits(
    bot: &Bot,
    reply: &mut Reply<'_>,
    mut draft: watch::Receiver<Draft>,
    ended: &CancellationToken,
) {
    loop {
        let due = async {
            sleep(EDIT_INTERVAL).await;
            let _ = draft.changed().await;
            bot.api.until_edits_are_idle().await;
        };
        if ended.run_until_cancelled(due).await.is_none() {
            return;
        }
        let shown = {
            let Draft { text, activity } = &*draft.borrow_and_update();
            let activity = markup::escape(activity.as_deref().unwrap_or_default());
            format!("{}\n\n{activity}", markup::render(text))
        };
        let shown = Some(shown.trim()).filter(|shown| !shown.is_empty()).unwrap_or(THINKING);
        reply.show(shown).await.unwrap_or_else(|error| bot.record_error(error));
    }
}
