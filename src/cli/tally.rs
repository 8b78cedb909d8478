//! Shows a swarm's votes in the terminal, while they come in and at the end.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use console::style;
use ghostswarm_protocol::{
    Event, MissingPart, StopReason, StrategyName, SwarmOutput, VoteCount, excerpt,
};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::terminal::printable;

const MAX_BAR_WIDTH: u32 = 20;
const ANSWER_CHARS: usize = 70;
const TICK: Duration = Duration::from_millis(120);

/// The tally, redrawn in place on standard error if that is a terminal. It appears with the first
/// vote, since until then the built-in model may be drawing the progress of its download.
#[derive(Default)]
pub struct LiveTally {
    spinner: Option<ProgressBar>,
    workers: usize,
    replies: u32,
    failed: u32,
    votes: Vec<VoteCount>,
}

impl LiveTally {
    /// Counts an event. Returns whether the tally shows it, so that it needs no line of its own.
    pub fn record(&mut self, event: &Event, may_draw: bool) -> bool {
        match event {
            Event::WorkersStarted { workers, .. } => self.workers += workers.len(),
            Event::WorkerFailed { .. } => self.failed += 1,
            Event::Vote { votes, .. } => {
                self.replies += 1;
                self.votes.clone_from(votes);
            }
            _ => return false,
        }
        if self.replies == 0 || ProgressDrawTarget::stderr().is_hidden() {
            return false;
        }
        if may_draw {
            let text = self.text();
            self.spinner.get_or_insert_with(spinner).set_message(text);
        }
        true
    }

    fn text(&self) -> String {
        let Self { workers, replies, failed, votes, .. } = self;
        let failed = if *failed > 0 { format!(", {failed} failed") } else { String::new() };
        format!("Workers: {workers} asked, {replies} replied{failed}{}", rows(votes))
    }

    pub fn print_above(&self, line: &str) {
        match &self.spinner {
            Some(spinner) => spinner.println(line),
            None => eprintln!("{line}"),
        }
    }

    /// Clears the tally from the screen until it next changes.
    pub fn hide(&mut self) {
        self.spinner.take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for LiveTally {
    fn drop(&mut self) {
        self.hide();
    }
}

fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_style(ProgressStyle::default_spinner());
    spinner.enable_steady_tick(TICK);
    spinner
}

/// Formats a line for each answer, each preceded by a line break. In a terminal the lines have bars
/// too.
fn rows(votes: &[VoteCount]) -> String {
    let most = votes.iter().map(|vote| vote.count).max().unwrap_or_default();
    let cells = |count: u32| (count * MAX_BAR_WIDTH).div_ceil(most.max(MAX_BAR_WIDTH)) as usize;
    let row = |VoteCount { answer, count }: &VoteCount| {
        let words = printable(answer).split_whitespace().collect::<Vec<_>>().join(" ");
        let mut bar = String::new();
        if io::stderr().is_terminal() {
            let cells = style(format!("{:1$}  ", "█".repeat(cells(*count)), cells(most)));
            bar = if *count == most { cells.green() } else { cells.dim() }.for_stderr().to_string();
        }
        format!("\n{count:>5}  {bar}{}", excerpt(&words, ANSWER_CHARS))
    };
    votes.iter().map(row).collect()
}

/// Returns the short answer if a vote decided one, and otherwise the whole reply.
pub fn answer(swarm: &SwarmOutput) -> &str {
    let is_open = swarm.judged
        || swarm.output.is_some()
        || swarm.votes.is_empty()
        || swarm.stop_reason == StopReason::Undecided && swarm.abstained.is_none()
        || swarm.strategy == StrategyName::Tree && swarm.verified.is_none();
    if is_open { &swarm.text } else { &swarm.answer }
}

/// Describes how the swarm came to its answer. The text ends with a line break.
pub fn summary(swarm: &SwarmOutput) -> String {
    let why = match swarm.stop_reason {
        StopReason::Decided if swarm.judged => "decided by a judge",
        StopReason::Decided => "decided",
        StopReason::Verified => "passed the check",
        StopReason::Merged => "merged",
        StopReason::Samples => "all samples drawn",
        StopReason::Budget => "the budget ran out",
        StopReason::Undecided => "undecided",
    };
    let (strategy, drawn) = (swarm.strategy.as_str(), swarm.samples_used);
    let missing = |MissingPart { part, reason, .. }: &MissingPart| {
        printable(&format!("Missing: {part} ({reason})\n"))
    };
    let missing: String = swarm.missing.iter().map(missing).collect();
    if let Some(confidence) = swarm.confidence {
        let doubt = if swarm.abstained == Some(true) { ", so the cascade abstains" } else { "" };
        printable(&format!("Confidence {confidence}{doubt} (asked {})\n", swarm.asked.join(", ")))
    } else if swarm.votes.is_empty() || swarm.verified.is_some() {
        format!("Strategy {strategy} ({drawn} drawn, {why})\n{missing}")
    } else {
        format!("Votes ({drawn} drawn, {why}):{}\n{missing}", rows(&swarm.votes))
    }
}
