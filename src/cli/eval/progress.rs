//! Prints a line for each job of an evaluation that has ended.

use std::collections::HashSet;

use ghostswarm_agents::eval::{Cell, Report, Row};
use ghostswarm_protocol::{RunId, excerpt};

use crate::cli::terminal::printable;

pub struct Progress {
    shown: HashSet<RunId>,
    answered: usize,
    total: usize,
}

impl Progress {
    /// Prints the plan.
    pub fn begin(report: &Report) -> Self {
        let cells = || report.results.iter().flat_map(|row| &row.answers);
        let shown: HashSet<_> =
            cells().filter(|cell| cell.kept).filter_map(|cell| cell.run_id.clone()).collect();
        let (tasks, total) = (report.tasks, cells().count());
        let arms: Vec<_> = cells().take(total / tasks.max(1)).map(|it| &*it.strategy).collect();
        let judged = if report.judge.is_some() { ", and those of the judge" } else { "" };
        eprintln!("Tasks: {tasks}. Each runs as: {}. Jobs: {total}{judged}.", arms.join(", "));
        if !shown.is_empty() {
            eprintln!("Kept from an earlier run: {}. --fresh starts over.", shown.len());
        }
        Self { answered: shown.len(), shown, total }
    }

    pub fn show(&mut self, report: &Report) {
        for row in &report.results {
            for cell in &row.answers {
                if cell.run_id.clone().is_some_and(|id| self.shown.insert(id)) {
                    self.answered += usize::from(cell.error.is_none());
                    let (answered, total) = (self.answered, self.total);
                    let outcome = format!("{}: {}", cell.strategy, outcome(row, cell));
                    eprintln!("[{answered}/{total}] line {}, {}", row.line, printable(&outcome));
                }
            }
        }
    }
}

fn outcome(row: &Row, cell: &Cell) -> String {
    match (&cell.error, &cell.answer, row.expected.first()) {
        (Some(why), ..) => format!("failed: {why}"),
        (_, None, _) => "no answer".into(),
        (.., None) => "written".into(),
        _ if cell.right == Some(true) => "right".into(),
        (_, Some(answer), Some(expected)) => {
            format!("wrong: {}, not {}", short_line(answer), short_line(expected))
        }
    }
}

fn short_line(answer: &str) -> String {
    excerpt(&answer.split_whitespace().collect::<Vec<_>>().join(" "), 40)
}
