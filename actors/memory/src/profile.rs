//! The `Profile` actor, which stores and searches facts, each with the period in which it held.
//! This file also computes the importance threshold that keeps trivial facts out.
//!
//! The actor owns no state outside the store, so nothing is lost if it dies. An error fails only
//! the message that caused it.

use actix::{Actor, Context, Handler, Message};
use chrono::{DateTime, SubsecRound, Utc};
use ghostswarm_protocol::{Fact, MemoryId, RunError, Statement};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, Tx,
    memory::{OwnerIdRange, backlog, backlog::IndexTask, facts, words::Corpus},
};

use crate::{
    extraction::Extracted,
    fusion::{DEPTH, TierResult, best},
    keywords,
    tier::{Reply, Search, search_store, write_store},
    timeline,
    timeline::USER,
};

/// The share of its score that a fact keeps when it does not hold now.
pub const PAST_FACT_WEIGHT: f64 = 0.5;
/// How many of the newest facts are used for the threshold, and for a general question about the
/// user.
const RECENT_FACTS: u32 = 200;

pub struct Profile(pub Store);

impl Actor for Profile {
    type Context = Context<Self>;
}

impl Handler<Search> for Profile {
    type Result = Reply<TierResult>;

    fn handle(&mut self, Search(query): Search, _: &mut Context<Self>) -> Reply<TierResult> {
        search_store(&self.0, query, |db, query| {
            if query.is_about_the_user_in_general() {
                let recent = facts::newest(db, query.id_range, RECENT_FACTS)?
                    .into_iter()
                    .map(|record| record.fact);
                let own = recent.filter(|fact| {
                    fact.holds_at(query.now) && query.is_user(&timeline::entity_of(&fact.subject))
                });
                let hits = best(own.map(|fact| (fact.id, fact.uses.into())), DEPTH);
                return Ok(TierResult { confident: !hits.is_empty(), hits });
            }
            // Leave out the term "user", because nearly every fact contains it.
            let terms: Vec<_> = query.terms.iter().filter(|term| *term != USER).cloned().collect();
            let found = keywords::search(db, query.id_range, Corpus::Facts, &terms, DEPTH)?;
            let mut hits: Vec<_> =
                found.iter().map(|candidate| (candidate.id, candidate.score())).collect();
            for (id, score) in &mut hits {
                if !facts::get(db, query.id_range, *id)?
                    .is_some_and(|record| record.fact.holds_at(query.now))
                {
                    *score *= PAST_FACT_WEIGHT;
                }
            }
            Ok(TierResult {
                hits: best(hits, DEPTH),
                confident: found.iter().any(|candidate| candidate.confident),
            })
        })
    }
}

/// Stores a fact that a person or the agent states explicitly. The importance threshold does not
/// apply.
#[derive(Message)]
#[rtype("Result<Option<Fact>, RunError>")]
pub struct StateFact(pub OwnerIdRange, pub Statement);

impl Handler<StateFact> for Profile {
    type Result = Reply<Option<Fact>>;

    fn handle(
        &mut self,
        StateFact(id_range, statement): StateFact,
        _: &mut Context<Self>,
    ) -> Self::Result {
        write_store(&self.0, move |db| timeline::state(db, id_range, &statement, None, Utc::now()))
    }
}

/// A change to a fact that was extracted from a message.
pub struct FactChange {
    pub fact: Fact,
    pub message: MemoryId,
    pub is_new: bool,
    pub ended: bool,
    /// The new times at which the fact is said to hold.
    pub times: Vec<DateTime<Utc>>,
}

/// Stores the facts that a model found in some messages, and removes those messages from the
/// backlog.
pub fn store_extracted(
    db: &Tx,
    id_range: OwnerIdRange,
    messages: &[MemoryId],
    found: &[Extracted],
) -> store::Result<Vec<FactChange>> {
    let (minimum, mut changes) = (threshold(db, id_range)?, Vec::<FactChange>::new());
    for &message in messages {
        // A message that was forgotten during the model call must leave no facts.
        if !backlog::remove(db, IndexTask::Extract, message)? {
            continue;
        }
        for Extracted { statement, importance, said_at, .. } in
            found.iter().filter(|fact| fact.source == message)
        {
            // A change to a known fact is kept even if it is unimportant, or the stale fact would
            // remain.
            if *importance < minimum && !timeline::is_known_topic(db, id_range, statement)? {
                continue;
            }
            // The fact still held when the message was written, whatever else was stated after it
            // began.
            let still = (!statement.ended && statement.time < *said_at).then_some(*said_at);
            for time in [statement.time].into_iter().chain(still) {
                let (time, ended) = (time.trunc_subsecs(3), statement.ended);
                let statement = Statement { time, ..statement.clone() };
                if !ended && timeline::was_said(db, id_range, &statement)? {
                    continue;
                }
                let newest = id_range.newest(db)?;
                let stated = timeline::state(db, id_range, &statement, Some(message), Utc::now())?;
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
                        changes.push(FactChange {
                            fact,
                            message,
                            is_new,
                            ended,
                            times: vec![time],
                        });
                    }
                }
            }
        }
    }
    Ok(changes)
}

/// Returns the importance, from 1 to 10, that an extracted fact needs in order to be kept.
pub fn threshold(db: &Tx, id_range: OwnerIdRange) -> store::Result<f64> {
    let mut extracted = facts::newest(db, id_range, RECENT_FACTS)?;
    extracted.retain(|record| record.fact.source.is_some());
    Ok(threshold_after(
        extracted.len(),
        extracted.iter().filter(|record| record.fact.uses > 0).count(),
    ))
}

/// Computes the threshold from how many extracted facts proved useful. It starts at 4.5, and tends
/// to 6.5 if no fact is ever used and to 2.5 if all are.
pub fn threshold_after(stored: usize, useful: usize) -> f64 {
    const PRIOR_FACTS: f64 = 20.0;
    6.5 - 4.0 * (useful as f64 + PRIOR_FACTS / 2.0) / (stored as f64 + PRIOR_FACTS)
}
