//! The `MemoryBus` actor. It asks the tiers side by side under a deadline, and fuses their answers.
//!
//! It keeps nothing between messages. A tier that is slow or dead is left out of one recall.

use std::{collections::HashSet, sync::Arc};

use actix::{Actor, Addr, Context, Handler, Message};
use ghostswarm_protocol::{Note, Owner, Recollection, RunError, Tier};
use ghostswarm_store::memory::{Space, items::Digest, words, words::Shelf, working::Step};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use crate::{
    dream,
    episodes::{Episodes, SearchDocuments},
    fusion::fuse,
    graph::Graph,
    means::{MemoryContext, Payer},
    profile::Profile,
    query::Query,
    rows,
    skills::Skills,
    terms,
    tier::{Answer, Search, ask, late},
    vectors::{Nearest, Vectors},
    working::{AtHand, Working},
};

#[derive(Clone)]
pub struct Tiers {
    pub working: Addr<Working>,
    pub episodes: Addr<Episodes>,
    pub vectors: Addr<Vectors>,
    pub graph: Addr<Graph>,
    pub profile: Addr<Profile>,
    pub skills: Addr<Skills>,
}

pub struct MemoryBus {
    pub means: Arc<MemoryContext>,
    pub tiers: Tiers,
}

impl Actor for MemoryBus {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype("Result<Recalled, RunError>")]
pub struct Recall {
    pub owner: Owner,
    pub payer: Payer,
    pub text: String,
    pub limit: usize,
    pub without: Vec<Tier>,
    /// For a turn: its conversation.
    pub conversation: Option<String>,
    /// The digests of texts that the model has before it anyway.
    pub present: HashSet<Digest>,
}

#[derive(Debug, Default)]
pub struct Recalled {
    /// Best first.
    pub rows: Vec<Recollection>,
    pub degraded: Vec<Degraded>,
    pub(super) steps: Vec<Step>,
    pub(super) notes: Vec<Note>,
    /// For a turn: the user's standing corrections, newest first.
    pub(super) rules: Vec<String>,
}

/// A tier that was left out.
#[derive(Debug, Serialize, ToSchema)]
pub struct Degraded {
    pub tier: Tier,
    pub reason: String,
}

impl Handler<Recall> for MemoryBus {
    type Result = Answer<Recalled>;

    fn handle(&mut self, recall: Recall, _: &mut Context<Self>) -> Answer<Recalled> {
        let (means, tiers) = (self.means.clone(), self.tiers.clone());
        Box::pin(async move { gather(&means, &tiers, recall).await })
    }
}

async fn gather(
    means: &MemoryContext,
    tiers: &Tiers,
    recall: Recall,
) -> Result<Recalled, RunError> {
    let Recall { owner, payer, text, limit, mut without, conversation, present } = recall;
    let deadline = Instant::now() + means.settings().recall_time;
    let is_turn = conversation.is_some();
    let small_talk = is_turn && terms::is_small_talk(&text);
    let read = move |db: &_| {
        let Some(space) = Space::find(db, &owner)? else { return Ok(None) };
        let rules = if is_turn { dream::rules::in_force(db, space)? } else { Vec::new() };
        let has_summaries = words::statistics(db, space, Shelf::Summaries)?.memories > 0;
        let query = Query::read(db, space, &owner, &text, present, deadline)?;
        Ok(Some((Arc::new(query), rules, has_summaries)))
    };
    let Some((query, rules, has_summaries)) = means.store.peek(read).await? else {
        return Ok(Recalled::default());
    };

    if small_talk || query.words.is_empty() {
        without.extend([Tier::Episodes, Tier::Vectors, Tier::Graph, Tier::Profile, Tier::Skills]);
    }
    let round = Round { deadline, without: &without };
    let search = || Search(query.clone());
    let at_hand = async {
        let Some(conversation) = conversation else { return Ok(None) };
        ask(&tiers.working, AtHand { query: query.clone(), conversation }).await.map(Some)
    };
    let (working, profile, skills, episodes, passages, vectors, graph) = tokio::join!(
        round.ask(Tier::Working, at_hand),
        round.ask(Tier::Profile, async { ask(&tiers.profile, search()).await.map(Some) }),
        round.ask(Tier::Skills, async { ask(&tiers.skills, search()).await.map(Some) }),
        round.ask(Tier::Episodes, async { ask(&tiers.episodes, search()).await.map(Some) }),
        round.ask(Tier::Episodes, async {
            ask(&tiers.episodes, SearchDocuments(query.clone())).await.map(Some)
        }),
        round.ask(Tier::Vectors, ask(&tiers.vectors, Nearest { query: query.clone(), payer })),
        round.ask(Tier::Graph, async { ask(&tiers.graph, search()).await.map(Some) }),
    );

    let (mut recalled, mut findings) = (Recalled { rules, ..Recalled::default() }, Vec::new());
    match working {
        Ok(found) => {
            (recalled.steps, recalled.notes) = found.map(|(_, found)| found).unwrap_or_default()
        }
        Err(degraded) => recalled.degraded.push(degraded),
    }
    for answer in [profile, skills, episodes, passages, vectors, graph] {
        match answer {
            Ok(found) => findings.extend(found),
            Err(degraded) => recalled.degraded.push(degraded),
        }
    }
    recalled.degraded.dedup_by_key(|degraded| degraded.tier);
    let fused = fuse(&findings);
    let with_summaries = has_summaries && !without.contains(&Tier::Episodes);
    if !fused.is_empty() || with_summaries {
        let wanted = rows::Wanted { limit, is_turn, with_summaries };
        recalled.rows = means.store.peek(move |db| rows::load(db, &query, fused, wanted)).await?;
    }
    Ok(recalled)
}

struct Round<'a> {
    deadline: Instant,
    without: &'a [Tier],
}

impl Round<'_> {
    async fn ask<T>(
        &self,
        tier: Tier,
        answer: impl Future<Output = Result<Option<T>, RunError>>,
    ) -> Result<Option<(Tier, T)>, Degraded> {
        if self.without.contains(&tier) {
            return Ok(None);
        }
        let answer = timeout_at(self.deadline, answer).await.unwrap_or_else(|_| Err(late()));
        answer
            .map(|found| found.map(|found| (tier, found)))
            .map_err(|error| Degraded { tier, reason: error.message })
    }
}
