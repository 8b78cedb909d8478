//! The counters and histograms, which accumulate from the start of the process.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use chrono::Utc;
use ghostswarm_protocol::observe::{Call, Callee, EndedRun, Observation};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::names::{Labels, OWNER_TOOL_NAME, variant_name};

/// The limit on the series of one metric. Label values come from the config and from other servers,
/// and reloads can add any number.
const MAX_SERIES: usize = 1000;
const SECONDS: [f64; 14] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0];
const COMMIT_SECONDS: [f64; 8] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0];

pub(super) struct Counters {
    requests: Series<Counter>,
    runs: Series<Counter>,
    run_time: Series<Histogram>,
    calls: Series<Counter>,
    call_time: Series<Histogram>,
    first_token: Series<Histogram>,
    tool_calls: Series<Counter>,
    tool_time: Series<Histogram>,
    tokens: Series<Counter>,
    dollars: Series<Counter<f64, AtomicU64>>,
    held_tokens: Series<Counter>,
    held_dollars: Series<Counter<f64, AtomicU64>>,
    commit_time: Histogram,
    pruned: Counter,
    pub spans: Counter,
    pub spans_exported: Counter,
}

impl Default for Counters {
    fn default() -> Self {
        let times = || Series::of(|| Histogram::new(SECONDS));
        Self {
            requests: Series::of(Counter::default),
            runs: Series::of(Counter::default),
            run_time: times(),
            calls: Series::of(Counter::default),
            call_time: times(),
            first_token: times(),
            tool_calls: Series::of(Counter::default),
            tool_time: times(),
            tokens: Series::of(Counter::default),
            dollars: Series::of(Counter::default),
            held_tokens: Series::of(Counter::default),
            held_dollars: Series::of(Counter::default),
            commit_time: Histogram::new(COMMIT_SECONDS),
            pruned: Counter::default(),
            spans: Counter::default(),
            spans_exported: Counter::default(),
        }
    }
}

impl Counters {
    pub fn register(&self, registry: &mut Registry) {
        for (name, help, series) in [
            ("http_requests", "Requests, by route and the status of the answer", &self.requests),
            ("runs_ended", "Runs that have ended, children too", &self.runs),
            ("model_calls", "Calls to nodes, each retry on its own", &self.calls),
            ("tool_calls", "Calls of tools", &self.tool_calls),
            ("tokens", "Tokens charged to budgets", &self.tokens),
            ("held_tokens", "Tokens held for calls of unknown cost", &self.held_tokens),
        ] {
            registry.register(name, help, series.family.clone());
        }
        for (name, help, series) in [
            ("run_duration_seconds", "From a run's acceptance to its end", &self.run_time),
            ("model_call_duration_seconds", "Of calls to nodes that succeeded", &self.call_time),
            ("time_to_first_token_seconds", "From a call to its first piece", &self.first_token),
            ("tool_call_duration_seconds", "Of calls of tools", &self.tool_time),
        ] {
            registry.register(name, help, series.family.clone());
        }
        for (name, help, counter) in [
            ("runs_pruned", "Root runs deleted for their age", &self.pruned),
            ("spans", "Spans made for the collector", &self.spans),
            ("spans_exported", "Spans that the collector has taken", &self.spans_exported),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, series) in [
            ("cost_usd", "US dollars charged to budgets", &self.dollars),
            ("held_usd", "US dollars held for calls of unknown cost", &self.held_dollars),
        ] {
            registry.register(name, help, series.family.clone());
        }
        let commits = self.commit_time.clone();
        registry.register("commit_duration_seconds", "Of the database's transactions", commits);
    }

    pub fn count_request(&self, route: String, status: &str) {
        self.requests.with(vec![("route", route), ("status", status.into())]).inc();
    }

    pub fn count(&self, observation: &Observation<'_>) {
        match *observation {
            Observation::RunEnded(EndedRun { kind, status, error, created_at, .. }) => {
                let kind = ("kind", kind.as_str().to_owned());
                let code = ("code", error.map(variant_name).unwrap_or_default());
                self.runs.with(vec![kind.clone(), ("status", status.as_str().into()), code]).inc();
                let took = (Utc::now() - created_at).as_seconds_f64().max(0.0);
                self.run_time.with(vec![kind]).observe(took);
            }
            Observation::CallEnded(call) => self.count_call(call),
            Observation::Charged { model, usage } => {
                let model = ("model", model.to_owned());
                for (side, tokens) in
                    [("input", usage.prompt_tokens), ("output", usage.completion_tokens)]
                {
                    self.tokens.with(vec![model.clone(), ("type", side.into())]).inc_by(tokens);
                }
                self.held_tokens.with(vec![model.clone()]).inc_by(usage.held_tokens);
                self.held_dollars.with(vec![model.clone()]).inc_by(usage.held_usd.into());
                self.dollars.with(vec![model]).inc_by(usage.usd.into());
            }
            Observation::Committed { took } => self.commit_time.observe(took.as_secs_f64()),
            Observation::Pruned { roots } => drop(self.pruned.inc_by(roots)),
        }
    }

    fn count_call(&self, call: &Call<'_>) {
        let outcome = ("outcome", call.error.unwrap_or("ok").to_owned());
        let took = call.began.elapsed().as_secs_f64();
        match &call.callee {
            Callee::Chat { node, .. }
            | Callee::Embeddings { node, .. }
            | Callee::Media { node, .. } => {
                let node = ("node", node.to_string());
                self.calls.with(vec![node.clone(), outcome]).inc();
                if let Some(first) = call.first_token {
                    self.first_token.with(vec![node.clone()]).observe(first.as_secs_f64());
                }
                if call.error.is_none() {
                    self.call_time.with(vec![node]).observe(took);
                }
            }
            Callee::Tool(name) => {
                let tool = ("tool", name.as_deref().unwrap_or(OWNER_TOOL_NAME).to_owned());
                self.tool_calls.with(vec![tool.clone(), outcome]).inc();
                self.tool_time.with(vec![tool]).observe(took);
            }
        }
    }
}

/// One metric's series, by their labels.
struct Series<M> {
    family: Family<Labels, M>,
    created: AtomicUsize,
}

impl<M: Clone> Series<M> {
    fn of(make: fn() -> M) -> Self {
        Self { family: Family::new_with_constructor(make), created: 0.into() }
    }

    /// Returns the series for `labels`. Beyond `MAX_SERIES`, the first label of any new series
    /// becomes `other`.
    fn with(&self, mut labels: Labels) -> M {
        if let Some(known) = self.family.get(&labels) {
            return known.clone();
        }
        if self.created.fetch_add(1, Ordering::Relaxed) >= MAX_SERIES {
            labels[0].1 = "other".into();
        }
        self.family.get_or_create_owned(&labels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_without_end_make_a_bounded_number_of_series_and_lose_no_count() {
        let counters = Counters::default();
        (0..MAX_SERIES + 50).for_each(|number| counters.count_request(number.to_string(), "200"));
        let other = vec![("route", "other".to_owned()), ("status", "200".to_owned())];
        assert_eq!(counters.requests.with(other).get(), 50);
    }
}
