//! Loads ranked ids as the rows that a person or a model reads, and marks the rows that are no
//! longer true.

use std::collections::HashSet;

use ghostswarm_protocol::{Fact, MemoryId, MemoryKind, RecalledMemory, Role, SkillStatus, Tier};
use ghostswarm_store::{
    Result, Tx,
    memory::{
        consolidation_state, facts, items,
        items::{Item, Stored},
        origins, rules, skills,
        words::Corpus,
    },
};

use crate::{
    digest::digest,
    dream::decay,
    keywords,
    profile::PAST_FACT_WEIGHT,
    query::Query,
    secrets, terms,
    terms::{is_listed_in, mentions},
    timeline,
    timeline::{USER, entity_of, value_of},
};

const MAX_ROW_BYTES: usize = 1500;
/// How many of the most recently ended facts each message is checked against.
const MAX_ENDED_FACTS: u32 = 200;

const MAX_SUMMARIES: usize = 2;
/// A summary gets this share of the score of the row before it.
const SUMMARY_SHARE: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct LoadOptions {
    pub limit: usize,
    /// The recall is for a chat turn, which is shown the rules separately and has room for one
    /// summary beyond `limit`.
    pub is_turn: bool,
    pub with_summaries: bool,
}

/// Facts that have ended, each with the words of its object.
type EndedFacts = Vec<(Vec<String>, Fact)>;

pub fn load(
    db: &Tx,
    query: &Query,
    fused: Vec<(MemoryId, f64, Tier)>,
    options: LoadOptions,
) -> Result<Vec<RecalledMemory>> {
    let ended_facts: EndedFacts = facts::ended(db, query.id_range, query.now, MAX_ENDED_FACTS)?
        .into_iter()
        .map(|record| (terms::words(&record.fact.object), record.fact))
        .collect();
    // A query about a period wants what was said then, so neither decay nor merging applies.
    let is_dated = query.period.is_some();
    let fused = if is_dated { fused } else { decay::apply_to_ranking(db, query.id_range, fused)? };
    let (mut rows, mut current_rows) = (Vec::new(), 0);
    let (mut seen, mut shown) = (HashSet::new(), HashSet::new());
    for (id, score, tier) in fused {
        if current_rows == options.limit {
            break;
        }
        let id = if is_dated { id } else { merged_into(db, query, id)?.unwrap_or(id) };
        let Some(stored) = items::get_visible(db, query.id_range, id)?.filter(|_| seen.insert(id))
        else {
            continue;
        };
        let is_left_out = match stored.item.kind {
            // A text that is already in the prompt or in the results is not shown to the model
            // again.
            MemoryKind::Message => {
                query.is_already_in_prompt(db, id)?
                    || (!query.already_in_prompt.is_empty()
                        && !shown.insert(digest([&stored.item.text])))
            }
            MemoryKind::Skill => {
                (options.is_turn && rules::is_rule(db, id)?)
                    || skills::get(db, query.id_range, id)?
                        .is_none_or(|skill| skill.status != SkillStatus::Active)
            }
            _ => false,
        };
        if !is_left_out {
            let row = row(db, query, stored, (score, tier), &ended_facts)?;
            current_rows += usize::from(!row.superseded);
            rows.push(row);
        }
    }
    rows.sort_by(|a, b| b.score.total_cmp(&a.score));
    rows.truncate(options.limit);
    if options.with_summaries {
        add_summaries(db, query, &mut rows, options, &ended_facts)?;
    }
    Ok(rows)
}

fn merged_into(db: &Tx, query: &Query, id: MemoryId) -> Result<Option<MemoryId>> {
    match facts::get(db, query.id_range, id)? {
        Some(record) if record.fact.holds_at(query.now) => Ok(None),
        Some(record) => Ok(Some(timeline::merge_target(db, query.id_range, record)?.fact.id)),
        None => consolidation_state::merged_into(db, query.id_range, id),
    }
}

/// Fills the remaining places with summaries. A summary displaces the last row only if it contains
/// all of the query's topic and no row does.
fn add_summaries(
    db: &Tx,
    query: &Query,
    rows: &mut Vec<RecalledMemory>,
    LoadOptions { limit, is_turn, .. }: LoadOptions,
    ended_facts: &EndedFacts,
) -> Result<()> {
    let holds_all = |text: &str| {
        let terms = terms::terms(text);
        query.topic.iter().all(|term| terms.contains(term))
    };
    let found =
        keywords::search(db, query.id_range, Corpus::Summaries, &query.topic, MAX_SUMMARIES)?;
    for candidate in found.iter().filter(|candidate| candidate.confident) {
        let Some(stored) = items::get(db, query.id_range, candidate.id)? else {
            continue;
        };
        if rows.len() >= limit.saturating_add(is_turn.into()) {
            let is_alone =
                holds_all(&stored.item.text) && !rows.iter().any(|row| holds_all(&row.text));
            if !is_alone || limit == 1 {
                break;
            }
            rows.pop();
        }
        let score = SUMMARY_SHARE * rows.last().map_or(SUMMARY_SHARE, |last| last.score);
        rows.push(row(db, query, stored, (score, Tier::Episodes), ended_facts)?);
    }
    Ok(())
}

fn row(
    db: &Tx,
    query: &Query,
    Stored { id, item, thread }: Stored,
    (score, tier): (f64, Tier),
    ended_facts: &EndedFacts,
) -> Result<RecalledMemory> {
    let note = match item.kind {
        MemoryKind::Message | MemoryKind::Summary => {
            note_on_message(db, query, id, &item, ended_facts)?
        }
        MemoryKind::Fact => note_on(db, query, id)?,
        MemoryKind::Skill | MemoryKind::Step | MemoryKind::Passage => None,
    };
    let (source, source_id) = match (item.kind, item.name, thread) {
        (MemoryKind::Passage, Some(location), Some(document)) => {
            (Some(format!("{document}, {location}")), Some(document))
        }
        (MemoryKind::Passage, _, document) => (document.clone(), document),
        (_, name, _) => (
            name.or(item
                .role
                .map(|role| if role == Role::User { USER } else { "assistant" }.into())),
            item.source_id,
        ),
    };
    let superseded = note.is_some();
    let is_future = item.kind == MemoryKind::Fact && item.time > query.now;
    // Mask again, because memories stored by older versions may contain credentials.
    let text = relevant_part(&secrets::mask(&item.text), query)
        + note.as_deref().unwrap_or(if is_future { " [not yet true]" } else { "" });
    let is_derived = matches!(item.kind, MemoryKind::Skill | MemoryKind::Summary);
    Ok(RecalledMemory {
        id,
        tier,
        kind: item.kind,
        text,
        source,
        source_id,
        time: item.time,
        score: if superseded { score * PAST_FACT_WEIGHT } else { score },
        superseded,
        sources: if is_derived { origins::of(db, id)? } else { Vec::new() },
    })
}

/// Returns a note if the message is superseded. That is so if an ended fact was extracted from it
/// or seems to be stated in it, and the message predates the end and does not describe the change
/// itself.
fn note_on_message(
    db: &Tx,
    query: &Query,
    id: MemoryId,
    item: &Item,
    ended_facts: &EndedFacts,
) -> Result<Option<String>> {
    if ended_facts.is_empty() {
        return Ok(None);
    }
    let words = terms::words(&item.text);
    let stems: Vec<_> = words.iter().map(|word| terms::stem(word)).collect();
    let is_about = |fact: &Fact| {
        let (subject, predicate) = (entity_of(&fact.subject), terms::terms(&fact.predicate));
        let is_name = fact.object.starts_with(char::is_uppercase);
        let names_it = is_name || stems.iter().any(|stem| predicate.contains(stem));
        let (pronouns, possessives) = match &item.name {
            _ if item.kind == MemoryKind::Summary => return names_it,
            Some(name) if value_of(name) == subject => ("i we", "my our"),
            _ if !query.is_user(&subject) => {
                return names_it && mentions(&words, &terms::words(&subject));
            }
            _ if item.role == Some(Role::User) => ("i we", "my our"),
            _ => ("you", "your"),
        };
        // "My sister lives in Lyon" is not about where the user lives.
        (names_it && words.iter().any(|word| is_listed_in(pronouns, word)))
            || words
                .iter()
                .zip(stems.iter().skip(1))
                .any(|(word, next)| is_listed_in(possessives, word) && predicate.contains(next))
    };
    let extracted: Vec<_> = facts::from_message(db, query.id_range, id)?
        .into_iter()
        .map(|record| record.fact)
        .collect();
    let named = ended_facts
        .iter()
        .filter(|(object, fact)| mentions(&words, object) && is_about(fact))
        .map(|(_, fact)| fact);
    for fact in extracted
        .iter()
        .chain(named)
        .filter(|fact| fact.until.is_some_and(|until| item.time < until))
    {
        let next = fact
            .superseded_by
            .map(|next| facts::get(db, query.id_range, next))
            .transpose()?
            .flatten();
        if next.is_none_or(|next| {
            // Mentioning the new object shows a change only if the object differs. Liking tea and
            // hating tea both mention tea.
            let names_next = next.value != value_of(&fact.object)
                && mentions(&words, &terms::words(&next.fact.object));
            next.fact.source != Some(id) && !names_next
        }) && let Some(note) = note_on(db, query, fact.id)?
        {
            return Ok(Some(note));
        }
    }
    Ok(None)
}

/// Returns a note on what replaced a fact, if the fact has ended and does not hold again.
fn note_on(db: &Tx, query: &Query, id: MemoryId) -> Result<Option<String>> {
    let Some(record) = facts::get(db, query.id_range, id)? else {
        return Ok(None);
    };
    let record = timeline::merge_target(db, query.id_range, record)?;
    let fact = &record.fact;
    let Some(until) = fact.until.filter(|until| *until <= query.now) else {
        return Ok(None);
    };
    let now = match timeline::in_place_of(db, query.id_range, record.clone(), query.now)? {
        Some(current) if (&current.topic, &current.value) == (&record.topic, &record.value) => {
            return Ok(None);
        }
        Some(current) => format!("; now {}", current.fact.sentence()),
        None => String::new(),
    };
    Ok(Some(format!(
        " [superseded: \"{}\" held until {}{now}]",
        fact.sentence(),
        until.date_naive()
    )))
}

/// Shortens a long text to the window that contains most of the query's terms.
fn relevant_part(text: &str, query: &Query) -> String {
    if text.len() <= MAX_ROW_BYTES {
        return text.into();
    }
    let windows = (0..text.len() - MAX_ROW_BYTES / 2).step_by(MAX_ROW_BYTES / 2).map(|start| {
        text.floor_char_boundary(start)..text.floor_char_boundary(start + MAX_ROW_BYTES)
    });
    let best = windows
        .rev()
        .max_by_key(|window| query.overlap(&terms::terms(&text[window.clone()])))
        .unwrap_or(0..0);
    let cut = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", cut(best.start > 0), &text[best.clone()], cut(best.end < text.len()))
}
