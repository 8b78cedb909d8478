//! The gauges, which describe the current state. They are read at each scrape and cost nothing in
//! between.

use ghostswarm_agents::{
    circadian::Phase,
    runtime::{Health, Runtime},
};
use ghostswarm_protocol::RunError;
use ghostswarm_runs::{
    llm::{BreakerState, NodeStatus},
    run_actor::run_actors,
    sandbox::SandboxState,
};
use prometheus_client::{
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::names::{Labels, variant_name};

struct Gauges<'a>(&'a mut Registry);

impl Gauges<'_> {
    fn one(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        self.0.register(name, help, ConstGauge::new(value.try_into().unwrap_or(i64::MAX)));
    }

    fn by<V: ToString>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (V, usize)>,
    ) {
        let family = Family::<Labels, Gauge>::default();
        for (of, value) in values {
            family.get_or_create(&vec![(label, of.to_string())]).set(value as i64);
        }
        self.0.register(name, help, family);
    }
}

pub(super) async fn register(registry: &mut Registry, runtime: &Runtime) -> Result<(), RunError> {
    let Health { workers, nodes, sandbox, runs, memory, storage, cluster, media: _ } =
        runtime.health().await?;
    let (waiting, status) = (runtime.calls_waiting().await, runtime.cycle.status().await?);
    let mut gauges = Gauges(registry);

    gauges.by("build_info", "Always 1", "version", [(env!("CARGO_PKG_VERSION"), 1)]);
    gauges.one("runs_unfinished", "Root runs that are accepted and not ended", runs.unfinished);
    gauges.one("runs_limit", "The most of those, from server.max_runs", runs.max);
    gauges.one("run_actors", "Actors that own a run, or clean up after one", run_actors());
    gauges.one("workers", "This server's workers", workers.live);
    gauges.one("workers_busy", "Those that have an assignment", workers.busy);
    gauges.one("workers_remote", "The workers of other processes that serve it", workers.remote);
    let (remote_busy, failing): (usize, _) = cluster.map_or((0, false), |cluster| {
        (cluster.workers.iter().map(|process| process.busy).sum(), cluster.error.is_some())
    });
    gauges.one("workers_remote_busy", "Those that have an assignment", remote_busy);
    gauges.one("cluster_failing", "1 while no work can go to remote workers", failing);
    gauges.one("assignments_queued", "Assignments that wait for a worker", workers.queued);
    let waiting = waiting.into_iter().map(|(pool, calls)| (variant_name(pool), calls));
    gauges.by("calls_queued", "Calls that wait for a node", "pool", waiting);

    let mut of_nodes = |name, help, value: fn(&NodeStatus) -> usize| {
        gauges.by(name, help, "node", nodes.iter().map(|node| (&node.name, value(node))));
    };
    of_nodes("node_calls_in_flight", "Calls that a node is serving", |node| node.in_flight);
    of_nodes("node_slots", "The most that it serves at once", |node| node.max_concurrent);
    of_nodes("node_breaker_open", "1 from when its breaker opens until a call succeeds", |node| {
        (node.breaker != BreakerState::Closed).into()
    });

    gauges.one("sandbox_ready", "1 while code can run", sandbox.state == SandboxState::Ready);
    let containers = [("warm", sandbox.warm), ("idle", sandbox.idle), ("busy", sandbox.busy)];
    gauges.by("sandbox_containers", "Containers that are running", "state", containers);
    gauges.one("sandbox_containers_limit", "The most there may be", sandbox.max_containers);
    gauges.one("sandbox_calls_queued", "Calls that wait for a container", sandbox.waiting);

    let backlog =
        [("embedding", memory.awaiting_embedding), ("extraction", memory.awaiting_extraction)];
    let backlog = backlog.map(|(task, memories)| (task, memories as usize));
    gauges.by("memory_backlog", "Memories that await work", "chore", backlog);
    gauges.one("memory_vectors_cached", "Vectors held in RAM", memory.vectors_cached);
    let failing = memory.embedder_error.is_some();
    gauges.one("memory_embedder_failing", "1 while recall goes by keywords alone", failing);

    gauges.one("asleep", "1 while the server sleeps", matches!(status.phase, Phase::Asleep));
    gauges.one("sleep_tokens_today", "Spent by sleeps in this UTC day", status.tokens_today);
    gauges.one("sleep_tokens_limit", "The most that they may spend in it", status.daily_tokens);

    gauges.one("database_bytes", "The size of the database and its log", storage.bytes);
    let writable = storage.error.is_none();
    gauges.one("database_writable", "0 if the disk is full or the file damaged", writable);
    Ok(())
}
