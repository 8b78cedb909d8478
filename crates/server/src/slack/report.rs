//! Posts the `WebhookDispatcher`'s messages for `slack:` addresses. The dispatcher's queue retries
//! failures.

use ghostswarm_protocol::{Artifact, Output, Owner, RunView, excerpt, ports::WebhookRequest};
use ghostswarm_store::{approvals as open_approvals, runs::Scope};
use serde::Deserialize;
use serde_json::Value;

use super::{
    address::Address, api::SlackError, approvals, bot::Bot, destination::Destination, markup,
    reply, reply::Reply,
};

const MAX_APPROVALS: u32 = 1000;
const TITLE_CHARS: usize = 120;

/// Posts a run's result, its open approvals, or the notice that a schedule has paused.
pub async fn report(
    bot: &Bot,
    address: Address<'_>,
    message: WebhookRequest<'_>,
) -> Result<(), SlackError> {
    address.check(&bot.config().settings).map_err(SlackError::Permanent)?;
    let unreadable = |error| SlackError::Permanent(format!("a report could not be read: {error}"));
    let body: Value = serde_json::from_str(message.body).map_err(unreadable)?;
    let destination = Destination { channel: address.target.into(), thread: None };
    let mut reply = Reply::open(bot, message.id, destination.clone()).await?;
    if body["event"] == "schedule.paused" {
        let field = |name: &str| body[name].as_str();
        let name = field("name").or(field("id")).unwrap_or_default();
        let why = field("pause_reason").unwrap_or_default();
        return reply
            .show(&markup::escape(&format!("The schedule {name} is paused: {why}.")))
            .await;
    }

    let run = RunView::deserialize(&body).map_err(unreadable)?;
    // Check the key again, because it may have lost its permission since the work was submitted.
    let config = bot.config();
    let access = config.current.keyring.named(&run.key);
    let access =
        access.ok_or_else(|| SlackError::Permanent(format!("the key `{}` is gone", run.key)))?;
    address.authorize(Some(&config.settings), access).map_err(SlackError::Permanent)?;
    let owner = Owner::new(&run.key, run.user.as_deref());
    if body["event"] == "run.waiting" && run.error.is_none() {
        let scope = Scope::of(&owner);
        let open =
            bot.runtime.store.read(move |db| open_approvals::open(db, &scope, 0, MAX_APPROVALS));
        for approval in open.await?.iter().filter(|approval| approval.run_id.root() == run.id) {
            approvals::ask(bot, destination.clone(), address.asker, approval).await?;
        }
        return Ok(());
    }
    let (text, artifacts) = run.output.as_ref().map(result).unwrap_or_default();
    let remark = run.error.as_ref().map(|error| {
        format!(
            "Run {} is {}: {}",
            run.id,
            run.status.as_str(),
            reply::cause(error, address.is_private())
        )
    });
    let markdown = format!("{}\n\n{text}", heading(&run));
    reply.finish(&markdown, remark.as_deref(), &owner, artifacts).await
}

/// Formats the run's title as a Markdown heading, with its punctuation escaped.
fn heading(run: &RunView) -> String {
    let title = run.title.as_deref().and_then(|title| title.trim().lines().next());
    let mut heading = String::from("# ");
    for character in excerpt(title.unwrap_or(run.kind.as_str()), TITLE_CHARS).chars() {
        heading.extend(character.is_ascii_punctuation().then_some('\\'));
        heading.push(character);
    }
    heading
}

fn result(output: &Output) -> (String, &[Artifact]) {
    match output {
        Output::Chat(chat) => (chat.text.clone(), &chat.artifacts),
        Output::Swarm(swarm) => (swarm.text.clone(), &swarm.artifacts),
        Output::Goal(goal) => {
            (goal.result.as_ref().unwrap_or(&goal.summary).clone(), &goal.artifacts)
        }
        Output::Project(advance) => (advance.summary.clone(), &[]),
        Output::Batch(batch) => {
            let counts = &batch.counts;
            let (done, total, failed) = (counts.done, counts.total, counts.failed);
            (format!("{done} of {total} rows are done, and {failed} have failed."), &[])
        }
        Output::Fit(cascade) => (format!("Cascade {} is fitted.", cascade.name), &[]),
        Output::Worker(_) | Output::Tool(_) | Output::Media(_) | Output::Sleep(_) => {
            ("It has ended.".into(), &[])
        }
    }
}
