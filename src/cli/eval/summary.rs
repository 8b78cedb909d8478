//! The results of an evaluation. Serialised, they are what `--json` prints.

use std::path::Path;

use ghostswarm_agents::eval::Report;
use ghostswarm_protocol::{ErrorCode, RunId, RunView};
use serde::Serialize;

const RESUME_HINT: &str = "The same command goes on from here";

#[derive(Serialize)]
pub struct Summary {
    pub file: String,
    run_id: RunId,
    /// Why some jobs are still to do.
    pub stopped: Option<String>,
    /// The path of the HTML report.
    pub report: Option<String>,
    #[serde(flatten)]
    pub figures: Report,
}

impl Summary {
    pub fn of(file: &Path, (run, mut figures): (RunView, Report)) -> Self {
        // An answer is printed the same way whichever run of the command paid for it.
        figures.results.iter_mut().flat_map(|row| &mut row.answers).for_each(|it| it.kept = false);
        let stopped = why_stopped(&run, &figures).filter(|_| figures.compared < figures.tasks);
        Self { file: file.display().to_string(), run_id: run.id, stopped, report: None, figures }
    }
}

fn why_stopped(run: &RunView, figures: &Report) -> Option<String> {
    let cells =
        || figures.results.iter().flat_map(|row| row.answers.iter().map(move |it| (row, it)));
    match (&run.error, run.ended_at) {
        (Some(error), _) if error.code == ErrorCode::BudgetExceeded => Some(format!(
            "the budget is spent ({error}). With a larger one, the same command goes on from here"
        )),
        (Some(error), _) => Some(format!("{}. {RESUME_HINT}", error.message.trim_end_matches('.'))),
        (None, None) => Some(format!("cancelled. {RESUME_HINT}")),
        (None, Some(_)) => {
            let failed: Vec<_> =
                cells().filter_map(|(row, cell)| Some((row, cell, cell.error.as_ref()?))).collect();
            match failed.last() {
                Some((row, cell, why)) => Some(format!(
                    "{} of {} jobs failed, the last at line {}, {}: {why}. The same command tries them again",
                    failed.len(),
                    cells().count(),
                    row.line,
                    cell.strategy
                )),
                None if figures.judge.as_ref().is_none_or(|judge| judge.unreadable == 0) => {
                    Some(format!("some jobs were cancelled. {RESUME_HINT}"))
                }
                None => (figures.compared == 0).then(|| {
                    "the judge gave no verdict that could be read; name another with --judge-node".into()
                }),
            }
        }
    }
}
