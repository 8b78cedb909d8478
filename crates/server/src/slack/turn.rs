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
    Budget, ChatTurn, Delta, ErrorCode, Event, Finish, Output, Owner, Remembering, RunError, RunId,
    Work,
};
use ghostswarm_runs::run::{AttachOptions, Attached, Followed, NewRun};
use ghostswarm_store::{runs, runs::Scope, slack as queue, slack::Unanswered};
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    api::Fault,
    approvals,
    bot::Bot,
    envelope::Asked,
    markup,
    question::{self, Question},
    reply::{self, Place, Reply},
};

const THINKING: &str = "_Thinking…_";
/// The minimum time between edits of one reply. A quick reply then needs only its final edit.
const REST: Duration = Duration::from_secs(1);

/// The part of a reply that has been written so far.
#[derive(Default)]
struct Draft {
    text: String,
    /// A status line that shows what the agent is doing while it writes no text.
    activity: Option<String>,
}

/// Answers a message. After an error it may be called again, and continues from where it stopped.
pub async fn take(bot: &Arc<Bot>, message: &Unanswered<Asked>) -> Result<(), Fault> {
    let Unanswered { id, owner, body: asked, .. } = message;
    let place = Place { channel: asked.channel.clone(), thread: asked.thread.clone() };
    let mut reply = Reply::open(bot, id, place).await?;
    let result = if message.begun {
        outcome(bot, message.run.clone()).await?
    } else {
        // Post the placeholder first, so that no tokens are spent on an answer that cannot be
        // posted.
        if let Err(fault) = reply.show(THINKING).await {
            if let Some(url) = asked.response_url.as_ref().filter(|_| !fault.may_pass()) {
                let text = format!("I cannot post here: {fault}.");
                bot.api.respond(url, &json!({"text": text})).await?;
            }
            return Err(fault);
        }
        converse(bot, message, &mut reply).await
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
        Ok(_) => Err(Fault::Unfit("a turn's run was no chat".into())),
        Err(error) => {
            let cause = reply::cause(&error, asked.private);
            reply.show(&markup::escape(&format!("That did not work: {cause}."))).await
        }
    }
}

/// Loads the result of a run whose reply an earlier attempt did not finish.
async fn outcome(bot: &Bot, run: Option<RunId>) -> Result<Result<Output, RunError>, Fault> {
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

async fn converse(
    bot: &Arc<Bot>,
    message: &Unanswered<Asked>,
    reply: &mut Reply<'_>,
) -> Result<Output, RunError> {
    let (store, id) = (&bot.runtime.store, message.id.clone());
    let (turn, people) = plan(bot, message, reply.place()).await?;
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
    let (run_id, place) = (run.id.clone(), reply.place().clone());
    let events = follow(bot, &message.owner, run_id, &place, &message.body.user, &draft);
    let work = async {
        let _ended = ended.clone().drop_guard();
        tokio::select! {
            result = read(run, &draft) => result,
            never = events => match never {},
        }
    };
    // Use `join` so that `stream_edits` is never dropped during an API call, which could leave a
    // posted message unrecorded.
    join(work, paint(bot, reply, draft.subscribe(), &ended)).await.0
}

/// Builds the chat turn, and returns it with the users whom its reply may mention.
async fn plan(
    bot: &Bot,
    Unanswered { id, owner, body: asked, .. }: &Unanswered<Asked>,
    place: &Place,
) -> Result<(ChatTurn, HashSet<String>), RunError> {
    let setup = bot.setup();
    let (config, settings) = (&setup.current.settings, &setup.settings);
    asked.address().check(settings).map_err(RunError::conflict)?;
    let access = setup.current.keyring.named(&owner.key);
    let access = access.ok_or_else(|| RunError::not_found("key", &owner.key))?;
    access.admit(Instant::now()).map_err(|wait| {
        let (key, seconds) = (&access.name, wait.as_secs() + 1);
        let why = format!("key `{key}` is at its `requests_per_minute`; ask again in {seconds} s");
        RunError::new(ErrorCode::TooManyRuns, why)
    })?;

    let Question { mut prompt, people, troubles } = question::of(bot, &setup, owner, asked).await?;
    if !troubles.is_empty() {
        let told = async {
            let mut note = Reply::open(bot, &format!("{id}/files"), place.clone()).await?;
            note.show(&markup::escape(&troubles.join("\n"))).await
        };
        told.await.unwrap_or_else(|fault| bot.note(fault));
    }
    let agent = config.agents.iter().find(|agent| Some(&agent.name) == settings.agent.as_ref());
    prompt.instruct(agent.map_or("", |agent| agent.instructions.trim()));
    // Memory attributes everything that a user says to one person, so channels get no memory.
    let memory = (asked.private && access.memory && config.memory_enabled).then(|| Remembering {
        conversation: Some(asked.thread_id()),
        keep: true,
        tokens: None,
    });
    let turn = ChatTurn {
        prompt,
        node: agent.and_then(|agent| agent.node.clone()),
        tools: agent.map(|agent| agent.tools.clone().unwrap_or_default()),
        memory,
        verify: config.verify,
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
    place: &Place,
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
                let (bot, place, asker) = (bot.clone(), place.clone(), asker.to_owned());
                actix::spawn(approvals::ask_in_turn(bot, place, asker, *approval));
                Some("Waiting for an approval…".into())
            }
            _ => continue,
        };
        draft.send_modify(|draft| draft.activity = activity);
    }
    std::future::pending().await
}

/// Edits the reply to match the draft whenever the rate limit allows, until the run ends.
async fn paint(
    bot: &Bot,
    reply: &mut Reply<'_>,
    mut draft: watch::Receiver<Draft>,
    ended: &CancellationToken,
) {
    loop {
        let due = async {
            sleep(REST).await;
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
        reply.show(shown).await.unwrap_or_else(|fault| bot.note(fault));
    }
}
