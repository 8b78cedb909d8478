//! The `Working` actor, which serves each conversation's recent steps and the scratchpad, and
//! periodically archives old steps as episodes.
//!
//! The actor owns no state outside the store, so nothing is lost if it dies. An error fails only
//! the message that caused it.

use std::{sync::Arc, time::Duration};

use actix::{Actor, AsyncContext, Context, Handler, Message};
use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_protocol::{MemoryId, MemoryKind, Note, RunError, RunId};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, Tx,
    memory::{OwnerIdRange, items::Item, links, links::Link, working, working::Step},
};

use crate::{
    digest::digest,
    episodes::Episode,
    query::Query,
    secrets, terms,
    tier::{MEMORIES_PER_COMMIT, Reply, search_store, write_store},
    validation::check_text,
};

const STEPS_KEPT: usize = 10;
/// After this long a step is archived as an episode, even if no other steps have followed it.
const STEP_LIFETIME: TimeDelta = TimeDelta::hours(1);
const MAX_NOTES: usize = 50;
const MAX_KEY_BYTES: usize = 200;
const MAX_VALUE_BYTES: usize = 10_000;
const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub struct Working(pub Store);

impl Actor for Working {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(SWEEP_EVERY, |working, _| working.0.queue(|db| sweep(db, Utc::now())));
    }
}

/// Adds a run's steps to its conversation, and archives all but the last `STEPS_KEPT` as episodes.
pub fn add_steps(
    db: &Tx,
    id_range: OwnerIdRange,
    run: &RunId,
    steps: &[Step],
) -> store::Result<()> {
    let Some(Step { conversation, .. }) = steps.first() else {
        return Ok(());
    };
    for step in steps {
        links::add(db, run, working::add_step(db, id_range, step)?, Link::Made)?;
    }
    let all = working::steps(db, id_range, conversation)?;
    all.iter()
        .take(all.len().saturating_sub(STEPS_KEPT))
        .try_for_each(|(id, step)| archive(db, id_range, *id, step))
}

pub fn as_item(step: &Step) -> Item {
    let identity =
        digest([&step.conversation, &step.time.timestamp_millis().to_string(), &step.text]);
    Item {
        name: Some(step.tool.clone()),
        digest: Some(identity),
        ..Item::new(MemoryKind::Step, step.time, step.text.clone())
    }
}

fn archive(db: &Tx, id_range: OwnerIdRange, id: MemoryId, step: &Step) -> store::Result<()> {
    let episode = Episode::new(step.conversation.as_str().into(), as_item(step));
    links::rename(db, id, episode.store(db, id_range, None)?.0)?;
    working::remove_step(db, id)
}

pub fn sweep(db: &Tx, now: DateTime<Utc>) -> store::Result<()> {
    for (id, step) in
        working::steps_before(db, now - STEP_LIFETIME, 10 * MEMORIES_PER_COMMIT as u32)?
    {
        if let Some((_, id_range)) = OwnerIdRange::holding(db, id)? {
            archive(db, id_range, id, &step)?;
        }
    }
    working::remove_expired_notes(db, now)
}

/// Fetches a conversation's recent steps, and the notes that share a term with the query.
#[derive(Message)]
#[rtype("Result<WorkingSet, RunError>")]
pub struct GetWorkingSet {
    pub query: Arc<Query>,
    pub conversation: String,
}

#[derive(Default)]
pub struct WorkingSet {
    pub steps: Vec<Step>,
    pub notes: Vec<Note>,
}

impl Handler<GetWorkingSet> for Working {
    type Result = Reply<WorkingSet>;

    fn handle(
        &mut self,
        GetWorkingSet { query, conversation }: GetWorkingSet,
        _: &mut Context<Self>,
    ) -> Self::Result {
        search_store(&self.0, query, move |db, query| {
            let steps = working::steps(db, query.id_range, &conversation)?
                .into_iter()
                .map(|(_, step)| step)
                .collect();
            let mut notes = working::notes(db, query.id_range, query.now)?;
            notes.retain(|note| {
                query.overlap(&terms::terms(&format!(
                    "{} {}",
                    note.key,
                    ghostswarm_protocol::excerpt(&note.value, 500)
                ))) > 0
            });
            Ok(WorkingSet { steps, notes })
        })
    }
}

pub fn check(note: &Note) -> Result<(), RunError> {
    check_text("key", &note.key, MAX_KEY_BYTES)?;
    check_text("value", &note.value, MAX_VALUE_BYTES)
}

/// Stores a note. A new key is rejected when the scratchpad is full, because evicting an old note
/// would lose it.
pub fn store_note(
    db: &Tx,
    id_range: OwnerIdRange,
    note: &Note,
) -> store::Result<Result<(), RunError>> {
    let note = &secrets::mask_fields(note.clone());
    let notes = working::notes(db, id_range, Utc::now())?;
    if notes.len() >= MAX_NOTES && notes.iter().all(|other| other.key != note.key) {
        return Ok(Err(RunError::invalid(
            "key",
            format!("the scratchpad holds its limit of {MAX_NOTES} keys; delete one first"),
        )));
    }
    working::set_note(db, id_range, note).map(Ok)
}

#[derive(Message)]
#[rtype("Result<(), RunError>")]
pub struct SetNote(pub OwnerIdRange, pub Note);

impl Handler<SetNote> for Working {
    type Result = Reply<()>;

    fn handle(&mut self, SetNote(id_range, note): SetNote, _: &mut Context<Self>) -> Reply<()> {
        let written = write_store(&self.0, move |db| store_note(db, id_range, &note));
        Box::pin(async { written.await? })
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::Owner;
    use ghostswarm_store::{in_memory, memory::items};

    use super::*;

    #[test]
    fn steps_are_archived_when_ten_follow_them_or_an_hour_passes() {
        let (db, now) = (in_memory(), Utc::now());
        let id_range = OwnerIdRange::find_or_make(&db, &Owner::new("key", None)).unwrap();
        let step = |number: usize| Step {
            conversation: "c".into(),
            time: now,
            tool: "t".into(),
            text: number.to_string(),
        };
        let archived = || -> Vec<_> {
            items::episodes(&db, id_range, id_range.lower_bound(), 99)
                .unwrap()
                .into_iter()
                .map(|stored| stored.item.text)
                .collect()
        };
        add_steps(&db, id_range, &"run".into(), &(0..12).map(step).collect::<Vec<_>>()).unwrap();
        sweep(&db, now + STEP_LIFETIME / 2).unwrap();
        assert_eq!(archived(), ["0", "1"]);
        sweep(&db, now + STEP_LIFETIME * 2).unwrap();
        assert_eq!((archived().len(), working::steps(&db, id_range, "c").unwrap().len()), (12, 0));
    }
}
