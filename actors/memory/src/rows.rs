//! Ranked ids as the rows that a person or a model reads, with what is no longer true marked.

use std::collections::HashSet;

use ghostswarm_protocol::{Fact, MemoryId, MemoryKind, Recollection, Role, SkillStatus, Tier};
use ghostswarm_store::{
    Result, Tx,
    memory::{
        facts, items,
        items::{Item, Stored},
        origins, rules, skills, standings,
        words::Shelf,
    },
};

use crate::{
    dream, keywords,
    profile::PAST,
    query::Query,
    secrets, terms,
    terms::{is_among, mentions},
    tier::digest,
    timeline,
    timeline::{USER, entity_of, value_of},
};

const LONGEST_ROW: usize = 1500;
/// How many of the facts that ended last are looked for in each message.
const ENDINGS: u32 = 200;

const MOST_SUMMARIES: usize = 2;
/// A summary's share of the score of the row before it.
const SUMMARY: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct Wanted {
    pub limit: usize,
    /// A turn is shown the rules anyway, and has a place for a summary beyond `limit`.
    pub is_turn: bool,
    pub with_summaries: bool,
}

/// Facts that have ended, each with the words of its object.
type Endings = Vec<(Vec<String>, Fact)>;

pub fn load(
    db: &Tx,
    query: &Query,
    fused: Vec<(MemoryId, f64, Tier)>,
    wanted: Wanted,
) -> Result<Vec<Recollection>> {
    let endings: Endings = facts::ended(db, query.space, query.now, ENDINGS)?
        .into_iter()
        .map(|record| (terms::words(&record.fact.object), record.fact))
        .collect();
    // Who asks about a time wants what was said then, however old or often repeated.
    let is_dated = query.period.is_some();
    let fused = if is_dated { fused } else { dream::faded(db, query.space, fused)? };
    let (mut rows, mut standing) = (Vec::new(), 0);
    let (mut seen, mut shown) = (HashSet::new(), HashSet::new());
    for (id, score, tier) in fused {
        if standing == wanted.limit {
            break;
        }
        let id = if is_dated { id } else { merged_into(db, query, id)?.unwrap_or(id) };
        let Some(stored) = items::get_visible(db, query.space, id)?.filter(|_| seen.insert(id))
        else {
            continue;
        };
        let is_left_out = match stored.item.kind {
            // A model gains nothing from the same words twice.
            MemoryKind::Message => {
                query.is_present(db, id)?
                    || (!query.present.is_empty() && !shown.insert(digest([&stored.item.text])))
            }
            MemoryKind::Skill => {
                (wanted.is_turn && rules::is_rule(db, id)?)
                    || skills::get(db, query.space, id)?
                        .is_none_or(|skill| skill.status != SkillStatus::Active)
            }
            _ => false,
        };
        if !is_left_out {
            let row = row(db, query, stored, (score, tier), &endings)?;
            standing += usize::from(!row.superseded);
            rows.push(row);
        }
    }
    rows.sort_by(|a, b| b.score.total_cmp(&a.score));
    rows.truncate(wanted.limit);
    if wanted.with_summaries {
        add_summaries(db, query, &mut rows, wanted, &endings)?;
    }
    Ok(rows)
}

fn merged_into(db: &Tx, query: &Query, id: MemoryId) -> Result<Option<MemoryId>> {
    match facts::get(db, query.space, id)? {
        Some(record) if record.fact.holds_at(query.now) => Ok(None),
        Some(record) => Ok(Some(timeline::survivor(db, query.space, record)?.fact.id)),
        None => standings::merged_into(db, query.space, id),
    }
}

/// Summaries fill the places that are left. One takes an original's place, the last, only if it
/// alone holds all that is asked about.
fn add_summaries(
    db: &Tx,
    query: &Query,
    rows: &mut Vec<Recollection>,
    Wanted { limit, is_turn, .. }: Wanted,
    endings: &Endings,
) -> Result<()> {
    let holds_all = |text: &str| {
        let terms = terms::terms(text);
        query.topic.iter().all(|term| terms.contains(term))
    };
    let found = keywords::search(db, query.space, Shelf::Summaries, &query.topic, MOST_SUMMARIES)?;
    for seed in found.iter().filter(|seed| seed.sure) {
        let Some(stored) = items::get(db, query.space, seed.id)? else { continue };
        if rows.len() >= limit.saturating_add(is_turn.into()) {
            let is_alone =
                holds_all(&stored.item.text) && !rows.iter().any(|row| holds_all(&row.text));
            if !is_alone || limit == 1 {
                break;
            }
            rows.pop();
        }
        let score = SUMMARY * rows.last().map_or(SUMMARY, |last| last.score);
        rows.push(row(db, query, stored, (score, Tier::Episodes), endings)?);
    }
    Ok(())
}

fn row(
    db: &Tx,
    query: &Query,
    Stored { id, item, thread }: Stored,
    (score, tier): (f64, Tier),
    endings: &Endings,
) -> Result<Recollection> {
    let note = match item.kind {
        MemoryKind::Message | MemoryKind::Summary => {
            note_on_message(db, query, id, &item, endings)?
        }
        MemoryKind::Fact => note_on(db, query, id)?,
        MemoryKind::Skill | MemoryKind::Step | MemoryKind::Passage => None,
    };
    let (source, source_id) = match (item.kind, item.name, thread) {
        (MemoryKind::Passage, Some(place), Some(document)) => {
            (Some(format!("{document}, {place}")), Some(document))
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
    let is_ahead = item.kind == MemoryKind::Fact && item.time > query.now;
    // Older versions stored keys as they came.
    let text = relevant_part(&secrets::mask(&item.text), query)
        + note.as_deref().unwrap_or(if is_ahead { " [not yet true]" } else { "" });
    let is_made = matches!(item.kind, MemoryKind::Skill | MemoryKind::Summary);
    Ok(Recollection {
        id,
        tier,
        kind: item.kind,
        text,
        source,
        source_id,
        time: item.time,
        score: if superseded { score * PAST } else { score },
        superseded,
        sources: if is_made { origins::of(db, id)? } else { Vec::new() },
    })
}

/// A message is superseded if a fact that has ended came from it, or if it seems to state
/// that fact, was said before the end, and does not tell of the change itself.
fn note_on_message(
    db: &Tx,
    query: &Query,
    id: MemoryId,
    item: &Item,
    endings: &Endings,
) -> Result<Option<String>> {
    if endings.is_empty() {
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
        (names_it && words.iter().any(|word| is_among(pronouns, word)))
            || words
                .iter()
                .zip(stems.iter().skip(1))
                .any(|(word, next)| is_among(possessives, word) && predicate.contains(next))
    };
    let extracted: Vec<_> =
        facts::from_message(db, query.space, id)?.into_iter().map(|record| record.fact).collect();
    let named = endings
        .iter()
        .filter(|(object, fact)| mentions(&words, object) && is_about(fact))
        .map(|(_, fact)| fact);
    for fact in extracted
        .iter()
        .chain(named)
        .filter(|fact| fact.until.is_some_and(|until| item.time < until))
    {
        let next =
            fact.superseded_by.map(|next| facts::get(db, query.space, next)).transpose()?.flatten();
        if next.is_none_or(|next| {
            // To name tea tells nothing of a change from liking it to hating it.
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

/// What became of a fact, if it has ended and does not hold again.
fn note_on(db: &Tx, query: &Query, id: MemoryId) -> Result<Option<String>> {
    let Some(record) = facts::get(db, query.space, id)? else { return Ok(None) };
    let record = timeline::survivor(db, query.space, record)?;
    let fact = &record.fact;
    let Some(until) = fact.until.filter(|until| *until <= query.now) else { return Ok(None) };
    let now = match timeline::in_place_of(db, query.space, record.clone(), query.now)? {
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

/// Of a long text, the stretch that holds most of the query's terms.
fn relevant_part(text: &str, query: &Query) -> String {
    if text.len() <= LONGEST_ROW {
        return text.into();
    }
    let stretches = (0..text.len() - LONGEST_ROW / 2).step_by(LONGEST_ROW / 2).map(|start| {
        text.floor_char_boundary(start)..text.floor_char_boundary(start + LONGEST_ROW)
    });
    let best = stretches
        .rev()
        .max_by_key(|stretch| query.overlap(&terms::terms(&text[stretch.clone()])))
        .unwrap_or(0..0);
    let cut = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", cut(best.start > 0), &text[best.clone()], cut(best.end < text.len()))
}
