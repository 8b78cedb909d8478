//! The `Profile` actor: facts, each with the time for which it held, and the threshold that keeps
//! trivia out.
//!
//! It keeps nothing outside the store. A failure fails one message.

use actix::{Actor, Context, Handler, Message};
use chrono::{DateTime, SubsecRound, Utc};
use ghostswarm_protocol::{Fact, MemoryId, RunError, Statement};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, Tx,
    memory::{Space, backlog, backlog::IndexTask, facts, words::Shelf},
};

use crate::{
    extraction::Extracted,
    fusion::{DEPTH, Finding, best},
    keywords,
    tier::{Answer, Search, check_text, searching, writing},
    timeline,
    timeline::USER,
};

pub const LONGEST_FIELD: usize = 1000;
/// The share of its score that a fact keeps when it does not hold now.
pub const PAST: f64 = 0.5;
/// How many of the newest facts the threshold, and a question about the user at large, look at.
const RECENT: u32 = 200;

pub struct Profile(pub Store);

impl Actor for Profile {
    type Context = Context<Self>;
}

impl Handler<Search> for Profile {
    type Result = Answer<Finding>;

    fn handle(&mut self, Search(query): Search, _: &mut Context<Self>) -> Answer<Finding> {
        searching(&self.0, query, |db, query| {
            if query.is_about_the_user_at_large() {
                let recent =
                    facts::newest(db, query.space, RECENT)?.into_iter().map(|record| record.fact);
                let own = recent.filter(|fact| {
                    fact.holds_at(query.now) && query.is_user(&timeline::entity_of(&fact.subject))
                });
                let hits = best(own.map(|fact| (fact.id, fact.uses.into())), DEPTH);
                return Ok(Finding { sure: !hits.is_empty(), hits });
            }
            // Nearly every fact holds that word.
            let terms: Vec<_> = query.terms.iter().filter(|term| *term != USER).cloned().collect();
            let found = keywords::search(db, query.space, Shelf::Facts, &terms, DEPTH)?;
            let mut hits: Vec<_> = found.iter().map(|seed| (seed.id, seed.score())).collect();
            for (id, score) in &mut hits {
                if !facts::get(db, query.space, *id)?
                    .is_some_and(|record| record.fact.holds_at(query.now))
                {
                    *score *= PAST;
                }
            }
            Ok(Finding { hits: best(hits, DEPTH), sure: found.iter().any(|seed| seed.sure) })
        })
    }
}

pub fn check(statement: &Statement) -> Result<(), RunError> {
    check_text("subject", &statement.subject, LONGEST_FIELD)?;
    check_text("predicate", &statement.predicate, LONGEST_FIELD)?;
    check_text("object", &statement.object, LONGEST_FIELD)
}

/// What a person or the agent states. No threshold applies.
#[derive(Message)]
#[rtype("Result<Option<Fact>, RunError>")]
pub struct State(pub Space, pub Statement);

impl Handler<State> for Profile {
    type Result = Answer<Option<Fact>>;

    fn handle(&mut self, State(space, statement): State, _: &mut Context<Self>) -> Self::Result {
        writing(&self.0, move |db| timeline::state(db, space, &statement, None, Utc::now()))
    }
}

/// What a message changed of a fact.
pub struct Absorbed {
    pub fact: Fact,
    pub message: MemoryId,
    pub is_new: bool,
    pub ended: bool,
    /// The times that it adds to those at which the fact was said to hold.
    pub times: Vec<DateTime<Utc>>,
}

/// Keeps what a model found in some messages, which leave the journal.
pub fn absorb(
    db: &Tx,
    space: Space,
    messages: &[MemoryId],
    found: &[Extracted],
) -> store::Result<Vec<Absorbed>> {
    let (least, mut changes) = (threshold(db, space)?, Vec::<Absorbed>::new());
    for &message in messages {
        // One that was forgotten meanwhile leaves no facts.
        if !backlog::remove(db, IndexTask::Extract, message)? {
            continue;
        }
        for Extracted { statement, importance, said_at, .. } in
            found.iter().filter(|fact| fact.source == message)
        {
            // However slight, a change must not leave a stale fact standing.
            if *importance < least && !timeline::is_known_topic(db, space, statement)? {
                continue;
            }
            // It still held when it was said, whatever else was said since it began.
            let still = (!statement.ended && statement.time < *said_at).then_some(*said_at);
            for time in [statement.time].into_iter().chain(still) {
                let (time, ended) = (time.trunc_subsecs(3), statement.ended);
                let statement = Statement { time, ..statement.clone() };
                if !ended && timeline::was_said(db, space, &statement)? {
                    continue;
                }
                let newest = space.newest(db)?;
                let stated = timeline::state(db, space, &statement, Some(message), Utc::now())?;
                let Some(fact) = stated else { continue };
                match changes.last_mut() {
                    Some(last)
                        if (last.fact.id, last.message, last.ended)
                            == (fact.id, message, ended) =>
                    {
                        last.times.push(time)
                    }
                    _ => {
                        let is_new = fact.id > newest;
                        changes.push(Absorbed { fact, message, is_new, ended, times: vec![time] });
                    }
                }
            }
        }
    }
    Ok(changes)
}

/// The least importance, from 1 to 10, at which an extracted fact is kept.
pub fn threshold(db: &Tx, space: Space) -> store::Result<f64> {
    let mut extracted = facts::newest(db, space, RECENT)?;
    extracted.retain(|record| record.fact.source.is_some());
    Ok(threshold_after(
        extracted.len(),
        extracted.iter().filter(|record| record.fact.uses > 0).count(),
    ))
}

/// It starts at 4.5, and tends to 6.5 if no fact is ever used and to 2.5 if all are.
pub fn threshold_after(stored: usize, useful: usize) -> f64 {
    const BENEFIT_OF_DOUBT: f64 = 20.0;
    6.5 - 4.0 * (useful as f64 + BENEFIT_OF_DOUBT / 2.0) / (stored as f64 + BENEFIT_OF_DOUBT)
}
