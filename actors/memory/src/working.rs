//! The `Working` actor: each conversation's last steps, and the scratchpad.
//!
//! It keeps nothing outside the store. A failure fails one message.

use std::{sync::Arc, time::Duration};

use actix::{Actor, AsyncContext, Context, Handler, Message};
use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_protocol::{MemoryId, MemoryKind, Note, RunError, RunId};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, Tx,
    memory::{Space, items::Item, links, links::Link, working, working::Step},
};

use crate::{
    episodes::Episode,
    query::Query,
    secrets, terms,
    tier::{A_COMMIT, Answer, check_text, digest, searching, writing},
};

const STEPS_KEPT: usize = 10;
/// After this long a step spills, even if no others have followed it.
const STEP_LIFE: TimeDelta = TimeDelta::hours(1);
const MOST_NOTES: usize = 50;
const LONGEST_KEY: usize = 200;
const LONGEST_VALUE: usize = 10_000;
const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub struct Working(pub Store);

impl Actor for Working {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(SWEEP_EVERY, |working, _| working.0.queue(|db| sweep(db, Utc::now())));
    }
}

/// Adds a run's steps to its conversation, and spills all but its last few.
pub fn add_steps(db: &Tx, space: Space, run: &RunId, steps: &[Step]) -> store::Result<()> {
    let Some(Step { conversation, .. }) = steps.first() else { return Ok(()) };
    for step in steps {
        links::add(db, run, working::add_step(db, space, step)?, Link::Made)?;
    }
    let all = working::steps(db, space, conversation)?;
    all.iter()
        .take(all.len().saturating_sub(STEPS_KEPT))
        .try_for_each(|(id, step)| spill(db, space, *id, step))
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

fn spill(db: &Tx, space: Space, id: MemoryId, step: &Step) -> store::Result<()> {
    let episode = Episode::new(step.conversation.as_str().into(), as_item(step));
    links::rename(db, id, episode.store(db, space, None)?.0)?;
    working::remove_step(db, id)
}

pub fn sweep(db: &Tx, now: DateTime<Utc>) -> store::Result<()> {
    for (id, step) in working::steps_before(db, now - STEP_LIFE, 10 * A_COMMIT as u32)? {
        if let Some((_, space)) = Space::holding(db, id)? {
            spill(db, space, id, &step)?;
        }
    }
    working::remove_expired_notes(db, now)
}

/// What a turn should have before it: its conversation's steps, and the notes that bear on it.
#[derive(Message)]
#[rtype("Result<(Vec<Step>, Vec<Note>), RunError>")]
pub struct AtHand {
    pub query: Arc<Query>,
    pub conversation: String,
}

impl Handler<AtHand> for Working {
    type Result = Answer<(Vec<Step>, Vec<Note>)>;

    fn handle(
        &mut self,
        AtHand { query, conversation }: AtHand,
        _: &mut Context<Self>,
    ) -> Self::Result {
        searching(&self.0, query, move |db, query| {
            let steps = working::steps(db, query.space, &conversation)?
                .into_iter()
                .map(|(_, step)| step)
                .collect();
            let mut notes = working::notes(db, query.space, query.now)?;
            notes.retain(|note| {
                query.overlap(&terms::terms(&format!(
                    "{} {}",
                    note.key,
                    ghostswarm_protocol::excerpt(&note.value, 500)
                ))) > 0
            });
            Ok((steps, notes))
        })
    }
}

pub fn check(note: &Note) -> Result<(), RunError> {
    check_text("key", &note.key, LONGEST_KEY)?;
    check_text("value", &note.value, LONGEST_VALUE)
}

/// Refuses a new key when the scratchpad is full, since to drop an old one would lose it.
pub fn jot(db: &Tx, space: Space, note: &Note) -> store::Result<Result<(), RunError>> {
    let note = &secrets::mask_fields(note.clone());
    let notes = working::notes(db, space, Utc::now())?;
    if notes.len() >= MOST_NOTES && notes.iter().all(|other| other.key != note.key) {
        return Ok(Err(RunError::invalid(
            "key",
            format!("the scratchpad holds its limit of {MOST_NOTES} keys; delete one first"),
        )));
    }
    working::set_note(db, space, note).map(Ok)
}

#[derive(Message)]
#[rtype("Result<(), RunError>")]
pub struct Jot(pub Space, pub Note);

impl Handler<Jot> for Working {
    type Result = Answer<()>;

    fn handle(&mut self, Jot(space, note): Jot, _: &mut Context<Self>) -> Answer<()> {
        let written = writing(&self.0, move |db| jot(db, space, &note));
        Box::pin(async { written.await? })
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::Owner;
    use ghostswarm_store::{in_memory, memory::items};

    use super::*;

    #[test]
    fn steps_spill_when_ten_follow_them_or_an_hour_passes() {
        let (db, now) = (in_memory(), Utc::now());
        let space = Space::find_or_make(&db, &Owner::new("key", None)).unwrap();
        let step = |number: usize| Step {
            conversation: "c".into(),
            time: now,
            tool: "t".into(),
            text: number.to_string(),
        };
        let spilled = || -> Vec<_> {
            items::episodes(&db, space, space.first(), 99)
                .unwrap()
                .into_iter()
                .map(|stored| stored.item.text)
                .collect()
        };
        add_steps(&db, space, &"run".into(), &(0..12).map(step).collect::<Vec<_>>()).unwrap();
        sweep(&db, now + STEP_LIFE / 2).unwrap();
        assert_eq!(spilled(), ["0", "1"]);
        sweep(&db, now + STEP_LIFE * 2).unwrap();
        assert_eq!((spilled().len(), working::steps(&db, space, "c").unwrap().len()), (12, 0));
    }
}
