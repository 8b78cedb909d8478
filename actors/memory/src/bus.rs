//! The `MemoryBus` actor, which queries the tiers concurrently under one deadline and fuses their
//! results.
//!
//! The bus owns no state between messages, so nothing is lost if it dies. A tier that is slow or
//! dead is left out of that one recall.

use std::{collections::HashSet, sync::Arc};

use actix::{Actor, Addr, Context, Handler, Message};
use ghostswarm_protocol::{Note, Owner, RecalledMemory, RunError, Tier};
use ghostswarm_store::memory::{OwnerIdRange, items::Digest, words, words::Corpus, working::Step};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use crate::{
    context::{ChargeTo, MemoryContext},
    dream,
    episodes::{Episodes, SearchDocuments},
    fusion::fuse,
    graph::Graph,
    profile::Profile,
    query::Query,
    rows,
    skills::Skills,
    terms,
    tier::{Reply, Search, ask, timed_out},
    vectors::{Nearest, Vectors},
    working::{GetWorkingSet, Working, WorkingSet},
};

/// The addresses of the six tier actors.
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
    pub context: Arc<MemoryContext>,
    pub tiers: Tiers,
}

impl Actor for MemoryBus {
    type Context = Context<Self>;
}

/// Searches all of an owner's tiers, except those in `without`.
#[derive(Message)]
#[rtype("Result<Recalled, RunError>")]
pub struct Recall {
    pub owner: Owner,
    pub charge_to: ChargeTo,
    pub text: String,
    pub limit: usize,
    pub without: Vec<Tier>,
    /// The name of the conversation. It is set only when the recall is for a chat turn.
    pub conversation: Option<String>,
    /// The digests of the texts that are already in the model's prompt, which recall leaves out.
    pub already_in_prompt: HashSet<Digest>,
}

#[derive(Debug, Default)]
pub struct Recalled {
    /// The recalled memories, best first.
    pub rows: Vec<RecalledMemory>,
    pub degraded: Vec<Degraded>,
    pub(super) steps: Vec<Step>,
    pub(super) notes: Vec<Note>,
    /// The user's standing corrections, newest first. They are loaded only for a chat turn.
    pub(super) rules: Vec<String>,
}

/// A tier that was left out of a recall.
#[derive(Debug, Serialize, ToSchema)]
pub struct Degraded {
    pub tier: Tier,
    pub reason: String,
}

impl Handler<Recall> for MemoryBus {
    type Result = Reply<Recalled>;

    fn handle(&mut self, recall: Recall, _: &mut Context<Self>) -> Reply<Recalled> {
        let (context, tiers) = (self.context.clone(), self.tiers.clone());
        Box::pin(async move { recall_from_tiers(&context, &tiers, recall).await })
    }
}

async fn recall_from_tiers(
    context: &MemoryContext,
    tiers: &Tiers,
    recall: Recall,
) -> Result<Recalled, RunError> {
    let Recall { owner, charge_to, text, limit, mut without, conversation, already_in_prompt } =
        recall;
    let deadline = Instant::now() + context.settings().recall_time;
    let is_turn = conversation.is_some();
    let small_talk = is_turn && terms::is_small_talk(&text);
    let read = move |db: &_| {
        let Some(id_range) = OwnerIdRange::find(db, &owner)? else {
            return Ok(None);
        };
        let rules = if is_turn { dream::rules::in_force(db, id_range)? } else { Vec::new() };
        let has_summaries = words::statistics(db, id_range, Corpus::Summaries)?.memories > 0;
        let query = Query::read(db, id_range, &owner, &text, already_in_prompt, deadline)?;
        Ok(Some((Arc::new(query), rules, has_summaries)))
    };
    let Some((query, rules, has_summaries)) = context.store.read_committed(read).await? else {
        return Ok(Recalled::default());
    };

    if small_talk || query.words.is_empty() {
        without.extend([Tier::Episodes, Tier::Vectors, Tier::Graph, Tier::Profile, Tier::Skills]);
    }
    let requests = TierRequests { deadline, without: &without };
    let search = || Search(query.clone());
    let working_set = async {
        let Some(conversation) = conversation else {
            return Ok(None);
        };
        ask(&tiers.working, GetWorkingSet { query: query.clone(), conversation }).await.map(Some)
    };
    let (working, profile, skills, episodes, passages, vectors, graph) = tokio::join!(
        requests.ask(Tier::Working, working_set),
        requests.ask(Tier::Profile, async { ask(&tiers.profile, search()).await.map(Some) }),
        requests.ask(Tier::Skills, async { ask(&tiers.skills, search()).await.map(Some) }),
        requests.ask(Tier::Episodes, async { ask(&tiers.episodes, search()).await.map(Some) }),
        requests.ask(Tier::Episodes, async {
            ask(&tiers.episodes, SearchDocuments(query.clone())).await.map(Some)
        }),
        requests
            .ask(Tier::Vectors, ask(&tiers.vectors, Nearest { query: query.clone(), charge_to })),
        requests.ask(Tier::Graph, async { ask(&tiers.graph, search()).await.map(Some) }),
    );

    let (mut recalled, mut results) = (Recalled { rules, ..Recalled::default() }, Vec::new());
    match working {
        Ok(found) => {
            let WorkingSet { steps, notes } = found.map(|(_, found)| found).unwrap_or_default();
            (recalled.steps, recalled.notes) = (steps, notes);
        }
        Err(degraded) => recalled.degraded.push(degraded),
    }
    for answer in [profile, skills, episodes, passages, vectors, graph] {
        match answer {
            Ok(found) => results.extend(found),
            Err(degraded) => recalled.degraded.push(degraded),
        }
    }
    recalled.degraded.dedup_by_key(|degraded| degraded.tier);
    let fused = fuse(&results);
    let with_summaries = has_summaries && !without.contains(&Tier::Episodes);
    if !fused.is_empty() || with_summaries {
        let options = rows::LoadOptions { limit, is_turn, with_summaries };
        recalled.rows =
            context.store.read_committed(move |db| rows::load(db, &query, fused, options)).await?;
    }
    Ok(recalled)
}

/// The deadline and the excluded tiers that all requests of one recall share.
struct TierRequests<'a> {
    deadline: Instant,
    without: &'a [Tier],
}

impl TierRequests<'_> {
    async fn ask<T>(
        &self,
        tier: Tier,
        answer: impl Future<Output = Result<Option<T>, RunError>>,
    ) -> Result<Option<(Tier, T)>, Degraded> {
        if self.without.contains(&tier) {
            return Ok(None);
        }
        let answer = timeout_at(self.deadline, answer).await.unwrap_or_else(|_| Err(timed_out()));
        answer
            .map(|found| found.map(|found| (tier, found)))
            .map_err(|error| Degraded { tier, reason: error.message })
    }
}
