//! Keeps facts in the order in which they were true, whatever the order in which they arrive.

use chrono::{DateTime, SubsecRound, Utc};
use ghostswarm_protocol::{Fact, MemoryId, MemoryKind, Statement};
use ghostswarm_store::{
    Result, Tx,
    memory::{
        OwnerIdRange, consolidation_state, facts,
        facts::{FactTimeline, Record},
        items,
        items::Item,
    },
};

use crate::{cardinality::Cardinality, secrets, terms, terms::is_listed_in};

/// The subject of facts about the owner.
pub const USER: &str = "user";
pub const MAX_RESTATEMENTS: usize = 100;
/// How many facts are followed from one to its successor.
const MAX_SUCCESSORS: usize = 100;
const LAST: MemoryId = MemoryId(i64::MAX);

/// Normalises a name for comparison. Punctuation is kept, so that C differs from C++.
pub fn value_of(name: &str) -> String {
    terms::fold(name).split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn entity_of(subject: &str) -> String {
    let name = value_of(subject);
    if ["i", "me", "myself", "the user"].contains(&name.as_str()) { USER.into() } else { name }
}

fn topic_of(statement: &Statement) -> (String, Cardinality) {
    let mut words = terms::words(&statement.predicate);
    if words.len() > 1 && is_listed_in("am are is", &terms::stem(&words[0])) {
        words.remove(0);
    }
    let stems: Vec<_> = words.iter().map(|word| terms::stem(word)).collect();
    let predicate = if stems.is_empty() { value_of(&statement.predicate) } else { stems.join(" ") };
    (format!("{}\n{predicate}", entity_of(&statement.subject)), Cardinality::of(&words))
}

/// Whether the statement's predicate is known to have several objects at once.
pub fn has_several(statement: &Statement) -> bool {
    topic_of(statement).1 == Cardinality::Several
}

/// Whether the owner has a fact with this subject and predicate, which the statement may change.
pub fn is_known_topic(db: &Tx, id_range: OwnerIdRange, statement: &Statement) -> Result<bool> {
    Ok(facts::has_many(db, id_range, &topic_of(statement).0)?
        .is_some_and(|many| !many || statement.ended))
}

/// Finds the last fact with the statement's wording that had begun by the statement's time.
pub fn find(db: &Tx, id_range: OwnerIdRange, statement: &Statement) -> Result<Option<Record>> {
    let (topic, value) = (topic_of(statement).0, value_of(&statement.object));
    facts::last_begun(db, id_range, &topic, &value, statement.time)
}

/// Whether the same statement is already recorded for the same time.
pub fn was_said(db: &Tx, id_range: OwnerIdRange, statement: &Statement) -> Result<bool> {
    Ok(find(db, id_range, statement)?.is_some_and(|Record { fact, restated, .. }| {
        fact.time == statement.time || restated.contains(&statement.time)
    }))
}

/// Returns the fact that a sleep merged this one into, or this one if it was not merged.
pub fn merge_target(db: &Tx, id_range: OwnerIdRange, mut record: Record) -> Result<Record> {
    for _ in 0..MAX_SUCCESSORS {
        match successor(db, id_range, &record)? {
            Some(next) if record.noticed.is_none() && !next.shares_timeline_with(&record) => {
                record = next
            }
            _ => break,
        }
    }
    Ok(record)
}

/// Returns the fact that holds at `time` in place of `record`, following its successors.
pub fn in_place_of(
    db: &Tx,
    id_range: OwnerIdRange,
    mut record: Record,
    time: DateTime<Utc>,
) -> Result<Option<Record>> {
    for _ in 0..MAX_SUCCESSORS {
        let Some(last) = record.line(id_range).before(db, time, LAST)? else {
            break;
        };
        if last.fact.holds_at(time) {
            return Ok(Some(last));
        }
        let Some(next) = successor(db, id_range, &last)? else {
            break;
        };
        record = next;
    }
    Ok(None)
}

pub fn successor(db: &Tx, id_range: OwnerIdRange, record: &Record) -> Result<Option<Record>> {
    record.fact.superseded_by.map_or(Ok(None), |next| facts::get(db, id_range, next))
}

/// Applies a statement, and returns the fact that it created or changed. Returns `None` if it ends
/// a fact that did not hold.
pub fn state(
    db: &Tx,
    id_range: OwnerIdRange,
    statement: &Statement,
    source: Option<MemoryId>,
    now: DateTime<Utc>,
) -> Result<Option<Fact>> {
    let statement = &secrets::mask_fields(statement.clone());
    let ((topic, cardinality), value, time) =
        (topic_of(statement), value_of(&statement.object), statement.time.trunc_subsecs(3));
    let among_many =
        || FactTimeline { id_range, topic: &topic, value: Some(&value) }.before(db, time, LAST);
    let holds_alone = || {
        let last = FactTimeline { id_range, topic: &topic, value: None }.before(db, time, LAST);
        last.map(|last| last.is_some_and(|last| last.value == value && last.fact.holds_at(time)))
    };
    let many = match statement.many {
        _ if statement.ended => among_many()?.is_some_and(|before| before.fact.holds_at(time)),
        Some(many) => many,
        None if holds_alone()? => false,
        None if cardinality == Cardinality::Several => true,
        None => {
            facts::has_many(db, id_range, &topic)?.unwrap_or(cardinality != Cardinality::Single)
        }
    };
    let line = FactTimeline { id_range, topic: &topic, value: many.then_some(&value) };
    let (mut before, after) = (line.before(db, time, LAST)?, line.after(db, time, LAST)?);
    let holds =
        before.as_ref().is_some_and(|before| before.value == value && before.fact.holds_at(time));
    if statement.ended {
        // Ending a fact that was merged into another ends that other fact.
        let named = match before.filter(|_| holds) {
            None => find(db, id_range, statement)?
                .map(|named| merge_target(db, id_range, named))
                .transpose()?,
            holding => holding,
        };
        let Some(mut ended) = named.filter(|named| named.fact.holds_at(time)) else {
            return Ok(None);
        };
        resume_later(db, id_range, &mut ended, time, now)?;
        (ended.fact.until, ended.fact.superseded_by, ended.noticed) = (Some(time), None, None);
        return facts::save(db, id_range, &ended).map(|()| Some(ended.fact));
    }
    if let Some(mut same) = before.take_if(|_| holds) {
        restate(&mut same, time);
        return facts::save(db, id_range, &same).map(|()| Some(same.fact));
    }

    let resumed = before
        .as_mut()
        .map(|before| resume_later(db, id_range, before, time, now))
        .transpose()?
        .flatten();
    let record = match resumed.or(after) {
        // The next fact has the same value, so it began earlier than was known.
        Some(mut next) if next.value == value => {
            let began = std::mem::replace(&mut next.fact.time, time);
            restate(&mut next, began);
            items::set_time(db, next.fact.id, time)?;
            facts::save(db, id_range, &next).map(|()| next)?
        }
        next => {
            let Statement { subject, predicate, object, .. } = statement;
            let [subject, predicate, object] =
                [subject, predicate, object].map(|text| text.trim().to_owned());
            let fact = Fact {
                id: LAST,
                subject,
                predicate,
                object,
                many,
                time,
                until: None,
                superseded_by: None,
                source,
                uses: 0,
            };
            let mut record = Record {
                fact,
                topic: topic.clone(),
                value: value.clone(),
                restated: Vec::new(),
                noticed: None,
            };
            link(&mut record, next.as_ref(), now);
            add(db, id_range, record)?
        }
    };
    if let Some(mut before) = before.filter(|before| before.fact.holds_at(time)) {
        link(&mut before, Some(&record), now);
        facts::save(db, id_range, &before)?;
    }
    Ok(Some(record.fact))
}

/// Deletes a fact. Those that it had superseded hold again.
pub fn erase(db: &Tx, id_range: OwnerIdRange, erased: &Record, now: DateTime<Utc>) -> Result<()> {
    items::remove(db, id_range, erased.fact.id)?;
    for before in facts::superseded_by(db, id_range, erased.fact.id)? {
        // A sleep ended this fact. Examine it again, because another differently worded fact may
        // also end it.
        if !before.shares_timeline_with(erased) {
            consolidation_state::review_again(db, id_range, before.fact.id)?;
        }
        reopen(db, id_range, before, now)?;
    }
    facts::note_erasure(db, id_range)
}

/// Makes a fact hold until the next fact of its timeline begins.
pub fn reopen(
    db: &Tx,
    id_range: OwnerIdRange,
    mut record: Record,
    now: DateTime<Utc>,
) -> Result<()> {
    let next = record.line(id_range).after(db, record.fact.time, record.fact.id)?;
    link(&mut record, next.as_ref(), now);
    facts::save(db, id_range, &record)
}

/// Withdraws the statements that a fact held at these times. The fact stays if it was also stated
/// at other times.
pub fn retract(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
    times: &[DateTime<Utc>],
    now: DateTime<Utc>,
) -> Result<()> {
    let Some(mut record) = facts::get(db, id_range, id)? else {
        return Ok(());
    };
    record.restated.retain(|time| !times.contains(time));
    if times.contains(&record.fact.time) {
        if record.restated.is_empty() {
            return erase(db, id_range, &record, now);
        }
        record.fact.time = record.restated.remove(0);
        items::set_time(db, id, record.fact.time)?;
        for mut before in facts::superseded_by(db, id_range, id)? {
            before.fact.until = before.fact.until.max(Some(record.fact.time));
            facts::save(db, id_range, &before)?;
        }
    }
    facts::save(db, id_range, &record)
}

/// Splits off the statements of a fact that are later than `time` as a new fact, and returns it if
/// there were any.
fn resume_later(
    db: &Tx,
    id_range: OwnerIdRange,
    record: &mut Record,
    time: DateTime<Utc>,
    now: DateTime<Utc>,
) -> Result<Option<Record>> {
    let mut later =
        record.restated.split_off(record.restated.partition_point(|said| *said <= time));
    if later.is_empty() {
        return Ok(None);
    }
    let fact = Fact { time: later.remove(0), source: None, uses: 0, ..record.fact.clone() };
    let noticed = record.noticed.map(|_| now);
    add(db, id_range, Record { fact, restated: later, noticed, ..record.clone() }).map(Some)
}

fn restate(record: &mut Record, time: DateTime<Utc>) {
    if let (Err(at), true) = (record.restated.binary_search(&time), time > record.fact.time) {
        record.restated.insert(at, time);
    }
    if record.restated.len() > MAX_RESTATEMENTS {
        record.restated.remove(MAX_RESTATEMENTS / 2);
    }
}

fn link(record: &mut Record, next: Option<&Record>, now: DateTime<Utc>) {
    (record.fact.until, record.fact.superseded_by) =
        next.map(|next| (next.fact.time, next.fact.id)).unzip();
    record.noticed = next.filter(|next| next.value != record.value).map(|_| now);
}

fn add(db: &Tx, id_range: OwnerIdRange, mut record: Record) -> Result<Record> {
    let item = Item::new(MemoryKind::Fact, record.fact.time, record.fact.sentence());
    record.fact.id = items::add(db, id_range, None, &item, &terms::terms(&item.text))?;
    facts::save(db, id_range, &record).map(|()| record)
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::Owner;
    use ghostswarm_store::in_memory;
    use proptest::prelude::*;

    use super::*;

    fn day(number: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(number * 86_400, 0).unwrap()
    }

    fn said(predicate: &str, object: &str, time: i64) -> Statement {
        Statement {
            subject: "I".into(),
            predicate: predicate.into(),
            object: object.into(),
            time: day(time),
            many: None,
            ended: false,
        }
    }

    /// Applies the statements, and returns each fact's object, start and end, in order of time.
    fn history(
        statements: impl IntoIterator<Item = Statement>,
    ) -> Vec<(String, DateTime<Utc>, Option<DateTime<Utc>>)> {
        let db = in_memory();
        let id_range = OwnerIdRange::find_or_make(&db, &Owner::new("key", None)).unwrap();
        for statement in statements {
            state(&db, id_range, &statement, None, day(1000)).unwrap();
        }
        let all = facts::list(&db, id_range, None, id_range.lower_bound(), 1000).unwrap();
        let mut all: Vec<_> = all
            .into_iter()
            .map(|Record { fact, .. }| (fact.object, fact.time, fact.until))
            .collect();
        all.sort_by_key(|(_, time, _)| *time);
        all
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..Default::default() })]

        #[test]
        fn the_order_of_arrival_changes_nothing(
            towns in prop::collection::vec(prop::sample::select(&["Lyon", "Porto", "Oslo"][..]), 8),
            order in Just((0..8).collect::<Vec<i64>>()).prop_shuffle(),
        ) {
            let moves: Vec<_> = (0..8).filter(|&at| at == 0 || towns[at] != towns[at - 1]).collect();
            let expected: Vec<_> = moves.iter().enumerate()
                .map(|(index, &at)| (towns[at].to_owned(), day(at as i64), moves.get(index + 1).map(|&next| day(next as i64))))
                .collect();
            prop_assert_eq!(history(order.iter().map(|&at| said("lives in", towns[at as usize], at))), expected);
        }
    }

    #[test]
    fn likes_add_up_until_one_is_ended_and_may_come_back() {
        let ended = Statement { ended: true, ..said("like", "TEA", 3) };
        let found = history([
            said("likes", "tea", 1),
            said("likes", "jazz", 2),
            ended,
            said("likes", "tea", 5),
        ]);
        assert_eq!(
            found,
            [
                ("tea".into(), day(1), Some(day(3))),
                ("jazz".into(), day(2), None),
                ("tea".into(), day(5), None)
            ]
        );
    }
}
