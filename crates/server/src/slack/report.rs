//! Posts the `WebhookDispatcher`'s messages for `slack:` addresses. The dispatcher's queue retries
//! failures.

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    Artifact, Output, Owner, RunView, excerpt,
    ports::{Signed, Undelivered, WebhookSender},
};
use ghostswarm_store::{approvals as open_approvals, runs::Scope};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Address, Slack,
    api::Fault,
    approvals,
    bot::Bot,
    markup,
    reply::{self, Place, Reply},
};

const MOST_APPROVALS: u32 = 1000;
const TITLE_CHARS: usize = 120;

pub struct Switch {
    pub slack: Slack,
    pub web: Arc<dyn WebhookSender>,
}

impl WebhookSender for Switch {
    fn send<'a>(&'a self, message: Signed<'a>) -> LocalBoxFuture<'a, Result<(), Undelivered>> {
        let Some(address) = Address::parse(message.url) else { return self.web.send(message) };
        let send = async move {
            let off = || Undelivered {
                why: "Slack is off, or the server is stopping".into(),
                for_good: false,
            };
            let bot = self.slack.bot().ok_or_else(off)?;
            report(bot, address, message).await.map_err(|fault| {
                bot.note(&fault);
                // Other refusals are retried, because inviting the app or adding a scope can fix
                // them.
                let for_good = matches!(fault, Fault::Unfit(_)) || fault.is("is_archived");
                Undelivered { why: fault.to_string(), for_good }
            })
        };
        send.boxed_local()
    }
}

async fn report(bot: &Bot, address: Address<'_>, message: Signed<'_>) -> Result<(), Fault> {
    address.check(&bot.setup().settings).map_err(Fault::Unfit)?;
    let unreadable = |error| Fault::Unfit(format!("a report could not be read: {error}"));
    let body: Value = serde_json::from_str(message.body).map_err(unreadable)?;
    let place = Place { channel: address.place.into(), thread: None };
    let mut reply = Reply::open(bot, message.id, place.clone()).await?;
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
    let setup = bot.setup();
    let access = setup.current.keyring.named(&run.key);
    let access = access.ok_or_else(|| Fault::Unfit(format!("the key `{}` is gone", run.key)))?;
    address.vet(Some(&setup.settings), access).map_err(Fault::Unfit)?;
    let owner = Owner::new(&run.key, run.user.as_deref());
    if body["event"] == "run.waiting" && run.error.is_none() {
        let scope = Scope::of(&owner);
        let open =
            bot.runtime.store.read(move |db| open_approvals::open(db, &scope, 0, MOST_APPROVALS));
        for approval in open.await?.iter().filter(|approval| approval.run_id.root() == run.id) {
            approvals::ask(bot, place.clone(), address.asker, approval).await?;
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
        Output::Worker(_) | Output::Tool(_) | Output::Media(_) | Output::Sleep(_) => {
            ("It has ended.".into(), &[])
        }
    }
}
