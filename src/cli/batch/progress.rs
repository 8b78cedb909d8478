//! Shows how far a batch is, what it has spent, and what it is likely to cost.

use std::time::{Duration, Instant};

use ghostswarm_protocol::{BatchOutput, Output, RowCounts, RunView, Usage};
use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::reply;

/// How often a line of progress is printed when there is no terminal, as in the log of a pipeline.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new(run: &RunView) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {msg}, {eta} to go")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let RowCounts { total, done, failed } = counts(run);
        let bar =
            ProgressBar::new(total.into()).with_style(style).with_position((done + failed).into());
        bar.reset_eta();
        Self { bar, last_line: Instant::now() }
    }

    pub fn show(&mut self, run: &RunView) {
        let RowCounts { done, failed, .. } = counts(run);
        self.bar.set_position((done + failed).into());
        self.bar.set_message(describe(run));
        if self.bar.is_hidden() && self.last_line.elapsed() >= LOG_INTERVAL {
            self.last_line = Instant::now();
            eprintln!("{}", describe(run));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn batch_output(run: &RunView) -> BatchOutput {
    match run.output {
        Some(Output::Batch(batch_output)) => batch_output,
        _ => BatchOutput::default(),
    }
}

pub fn counts(run: &RunView) -> RowCounts {
    batch_output(run).counts
}

/// Describes the progress, as in `120 of 500 rows, 2 failed, $0.31 spent, about $1.29 in all`.
pub fn describe(run: &RunView) -> String {
    let RowCounts { total, done, failed } = counts(run);
    let ended = done + failed;
    let mut line = format!("{ended} of {total} rows");
    if failed > 0 {
        line += &format!(", {failed} failed");
    }
    line += &format!(", {} spent", amount(run.usage, 1.0));
    if let Some(held) = reply::held(run.usage) {
        line += &format!(", {held}");
    }
    if (1..total).contains(&ended) {
        let whole = amount(batch_output(run).ended_usage, f64::from(total) / f64::from(ended));
        line += &format!(", about {whole} in all");
    }
    line
}

/// Formats `usage` multiplied by `times` in dollars, or in tokens if nothing has a price.
fn amount(usage: Usage, times: f64) -> String {
    match f64::from(usage.usd) * times {
        0.0 => format!("{:.0} tokens", usage.total_tokens as f64 * times),
        dollars if dollars < 0.1 => format!("${dollars:.4}"),
        dollars => format!("${dollars:.2}"),
    }
}
