//! The `Graph` actor. It owns a cache of recent owners' facts as graphs, which recall walks.
//!
//! If it panics, it restarts with an empty cache and fills that from the store.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use actix::{Actor, Context, Handler, Supervised};
use ghostswarm_protocol::{Fact, MemoryId, lock};
use ghostswarm_runs::supervise::Backoff;
use ghostswarm_store::{
    Store,
    memory::{OwnerIdRange, facts, facts::Changes},
};
use hashlink::LruCache;
use petgraph::{
    Direction,
    graph::{DiGraph, EdgeIndex, NodeIndex},
    visit::EdgeRef,
};

use crate::{
    fusion::{DEPTH, TierResult, best},
    profile::PAST_FACT_WEIGHT,
    query::Query,
    terms,
    tier::{Evict, Reply, Search, catch_panic, search_store},
    timeline::{USER, entity_of},
};

const OWNERS_CACHED: usize = 64;
const HOPS: i32 = 3;
const MAX_NAME_WORDS: usize = 5;
/// These limits bound a walk: how many of an entity's newest relations it examines in each
/// direction, and how many entities it continues from at each hop.
const RELATIONS_PER_ENTITY: usize = 500;
const ENTITIES_PER_HOP: usize = 20;

pub struct Graph {
    store: Store,
    cache: LruCache<OwnerIdRange, Arc<Mutex<FactGraph>>>,
    backoff: Backoff,
}

impl Graph {
    pub fn new(store: Store) -> Self {
        Self { store, cache: LruCache::new(OWNERS_CACHED), backoff: Backoff::default() }
    }
}

impl Actor for Graph {
    type Context = Context<Self>;
}

impl Supervised for Graph {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.cache.clear();
        self.backoff.pause(ctx);
    }
}

impl Handler<Search> for Graph {
    type Result = Reply<TierResult>;

    fn handle(&mut self, Search(query): Search, ctx: &mut Context<Self>) -> Reply<TierResult> {
        catch_panic(self, ctx, |graph| {
            let fact_graph = graph.cache.get(&query.id_range).cloned().unwrap_or_default();
            graph.cache.insert(query.id_range, fact_graph.clone());
            search_store(&graph.store, query, move |db, query| {
                let mut fact_graph = lock(&fact_graph);
                let changes = facts::changes(db, query.id_range, fact_graph.revision)?;
                fact_graph.apply(changes);
                Ok(fact_graph.walk(query))
            })
        })
    }
}

impl Handler<Evict> for Graph {
    type Result = ();

    fn handle(&mut self, Evict { id_range, .. }: Evict, _: &mut Context<Self>) {
        self.cache.remove(&id_range);
    }
}

struct Relation {
    fact: Fact,
    predicate: Vec<String>,
}

/// One owner's facts, as a graph with entities for nodes and facts for edges.
#[derive(Default)]
struct FactGraph {
    graph: DiGraph<(), Relation>,
    /// The entities, keyed by the stems of their names.
    entities: HashMap<String, NodeIndex>,
    relations: HashMap<MemoryId, EdgeIndex>,
    revision: i64,
}

impl FactGraph {
    fn apply(&mut self, Changes { must_reload, facts, revision }: Changes) {
        // A concurrent search may already have applied a newer snapshot.
        if revision <= self.revision {
            return;
        }
        if must_reload {
            *self = Self::default();
        }
        self.revision = revision;
        for fact in facts.into_iter().map(|record| record.fact) {
            if let Some(edge) = self.relations.get(&fact.id) {
                self.graph[*edge].fact = fact;
                continue;
            }
            let (from, to) =
                (self.entity(&entity_of(&fact.subject)), self.entity(&entity_of(&fact.object)));
            self.relations.insert(
                fact.id,
                self.graph.add_edge(
                    from,
                    to,
                    Relation { predicate: terms::terms(&fact.predicate), fact },
                ),
            );
        }
    }

    fn entity(&mut self, name: &str) -> NodeIndex {
        *self.entities.entry(key(&terms::words(name))).or_insert_with(|| self.graph.add_node(()))
    }

    /// Scores facts by walking outwards from the entities that the query names. Relations whose
    /// predicate the query names are followed first. The user is related to everything, so only
    /// such relations are followed from the user.
    fn walk(&self, query: &Query) -> TierResult {
        let user: Vec<_> = [USER]
            .into_iter()
            .chain(query.user.as_deref())
            .filter_map(|name| self.entities.get(&key(&terms::words(name))).copied())
            .collect();
        let phrases = (1..=MAX_NAME_WORDS).flat_map(|length| query.words.windows(length));
        let named = phrases
            .filter(|phrase| !terms::terms(&phrase.join(" ")).is_empty())
            .filter_map(|phrase| self.entities.get(&key(phrase)).copied());
        let mut seen = HashSet::new();
        let starts = named.chain(user.iter().copied().filter(|_| query.is_in_first_person()));
        let mut frontier: Vec<_> =
            starts.filter(|entity| seen.insert(*entity)).map(|entity| (entity, 1.0)).collect();
        let mut scores = HashMap::<MemoryId, f64>::new();
        for _ in 0..HOPS {
            let mut reached = Vec::new();
            for (entity, strength) in frontier {
                let edges = |direction| {
                    self.graph.edges_directed(entity, direction).take(RELATIONS_PER_ENTITY)
                };
                for edge in edges(Direction::Outgoing).chain(edges(Direction::Incoming)) {
                    let Relation { fact, predicate } = edge.weight();
                    let (asked, holds) = (query.overlap(predicate) > 0, fact.holds_at(query.now));
                    if (user.contains(&entity) && !asked) || scores.contains_key(&fact.id) {
                        continue;
                    }
                    let score = strength
                        * if asked { 1.0 } else { 0.4 }
                        * if holds { 1.0 } else { PAST_FACT_WEIGHT };
                    scores.insert(fact.id, score);
                    let other = if edge.source() == entity { edge.target() } else { edge.source() };
                    reached.extend(holds.then_some((other, score * 0.9)));
                }
            }
            reached.sort_by(|a, b| b.1.total_cmp(&a.1));
            frontier = reached
                .into_iter()
                .filter(|(entity, _)| seen.insert(*entity))
                .take(ENTITIES_PER_HOP)
                .collect();
        }
        TierResult { confident: !scores.is_empty(), hits: best(scores, DEPTH) }
    }
}

fn key(words: &[String]) -> String {
    words.iter().map(|word| terms::stem(word)).collect::<Vec<_>>().join(" ")
}
