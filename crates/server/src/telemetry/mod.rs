//! Metrics and traces, both derived from the actors' observations. A process has one set of each.

mod counters;
mod exporter;
mod gauges;
mod names;
mod settings;
mod spans;

use std::{
    sync::{LazyLock, PoisonError, RwLock},
    thread,
};

use anyhow::Result;
use ghostswarm_agents::runtime::Runtime;
use ghostswarm_protocol::{
    RunError,
    observe::{Observation, Observer, set_observer},
};
use prometheus_client::{encoding::text::encode_registry, registry::Registry};

pub use self::settings::TracesTable;
use self::{counters::Counters, exporter::Exporter, names::PREFIX};

static TELEMETRY: LazyLock<Telemetry> = LazyLock::new(Telemetry::default);

#[derive(Default)]
struct Telemetry {
    counters: Counters,
    exporter: RwLock<Option<Exporter>>,
}

impl Observer for Telemetry {
    fn observe(&self, observation: &Observation<'_>) {
        self.counters.count(observation);
        if let Some(exporter) = &*self.exporter.read().unwrap_or_else(PoisonError::into_inner)
            && let Some(span) = spans::from_observation(observation, exporter.table.sample.0)
        {
            self.counters.spans.inc();
            exporter.send(span);
        }
    }
}

/// Starts collecting metrics, and starts, replaces or stops the trace exporter to match `traces`.
pub fn configure(traces: Option<&TracesTable>) -> Result<()> {
    set_observer(&*TELEMETRY);
    let exporter = TELEMETRY.exporter.read().unwrap_or_else(PoisonError::into_inner);
    let changes = exporter.as_ref().map(|exporter| &exporter.table) != traces;
    drop(exporter);
    if changes {
        let start = |table| Exporter::start(table, TELEMETRY.counters.spans_exported.clone());
        if let Some(old) = replace_exporter(traces.cloned().map(start).transpose()?) {
            thread::spawn(move || old.close());
        }
    }
    Ok(())
}

/// Sends the spans that are still waiting, unless the collector is down or slow.
pub async fn shut_down() {
    if let Some(exporter) = replace_exporter(None) {
        let _ = tokio::task::spawn_blocking(move || exporter.close()).await;
    }
}

fn replace_exporter(new: Option<Exporter>) -> Option<Exporter> {
    std::mem::replace(&mut TELEMETRY.exporter.write().unwrap_or_else(PoisonError::into_inner), new)
}

pub fn count_request(route: String, status: &str) {
    TELEMETRY.counters.count_request(route, status);
}

/// Returns all metrics in Prometheus's text format.
pub async fn scrape(runtime: &Runtime) -> Result<String, RunError> {
    let (mut registry, mut text) = (Registry::with_prefix(PREFIX), String::new());
    TELEMETRY.counters.register(&mut registry);
    gauges::register(&mut registry, runtime).await?;
    encode_registry(&mut text, &registry).expect("a string takes any text");
    Ok(to_prometheus_text(&text))
}

/// Converts OpenMetrics text to the older Prometheus format, which every scraper and `promtool`
/// read. For these metrics the only difference is that a counter's header lines include `_total`.
fn to_prometheus_text(open_metrics: &str) -> String {
    let counters = open_metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(open_metrics.to_owned(), |text, name| {
        text.replace(&format!("# HELP {name} "), &format!("# HELP {name}_total "))
            .replace(&format!("# TYPE {name} "), &format!("# TYPE {name}_total "))
    })
}
