//! Memory's part in one turn: recall before the model is called, and remembering once it has answered.

use std::{collections::HashSet, sync::Arc};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Content, Event, MemoryId, MemoryKind, Message, Part, Prompt, Recollection, Remembering, Role,
    RunError, Tokens, ToolResult, abridged, excerpt,
};
use ghostswarm_runs::{
    llm::{Route, tokens},
    run::Run,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{
        Space, facts,
        items::{Digest, Item},
        links,
        links::Link,
        skills, standings,
        working::Step,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    Memory,
    bus::{Recall, Recalled},
    dream::start_of_day,
    episodes::{Episode, LONGEST_NAME},
    means::Payer,
    pieces,
    secrets::mask,
    terms,
    tier::{ask, digest, late},
    working,
};

const PREFACE: &str = include_str!("../../prompts/recall.md");
const RULES: &str = include_str!("../../prompts/rules.md");
const ROWS: usize = 10;
/// What stands between these tags in a user's message is not the user's own words.
const QUOTING_TAGS: [&str; 3] = ["memory", "context", "tool_output"];

/// A call of one of the server's tools, and what came of it.
pub struct ToolCallRecord {
    pub tool: String,
    pub arguments: String,
    pub ok: bool,
    pub output: String,
}

pub struct Turn {
    memory: Memory,
    run: Run,
    keep: bool,
    began: DateTime<Utc>,
    /// The client's name for the conversation, or one made of its first exchange.
    conversation: Option<String>,
    /// Stands for the first message that is not small talk.
    opening: Option<Digest>,
    /// The user's messages since the last answer.
    asked: Vec<Item>,
    /// Stands for all that the user has said in the conversation.
    so_far: Digest,
    shown: Shown,
}

/// The step that a replay reads.
#[derive(Default, Serialize, Deserialize)]
struct Shown {
    block: String,
    rows: Vec<Recollection>,
}

impl Memory {
    /// Adds what is recalled to the end of the prompt's newest user message, so that all before it
    /// stays as a provider has cached it. A failure of recall is only a warning.
    pub async fn begin_turn(
        &self,
        run: &Run,
        how: &Remembering,
        route: Route<'_>,
        prompt: &mut Prompt,
    ) -> Result<Turn, RunError> {
        let mut turn = Turn::of(self, run, how, &prompt.messages);
        let settings = self.means.settings();
        let window = self.means.models.limits(route).window;
        let room = [window.map(|window| window / 8), how.tokens]
            .into_iter()
            .flatten()
            .fold(settings.recall_tokens, Tokens::min);

        let recall = Recall {
            owner: run.owner().clone(),
            payer: Payer::Run(run.clone()),
            text: own_words(&prompt.question()),
            limit: ROWS,
            without: Vec::new(),
            conversation: Some(turn.conversation.clone().unwrap_or_default()),
            present: present(prompt, window),
        };
        let recall = async {
            // The bus has a deadline of its own. This one is for a store that does not answer.
            let recalled = timeout(2 * settings.recall_time, ask(&self.bus, recall))
                .await
                .unwrap_or_else(|_| Err(late()));
            let warn = |message| run.emit(Event::Warning { message });
            let recalled = recalled
                .inspect_err(|error| warn(format!("recall failed: {error}")))
                .unwrap_or_default();
            for left_out in &recalled.degraded {
                warn(format!(
                    "recall went without the tier {}: {}",
                    ghostswarm_protocol::to_json(&left_out.tier),
                    left_out.reason
                ));
            }
            Ok(fit(recalled, room))
        };
        turn.shown = run.step("recall", recall).await?;
        let newest = prompt.messages.iter_mut().rfind(|message| message.role == Role::User);
        if let Some(Message { content, .. }) = newest.filter(|_| !turn.shown.block.is_empty()) {
            match content {
                Content::Parts(parts) => parts.push(Part::Text { text: turn.shown.block.clone() }),
                _ => {
                    let (own, block) = (content.text(), &turn.shown.block);
                    let text = if settings.recall_first {
                        format!("{block}\n\n{own}")
                    } else {
                        format!("{own}\n\n{block}")
                    };
                    *content = Content::Text(text);
                }
            }
            run.emit_once(
                "recalled".into(),
                Event::Recalled {
                    memories: turn.shown.rows.clone(),
                    text: turn.shown.block.clone(),
                },
            )
            .await;
        }
        Ok(turn)
    }

    /// Records which memories one of memory's tools showed to a run, or stored for it.
    pub fn link_tool_result(&self, run: &Run, result: &ToolResult) {
        let id_of = |row: &Value| row.get("id")?.as_str()?.parse().ok();
        let stored = result.fields.get("id").and_then(|id| id.as_str()?.parse().ok());
        let rows = result.fields.get("data").and_then(Value::as_array).into_iter().flatten();
        let in_output = result.output.split_whitespace().filter_map(|word| word.parse().ok());
        let shown: Vec<MemoryId> = rows.filter_map(id_of).chain(in_output).collect();
        let run = run.id().clone();
        self.means.store.queue(move |db| {
            shown.iter().try_for_each(|id| links::add(db, &run, *id, Link::Shown))?;
            stored.map_or(Ok(()), |id| links::add_stored(db, &run, id))
        });
    }
}

impl Turn {
    fn of(memory: &Memory, run: &Run, how: &Remembering, messages: &[Message]) -> Self {
        let (began, name) = (Utc::now(), how.conversation.as_deref().unwrap_or_default());
        let (mut so_far, mut opening, mut conversation, mut asked) =
            (digest(["turn", name]), None, how.conversation.clone(), Vec::new());
        let answers =
            |message: &Message| message.role == Role::Assistant && message.tool_calls.is_empty();
        let unanswered = messages.iter().rposition(answers).map_or(0, |last| last + 1);
        for (index, message) in messages.iter().enumerate() {
            let text = message.content.text();
            if message.role == Role::User {
                so_far = digest([&so_far[..], text.as_bytes()]);
                opening = opening.or_else(|| (!terms::is_small_talk(&text)).then_some(so_far));
                if index >= unanswered {
                    let name = message.name.as_deref().map(|name| excerpt(name, LONGEST_NAME / 5));
                    asked.push(Item { name, ..said(Role::User, &own_words(&text), began, so_far) });
                }
            } else if let (true, None, Some(opening)) = (answers(message), &conversation, &opening)
            {
                conversation = Some(name_after(opening, &text));
            }
        }

        Self {
            memory: memory.clone(),
            run: run.clone(),
            keep: how.keep,
            began,
            conversation,
            opening,
            asked,
            so_far,
            shown: Shown::default(),
        }
    }

    /// Queues the turn's writes, which the commit of the run's end then holds too. Without an
    /// answer the turn waits for a client's tool, and only its steps are kept.
    pub fn end(self, answer: Option<&str>, deeds: &[ToolCallRecord]) {
        let Self { memory, run, keep, conversation, opening, mut asked, so_far, shown, began } =
            self;
        let (now, owner) = (Utc::now().max(began), run.owner().clone());
        let conversation: Arc<str> = conversation
            .unwrap_or_else(|| name_after(&opening.unwrap_or(so_far), answer.unwrap_or_default()))
            .into();
        asked.retain(|item| !terms::is_small_talk(&item.text));
        // What the user asked to have forgotten would be stored again in the asking.
        let keep =
            keep && run.is_stored() && !deeds.iter().any(|deed| deed.tool == "forget" && deed.ok);

        // Outside text may have shaped all but the user's own words, so only those are kept.
        let is_trusted = !run.is_tainted();
        let deeds_kept =
            deeds.iter().filter(|deed| keep && is_trusted && !super::is_tool(&deed.tool));

        let reply =
            answer.filter(|answer| is_trusted && opening.is_some() && !answer.trim().is_empty());
        let reply = reply.map(|reply| {
            said(Role::Assistant, reply, now, digest([&so_far[..], b"reply", reply.as_bytes()]))
        });
        let episodes: Vec<_> = asked
            .into_iter()
            .chain(reply)
            .filter(|_| keep && answer.is_some())
            .flat_map(pieces::split)
            .map(|item| Episode::new(conversation.clone(), item))
            .collect();
        let step = |ToolCallRecord { tool, arguments, ok, output }: &ToolCallRecord| Step {
            conversation: conversation.to_string(),
            time: now,
            tool: excerpt(tool, 80),
            text: format!(
                "{} {}: {}",
                excerpt(&mask(arguments), 200),
                if *ok { "gave" } else { "failed" },
                abridged(&mask(output.trim()), 300)
            ),
        };
        let steps: Vec<_> = deeds_kept.map(step).collect();
        let used: Vec<_> =
            shown.rows.iter().filter(|_| answer.is_some()).map(|row| (row.id, row.kind)).collect();
        if episodes.is_empty() && steps.is_empty() && used.is_empty() {
            return;
        }
        let outcome = Outcome {
            day: start_of_day(now),
            words: terms::words(&excerpt(answer.unwrap_or_default(), 20_000)),
            ok: deeds.last().is_none_or(|deed| deed.ok),
        };
        let extract_at = memory.means.settings().extract_after.map(|after| now + after);
        let id = run.id().clone();
        let write = move |db: &Tx| {
            let space = Space::find_or_make(db, &owner)?;
            for episode in &episodes {
                links::add(db, &id, episode.store_live(db, space, extract_at)?, Link::Made)?;
            }
            working::add_steps(db, space, &id, &steps)?;
            used.iter().try_for_each(|(id, kind)| outcome.credit(db, space, *id, *kind))
        };
        let means = memory.means.clone();
        memory.means.store.queue_then(write, move |_| means.nudge());
    }
}

struct Outcome {
    /// Not the time, so that what is recalled again and again is written once a day.
    day: DateTime<Utc>,
    words: Vec<String>,
    /// The turn's last call of a tool, if any, worked.
    ok: bool,
}

impl Outcome {
    /// A recalled fact was useful if the answer names its object. A recalled lesson or episode
    /// was used.
    fn credit(&self, db: &Tx, space: Space, id: MemoryId, kind: MemoryKind) -> store::Result<()> {
        let named =
            |fact: facts::Record| terms::mentions(&self.words, &terms::words(&fact.fact.object));
        let is_lesson = |skill: ghostswarm_protocol::Skill| {
            matches!(skill.knowhow, ghostswarm_protocol::Knowhow::Lesson { .. })
        };
        match kind {
            MemoryKind::Fact if facts::get(db, space, id)?.is_some_and(named) => {
                facts::note_use(db, space, id)
            }
            MemoryKind::Skill if skills::get(db, space, id)?.is_some_and(is_lesson) => {
                skills::note_use(db, space, id, self.ok)
            }
            MemoryKind::Message | MemoryKind::Step => standings::touch(db, id, self.day),
            _ => Ok(()),
        }
    }
}

/// The digests of the messages that the model will read. Of a history that may not fit its window,
/// only the newest are sure to stay.
fn present(prompt: &Prompt, window: Option<Tokens>) -> HashSet<Digest> {
    let room = window
        .filter(|window| tokens::likely(prompt) > window / 2)
        .map_or(Tokens::MAX, |window| window / 8);
    let mut taken = 0;
    let staying = prompt.messages.iter().rev().take_while(|message| {
        let fits = taken <= room;
        taken += tokens::of_message(message);
        fits
    });
    staying
        .filter(|message| matches!(message.role, Role::User | Role::Assistant))
        .flat_map(|message| stored_digests(&message.content.text()))
        .collect()
}

/// The digests of a message's text, and of each memory that it would be stored as.
fn stored_digests(text: &str) -> Vec<Digest> {
    let masked = mask(text.trim());
    let stored = pieces::texts(&masked).into_iter().filter(|stored| *stored != text.trim());
    stored.chain([text]).map(|text| digest([text.trim()])).collect()
}

fn name_after(opening: &Digest, first_answer: &str) -> String {
    hex::encode(&digest([&opening[..], first_answer.trim().as_bytes()]))
}

fn said(role: Role, text: &str, time: DateTime<Utc>, identity: Digest) -> Item {
    Item {
        role: Some(role),
        digest: Some(identity),
        ..Item::new(MemoryKind::Message, time, mask(text.trim()).into_owned())
    }
}

/// A user's message as it was before recall was added to it.
pub fn without_recall(text: &str) -> &str {
    match text.rsplit_once(&format!("<memory>\n{}", PREFACE.trim_end())) {
        Some(("", rest)) => rest.split_once("</memory>").map_or(text, |(_, own)| own.trim_start()),
        Some((own, _)) => own.trim_end(),
        None => text,
    }
}

/// A user's message without what their client quoted in it.
pub fn own_words(text: &str) -> String {
    let mut text = text.to_owned();
    for tag in QUOTING_TAGS {
        let closing = format!("</{tag}>");
        if let (Some(start), Some(end)) = (text.find(&format!("<{tag}>")), text.rfind(&closing))
            && start < end
        {
            text.replace_range(start..end + closing.len(), "");
        }
    }
    // Open WebUI wraps a question about a document in instructions.
    let inner =
        text.rsplit_once("<user_query>").and_then(|(_, rest)| rest.split_once("</user_query>"));
    inner.map_or(&*text, |(question, _)| question).trim().to_owned()
}

/// One row as a line for a model.
pub fn line(row: &Recollection) -> String {
    let source = match (&row.source, row.kind) {
        (Some(name), MemoryKind::Step) => format!("the tool {name}"),
        (Some(name), MemoryKind::Passage) => format!("the document {name}"),
        (Some(name), _) => format!("{name} said"),
        (None, kind) => kind.as_str().into(),
    };
    format!("{}, {source}: {}", row.time.date_naive(), row.text)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// The newest rules that fit, then the best rows, the notes, and the newest steps. The rules stand
/// last, so that nothing else can pass for one.
fn fit(Recalled { mut rows, steps, notes, rules, .. }: Recalled, room: Tokens) -> Shown {
    let preface = format!("{} Today is {}.", PREFACE.trim_end(), Utc::now().date_naive());
    let heading = if rules.is_empty() { 0 } else { tokens::of_text(RULES) };
    let mut left = room.saturating_sub(tokens::of_text(&preface) + heading + 8);
    let mut take = |line: String| {
        let line =
            format!("- {}", mask(&line).replace('\n', " ").replace("</memory", "<\\/memory"));
        left = left.checked_sub(tokens::of_text(&line) + 1)?;
        Some(line)
    };
    let (rules, mut lines): (Vec<_>, _) =
        (rules.into_iter().map_while(&mut take).collect(), Vec::new());
    let mut add = |line: String| take(line).map(|line| lines.push(line)).is_some();
    rows.retain(|row| add(line(row)));
    for note in notes {
        add(format!("on your scratchpad, {}: {}", note.key, excerpt(&note.value, 500)));
    }
    for (step, back) in steps.iter().rev().zip(1..) {
        add(format!(
            "{back} step(s) back in this conversation, the tool {}: {}",
            step.tool, step.text
        ));
    }
    if !rules.is_empty() {
        lines.push(RULES.trim_end().into());
        lines.extend(rules.into_iter().rev());
    }
    let block = if lines.is_empty() {
        String::new()
    } else {
        format!("<memory>\n{preface}\n{}\n</memory>", lines.join("\n"))
    };
    Shown { block, rows }
}
