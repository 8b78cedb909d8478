//! Ranked ids as the rows that a person or a model reads, with what is no longer true marked.

use std::collections::HashSet;

use rusqlite::{Connection, Result};

use super::{
    profile::PAST,
    query::Query,
    terms::{self, is_among, mentions},
    tier::digest,
    timeline::{USER, entity_of, value_of},
};
use crate::{
    protocol::{Fact, MemoryId, MemoryKind, Recollection, Role, SkillStatus, Tier},
    store::memory::{
        facts,
        items::{self, Item, Stored},
        skills,
    },
};

const LONGEST_ROW: usize = 1500;
/// How many of the facts that ended last are looked for in each message.
const ENDINGS: u32 = 200;

pub fn load(
    db: &Connection,
    query: &Query,
    fused: &[(MemoryId, f64, Tier)],
    limit: usize,
) -> Result<Vec<Recollection>> {
    let endings: Vec<_> = facts::ended(db, query.space, query.now, ENDINGS)?
        .into_iter()
        .map(|record| (terms::words(&record.fact.object), record.fact))
        .collect();
    let (mut rows, mut standing, mut shown) = (Vec::new(), 0, HashSet::new());
    for &(id, score, tier) in fused {
        if standing == limit {
            break;
        }
        let Some(Stored { item, thread, .. }) = items::get_visible(db, query.space, id)? else {
            continue;
        };
        let note = match item.kind {
            // A model gains nothing from the same words twice.
            MemoryKind::Message
                if query.is_present(db, id)?
                    || (!query.present.is_empty() && !shown.insert(digest([&item.text]))) =>
            {
                continue;
            }
            MemoryKind::Skill
                if skills::get(db, query.space, id)?
                    .is_none_or(|skill| skill.status != SkillStatus::Active) =>
            {
                continue;
            }
            MemoryKind::Message => note_on_message(db, query, id, &item, &endings)?,
            MemoryKind::Fact => facts::get(db, query.space, id)?
                .map(|record| note_on(db, query, &record.fact))
                .transpose()?
                .flatten(),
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
        standing += usize::from(!superseded);
        let is_ahead = item.kind == MemoryKind::Fact && item.time > query.now;
        let text = relevant_part(&item.text, query)
            + note.as_deref().unwrap_or(if is_ahead { " [not yet true]" } else { "" });
        let score = if superseded { score * PAST } else { score };
        rows.push(Recollection {
            id,
            tier,
            kind: item.kind,
            text,
            source,
            source_id,
            time: item.time,
            score,
            superseded,
        });
    }
    rows.sort_by(|a, b| b.score.total_cmp(&a.score));
    rows.truncate(limit);
    Ok(rows)
}

/// A message is superseded if a fact that has ended came from it, or if it seems to state
/// that fact, was said before the end, and does not tell of the change itself.
fn note_on_message(
    db: &Connection,
    query: &Query,
    id: MemoryId,
    item: &Item,
    endings: &[(Vec<String>, Fact)],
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
            next.fact.source != Some(id) && !mentions(&words, &terms::words(&next.fact.object))
        }) && let Some(note) = note_on(db, query, fact)?
        {
            return Ok(Some(note));
        }
    }
    Ok(None)
}

/// What became of a fact, if it has ended and does not hold again.
fn note_on(db: &Connection, query: &Query, fact: &Fact) -> Result<Option<String>> {
    let Some(until) = fact.until.filter(|until| *until <= query.now) else { return Ok(None) };
    let Some(record) = facts::get(db, query.space, fact.id)? else { return Ok(None) };
    let line = facts::Line {
        space: query.space,
        topic: &record.topic,
        value: fact.many.then_some(&record.value),
    };
    let now = match line
        .before(db, query.now, MemoryId(i64::MAX))?
        .filter(|current| current.fact.holds_at(query.now))
    {
        Some(current) if current.value == record.value => return Ok(None),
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
