//! Tool approvals as Slack buttons. Each press looks up in the store who may answer, and never
//! trusts the button for that, so the buttons also work after a restart.

use std::sync::Arc;

use ghostswarm_protocol::{Approval, ApprovalDecision, RunError};
use ghostswarm_store::{runs::Scope, slack as queue};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    address::Address,
    api::SlackError,
    bot::Bot,
    destination::Destination,
    markup, pages, reply,
    reply::{MAX_PAGES, Reply},
};

const APPROVE: &str = "approve";
const REFUSE: &str = "refuse";
const USE_WEB_PAGE: &str = "Answer on ghostswarm's web page.";

#[derive(Deserialize)]
struct Press {
    user: IdObject,
    channel: IdObject,
    message: ApprovalMessage,
    actions: (Action,),
}

#[derive(Deserialize)]
struct IdObject {
    id: String,
}

#[derive(Deserialize)]
struct ApprovalMessage {
    ts: String,
    thread_ts: Option<String>,
    blocks: Value,
}

#[derive(Deserialize)]
struct Action {
    action_id: String,
    /// The approval's id.
    value: String,
}

/// Posts an approval request, unless it was already posted. It gets buttons only if someone may
/// press them and the whole call fits in the messages.
pub async fn ask(
    bot: &Bot,
    destination: Destination,
    asker: Option<&str>,
    Approval { id, tool, arguments, .. }: &Approval,
) -> Result<(), SlackError> {
    let name = markup::escape(tool);
    let call = format!("May I call `{name}`?\n{}", markup::code(&format!("{arguments:#}")));
    let whole = asker.map(|asker| pages::split(&format!("<@{asker}> {call}")));
    let (pages, blocks) = match whole {
        Some(pages) if pages.len() <= MAX_PAGES => {
            let blocks = pages.last().map(|page| with_buttons(page, id));
            (pages, blocks)
        }
        Some(_) => (vec![format!("A call of `{name}` is too long to show. {USE_WEB_PAGE}")], None),
        None => (vec![format!("A call of `{name}` needs an approval. {USE_WEB_PAGE}")], None),
    };
    let _guard = bot.approval_lock.lock().await;
    let mut reply = Reply::open(bot, id, destination).await?;
    if reply.messages().len() < pages.len() {
        reply.show_pages(&pages, blocks).await
    } else {
        Ok(())
    }
}

/// Asks for approval during a chat turn. The turn blocks its thread while it waits, so the call is
/// refused if nobody answers in time.
pub async fn ask_in_turn(
    bot: Arc<Bot>,
    destination: Destination,
    asker: String,
    approval: Approval,
) {
    let (runs, time) = (&bot.runtime.runs, bot.config().settings.approval_time);
    let note = match ask(&bot, destination, Some(&asker), &approval).await {
        Ok(()) if timeout(time, runs.until_unloaded(&approval.run_id)).await.is_ok() => return,
        Ok(()) => "nobody answered in time",
        Err(error) => {
            bot.record_error(error);
            "the question could not be posted to Slack"
        }
    };
    let refusal = ApprovalDecision { approve: false, note: Some(note.into()) };
    if let Err(error) = runs.answer_approval(Scope::default(), approval.id, refusal).await {
        bot.record_error(error);
    }
}

/// Handles a button press, and replaces the buttons with the outcome.
pub async fn handle_press(bot: Arc<Bot>, payload: Value) {
    let Ok(Press { user, channel, message, actions: (action,) }) = Press::deserialize(&payload)
    else {
        return;
    };
    if ![APPROVE, REFUSE].contains(&action.action_id.as_str()) {
        return;
    }
    let verdict = match answer(&bot, &user.id, action).await {
        Ok(Some(ApprovalDecision { approve: true, .. })) => "Approved.",
        Ok(Some(_)) => "Refused.",
        Ok(None) => "It no longer waits for an answer.",
        Err(error) => {
            let (thread, why) =
                (message.thread_ts.as_deref(), format!("That did not work: {error}."));
            return reply::post_ephemeral(&bot, &channel.id, thread, &user.id, &why);
        }
    };
    let call = message.blocks[0]["text"]["text"].as_str().unwrap_or_default();
    let text = format!("{call}\n*{verdict}*");
    if let Err(error) = reply::edit(&bot, &channel.id, &message.ts, &text, Some(&json!([]))).await {
        bot.record_error(error);
    }
}

/// Records a user's answer. Returns the answer in force, which is the first one given.
async fn answer(
    bot: &Bot,
    user: &str,
    action: Action,
) -> Result<Option<ApprovalDecision>, RunError> {
    let not_yours = || RunError::conflict("only the person who asked may answer");
    if !bot.config().settings.users.allows(user) {
        return Err(not_yours());
    }
    let id = action.value.clone();
    let address = bot.runtime.store.read(move |db| queue::address_of_approval(db, &id)).await?;
    let Some(address) = address else { return Ok(None) };
    if Address::parse(&address).and_then(|address| address.asker) != Some(user) {
        return Err(not_yours());
    }
    let decision = ApprovalDecision { approve: action.action_id == APPROVE, note: None };
    bot.runtime.runs.answer_approval(Scope::default(), action.value, decision).await
}

fn with_buttons(text: &str, approval: &str) -> Value {
    let button = |action: &str, label: &str, style: &str| {
        let text = json!({"type": "plain_text", "text": label});
        json!({"type": "button", "action_id": action, "text": text, "style": style, "value": approval})
    };
    let buttons = [button(APPROVE, "Approve", "primary"), button(REFUSE, "Refuse", "danger")];
    json!([
        {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}},
        {"type": "actions", "elements": buttons},
    ])
}
