//! Sending spans to a collector, by OTLP over HTTP.
//!
//! Spans wait in a bounded queue for a dedicated thread, and are dropped when the queue is full. A
//! slow or unreachable collector therefore loses spans but delays nothing else.

use std::{
    env,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use ghostswarm_net as net;
use opentelemetry::KeyValue;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor},
};
use prometheus_client::metrics::counter::Counter;
use reqwest::{Url, blocking, redirect::Policy};

use super::{names::PREFIX, settings::TracesTable};

const QUEUED_SPANS: usize = 8192;
const SEND_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Exporter {
    pub table: TracesTable,
    processor: BatchSpanProcessor,
    down: Arc<AtomicBool>,
}

impl Exporter {
    pub fn start(table: TracesTable, exported: Counter) -> Result<Self> {
        let (url, down) = (table.url.0.clone(), Arc::<AtomicBool>::default());
        // A blocking client cannot be built on a thread that runs an async runtime.
        let otlp = thread::scope(|scope| scope.spawn(|| otlp(&url)).join())
            .unwrap_or_else(|_| Err(anyhow!("its client could not be made")))
            .context("cannot send traces to `traces.url`")?;
        let batches = BatchConfigBuilder::default()
            .with_max_queue_size(QUEUED_SPANS)
            .with_scheduled_delay(SEND_INTERVAL);
        let collector = Collector { otlp, url, exported, down: down.clone() };
        let mut processor = BatchSpanProcessor::new(collector, batches.build());
        let mut resource = Resource::builder()
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        if !env::var("OTEL_SERVICE_NAME").is_ok_and(|name| !name.is_empty()) {
            resource = resource.with_service_name(PREFIX);
        }
        processor.set_resource(&resource.build());
        Ok(Self { table, processor, down })
    }

    pub fn send(&self, span: SpanData) {
        self.processor.on_end(span);
    }

    /// Sends the remaining spans and stops the exporter. This blocks the calling thread.
    pub fn close(self) {
        let down = self.down.load(Ordering::Relaxed);
        let timeout = if down { Duration::ZERO } else { SHUTDOWN_TIMEOUT };
        let _ = self.processor.shutdown_with_timeout(timeout);
    }
}

fn otlp(url: &Url) -> Result<opentelemetry_otlp::SpanExporter> {
    let client = blocking::ClientBuilder::from(net::builder(url).redirect(Policy::none()));
    let client = client.timeout(REQUEST_TIMEOUT).build().map_err(|why| anyhow!(net::cause(why)))?;
    let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
    Ok(builder.with_http_client(client).with_endpoint(url.as_str()).build()?)
}

/// Wraps the OTLP exporter to count exported spans, and to log when the collector fails and
/// recovers.
#[derive(Debug)]
struct Collector {
    otlp: opentelemetry_otlp::SpanExporter,
    url: Url,
    exported: Counter,
    down: Arc<AtomicBool>,
}

impl SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (spans, address) = (batch.len() as u64, net::address(&self.url));
        let sent = self.otlp.export(batch).await;
        self.exported.inc_by(if sent.is_ok() { spans } else { 0 });
        match (&sent, self.down.swap(sent.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                // Keep the full URL out of the log, because it may hold credentials.
                let why = error.to_string().replace(self.url.as_str(), &address);
                tracing::warn!(
                    "spans are dropped until the collector at {address} takes them: {why}"
                );
            }
            (Ok(()), true) => tracing::info!("the collector at {address} takes spans again"),
            _ => {}
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
