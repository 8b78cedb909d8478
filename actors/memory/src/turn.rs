//! Memory's part in one chat turn: recall before the model is called, and storing the exchange once
//! it has answered.

use std::{collections::HashSet, sync::Arc};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Content, Event, MemoryId, MemoryKind, MemoryOptions, Message, Part, Prompt, RecalledMemory,
    Role, RunError, Tokens, ToolResult, abridged, excerpt,
};
use ghostswarm_runs::{
    llm::{Route, tokens},
    run::Run,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{
        OwnerIdRange, consolidation_state, facts,
        items::{Digest, Item},
        links,
        links::Link,
        skills,
        working::Step,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    Memory,
    bus::{Recall, Recalled},
    chunks,
    context::ChargeTo,
    dates::start_of_day,
    digest::digest,
    episodes::{Episode, MAX_NAME_BYTES},
    secrets::mask,
    terms,
    tier::{ask, timed_out},
    user_text::{PREFACE, own_words},
    working,
};

const RULES: &str = include_str!("../../prompts/rules.md");
const MAX_ROWS: usize = 10;

/// A call of one of the server's tools, with its result.
pub struct ToolCallRecord {
    /// Whether the tool reads or changes memory. Such a call is not itself remembered.
    pub uses_memory: bool,
    pub tool: String,
    pub arguments: String,
    pub ok: bool,
    pub output: String,
}

/// The state that memory keeps from `Memory::begin_turn` until `Turn::end`.
pub struct Turn {
    memory: Memory,
    run: Run,
    keep: bool,
    began: DateTime<Utc>,
    /// The client's name for the conversation, or a name derived from its first exchange.
    conversation: Option<String>,
    /// The digest of the user's messages up to the first that is not small talk.
    opening: Option<Digest>,
    /// The user's messages since the last answer.
    asked: Vec<Item>,
    /// The digest of all the user's messages in the conversation.
    history_digest: Digest,
    shown: Shown,
}

/// What recall added to the prompt. It is stored as the step `recall`, which a replay reads back.
#[derive(Default, Serialize, Deserialize)]
struct Shown {
    block: String,
    rows: Vec<RecalledMemory>,
}

impl Memory {
    /// Recalls memories and adds them to the prompt's newest user message, so that the earlier
    /// messages still match a provider's prompt cache. A failure of recall causes only a warning.
    pub async fn begin_turn(
        &self,
        run: &Run,
        how: &MemoryOptions,
        route: Route<'_>,
        prompt: &mut Prompt,
    ) -> Result<Turn, RunError> {
        let mut turn = Turn::of(self, run, how, &prompt.messages);
        let settings = self.context.settings();
        let window = self.context.models.limits(route).window;
        let room = [window.map(|window| window / 8), how.tokens]
            .into_iter()
            .flatten()
            .fold(settings.recall_tokens, Tokens::min);

        let recall = Recall {
            owner: run.owner().clone(),
            charge_to: ChargeTo::Run(run.clone()),
            text: own_words(&prompt.question()),
            limit: MAX_ROWS,
            without: Vec::new(),
            conversation: Some(turn.conversation.clone().unwrap_or_default()),
            already_in_prompt: already_in_prompt(prompt, window),
        };
        let recall = async {
            // The bus has its own deadline. This timeout covers a store that does not answer.
            let recalled = timeout(2 * settings.recall_time, ask(&self.bus, recall))
                .await
                .unwrap_or_else(|_| Err(timed_out()));
            let warn = |message| run.emit(Event::Warning { message });
            let mut recalled = recalled
                .inspect_err(|error| warn(format!("recall failed: {error}")))
                .unwrap_or_default();
            for left_out in &recalled.degraded {
                warn(format!(
                    "recall went without the tier {}: {}",
                    ghostswarm_protocol::to_json(&left_out.tier),
                    left_out.reason
                ));
            }
            // A turn that goes on after a client's tool call must get the block that it began with,
            // or the provider's cache would miss.
            recalled.steps.retain(|step| !is_of_this_turn(step, &prompt.messages));
            Ok(build_block(recalled, room))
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
        self.context.store.queue(move |db| {
            shown.iter().try_for_each(|id| links::add(db, &run, *id, Link::Shown))?;
            stored.map_or(Ok(()), |id| links::add_stored(db, &run, id))
        });
    }
}

impl Turn {
    fn of(memory: &Memory, run: &Run, how: &MemoryOptions, messages: &[Message]) -> Self {
        let (began, name) = (Utc::now(), how.conversation.as_deref().unwrap_or_default());
        let (mut history_digest, mut opening, mut conversation, mut asked) =
            (digest(["turn", name]), None, how.conversation.clone(), Vec::new());
        let answers =
            |message: &Message| message.role == Role::Assistant && message.tool_calls.is_empty();
        let unanswered = messages.iter().rposition(answers).map_or(0, |last| last + 1);
        for (index, message) in messages.iter().enumerate() {
            let text = message.content.text();
            if message.role == Role::User {
                history_digest = digest([&history_digest[..], text.as_bytes()]);
                opening =
                    opening.or_else(|| (!terms::is_small_talk(&text)).then_some(history_digest));
                if index >= unanswered {
                    let name =
                        message.name.as_deref().map(|name| excerpt(name, MAX_NAME_BYTES / 5));
                    asked.push(Item {
                        name,
                        ..message_item(Role::User, &own_words(&text), began, history_digest)
                    });
                }
            } else if let (true, None, Some(opening)) = (answers(message), &conversation, &opening)
            {
                conversation = Some(conversation_name(opening, &text));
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
            history_digest,
            shown: Shown::default(),
        }
    }

    /// Queues the turn's writes, so that they are committed by the time the run ends. Without an
    /// `answer`, the turn is waiting for a client's tool, and only its steps are stored.
    pub fn end(self, answer: Option<&str>, calls: &[ToolCallRecord]) {
        let Self {
            memory,
            run,
            keep,
            conversation,
            opening,
            mut asked,
            history_digest,
            shown,
            began,
        } = self;
        let (now, owner) = (Utc::now().max(began), run.owner().clone());
        let conversation: Arc<str> = conversation
            .unwrap_or_else(|| {
                conversation_name(&opening.unwrap_or(history_digest), answer.unwrap_or_default())
            })
            .into();
        asked.retain(|item| !terms::is_small_talk(&item.text));
        // Store nothing after a `forget`, because the request itself would bring back what was
        // forgotten.
        let keep =
            keep && run.is_stored() && !calls.iter().any(|call| call.tool == "forget" && call.ok);

        // In a tainted run, outside text may have shaped the answer and the tool calls, so only the
        // user's own words are stored.
        let is_trusted = !run.is_tainted();
        let calls_kept = calls.iter().filter(|call| keep && is_trusted && !call.uses_memory);

        let reply =
            answer.filter(|answer| is_trusted && opening.is_some() && !answer.trim().is_empty());
        let reply = reply.map(|reply| {
            message_item(
                Role::Assistant,
                reply,
                now,
                digest([&history_digest[..], b"reply", reply.as_bytes()]),
            )
        });
        let episodes: Vec<_> = asked
            .into_iter()
            .chain(reply)
            .filter(|_| keep && answer.is_some())
            .flat_map(chunks::split)
            .map(|item| Episode::new(conversation.clone(), item))
            .collect();
        let step = |ToolCallRecord { tool, arguments, ok, output, .. }: &ToolCallRecord| Step {
            conversation: conversation.to_string(),
            time: now,
            tool: excerpt(tool, 80),
            text: format!(
                "{} {}: {}",
                shown_arguments(arguments),
                if *ok { "gave" } else { "failed" },
                abridged(&mask(output.trim()), 300)
            ),
        };
        let steps: Vec<_> = calls_kept.map(step).collect();
        let used: Vec<_> =
            shown.rows.iter().filter(|_| answer.is_some()).map(|row| (row.id, row.kind)).collect();
        if episodes.is_empty() && steps.is_empty() && used.is_empty() {
            return;
        }
        let outcome = Outcome {
            day: start_of_day(now),
            words: terms::words(&excerpt(answer.unwrap_or_default(), 20_000)),
            ok: calls.last().is_none_or(|call| call.ok),
        };
        let extract_at = memory.context.settings().extract_after.map(|after| now + after);
        let id = run.id().clone();
        let write = move |db: &Tx| {
            let id_range = OwnerIdRange::find_or_make(db, &owner)?;
            for episode in &episodes {
                links::add(db, &id, episode.store_live(db, id_range, extract_at)?, Link::Made)?;
            }
            working::add_steps(db, id_range, &id, &steps)?;
            used.iter().try_for_each(|(id, kind)| outcome.credit(db, id_range, *id, *kind))
        };
        let context = memory.context.clone();
        memory.context.store.queue_then(write, move |_| context.wake_indexer());
    }
}

struct Outcome {
    /// The day is stored instead of the time, so that a memory that is recalled often is written
    /// only once a day.
    day: DateTime<Utc>,
    words: Vec<String>,
    /// The turn's last tool call succeeded, or there was none.
    ok: bool,
}

impl Outcome {
    /// Records the use of a recalled memory. A fact counts as used if the answer names its object.
    /// A lesson or an episode always counts.
    fn credit(
        &self,
        db: &Tx,
        id_range: OwnerIdRange,
        id: MemoryId,
        kind: MemoryKind,
    ) -> store::Result<()> {
        let named =
            |fact: facts::Record| terms::mentions(&self.words, &terms::words(&fact.fact.object));
        let is_lesson = |skill: ghostswarm_protocol::Skill| {
            matches!(skill.skill_content, ghostswarm_protocol::SkillContent::Lesson { .. })
        };
        match kind {
            MemoryKind::Fact if facts::get(db, id_range, id)?.is_some_and(named) => {
                facts::note_use(db, id_range, id)
            }
            MemoryKind::Skill if skills::get(db, id_range, id)?.is_some_and(is_lesson) => {
                skills::note_use(db, id_range, id, self.ok)
            }
            MemoryKind::Message | MemoryKind::Step => consolidation_state::touch(db, id, self.day),
            _ => Ok(()),
        }
    }
}

fn shown_arguments(arguments: &str) -> String {
    excerpt(&mask(arguments), 200)
}

/// Whether the step records one of the calls that follow the newest user message.
fn is_of_this_turn(step: &Step, messages: &[Message]) -> bool {
    let turn = messages.iter().rev().take_while(|message| message.role != Role::User);
    turn.flat_map(|message| &message.tool_calls).map(|call| &call.function).any(|call| {
        call.name == step.tool && step.text.starts_with(&shown_arguments(&call.arguments))
    })
}

/// Returns the digests of the messages that the model will read. If the history may not fit the
/// window, only the newest messages are certain to stay.
fn already_in_prompt(prompt: &Prompt, window: Option<Tokens>) -> HashSet<Digest> {
    let room = window
        .filter(|window| tokens::estimate(prompt) > window / 2)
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

/// Returns the digests of a message's text, and of each memory that it would be stored as.
fn stored_digests(text: &str) -> Vec<Digest> {
    let masked = mask(text.trim());
    let stored = chunks::texts(&masked).into_iter().filter(|stored| *stored != text.trim());
    stored.chain([text]).map(|text| digest([text.trim()])).collect()
}

fn conversation_name(opening: &Digest, first_answer: &str) -> String {
    hex::encode(digest([&opening[..], first_answer.trim().as_bytes()]))
}

fn message_item(role: Role, text: &str, time: DateTime<Utc>, identity: Digest) -> Item {
    Item {
        role: Some(role),
        digest: Some(identity),
        ..Item::new(MemoryKind::Message, time, mask(text.trim()).into_owned())
    }
}

/// Formats a recalled memory as one line for a model.
pub fn line(row: &RecalledMemory) -> String {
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

/// Builds the `<memory>` block within `room` tokens. Space goes first to the newest rules, then to
/// the best rows, the notes and the newest steps. The rules are written last, so that no other text
/// can pass for a rule.
fn build_block(Recalled { mut rows, steps, notes, rules, .. }: Recalled, room: Tokens) -> Shown {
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
