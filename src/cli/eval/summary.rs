//! The results of an evaluation. Serialised, they are what `--json` prints.

use std::{collections::BTreeMap, path::Path};

use ghostswarm_protocol::{RunId, Usage, Usd};
use serde::Serialize;

use super::{
    journal::{JobEnd, Journal, Outcome},
    metrics::Metrics,
    plan::{Plan, Trial},
    recommendation::Recommendation,
    score,
    stats::{self, PairedComparison},
    tasks::Task,
};

#[derive(Serialize)]
pub struct Summary<'a> {
    pub file: String,
    /// The model that each node serves.
    pub models: BTreeMap<String, String>,
    pub tasks: usize,
    /// The tasks that every arm has answered. The figures cover only these.
    pub compared: usize,
    /// Why some jobs are still to do.
    pub stopped: Option<String>,
    /// The usage of every job, scored or not, in this run and earlier ones.
    pub spent: Usage,
    /// The metrics of each arm. The single-answer baseline comes first.
    pub strategies: Vec<Metrics>,
    pub recommendation: Recommendation,
    pub report: Option<String>,
    pub results: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    pub line: usize,
    pub task: &'a str,
    pub expected: &'a [String],
    /// The answers, in the order of the arms.
    pub answers: Vec<Cell<'a>>,
}

#[derive(Serialize)]
pub struct Cell<'a> {
    strategy: &'a str,
    pub answer: Option<String>,
    /// Whether the answer is right, or `None` until it is scored.
    pub right: Option<bool>,
    pub error: Option<String>,
    run_id: Option<RunId>,
    tokens: u64,
    usd: Usd,
    seconds: f64,
}

impl<'a> Summary<'a> {
    pub fn of(file: &Path, plan: &'a Plan, journal: &Journal, stopped: Option<String>) -> Self {
        let mut spent = Usage::default();
        journal.spending().for_each(|usage| spent += usage);

        let row = |(task, trials): (&'a Task, &[Trial])| {
            let cell = |trial: &Trial| {
                let end = journal.record(&trial.key).and_then(|record| record.last.as_ref());
                Cell::of(&plan.arms[trial.arm].name, task, end)
            };
            let answers = trials.iter().map(cell).collect();
            Row { line: task.line, task: &task.text, expected: &task.expected, answers }
        };
        let results: Vec<_> =
            plan.tasks.iter().zip(plan.trials.chunks(plan.arms.len())).map(row).collect();
        let compared: Vec<_> = results
            .iter()
            .filter(|row| row.answers.iter().all(|cell| cell.right.is_some()))
            .collect();

        let mut strategies: Vec<Metrics> = Vec::new();
        for (index, arm) in plan.arms.iter().enumerate().filter(|_| !compared.is_empty()) {
            let cells: Vec<_> = compared.iter().map(|row| &row.answers[index]).collect();
            strategies.push(Metrics::of(&arm.name, &cells, strategies.first()));
        }
        Self {
            file: file.display().to_string(),
            models: journal.models.clone(),
            tasks: results.len(),
            compared: compared.len(),
            stopped,
            spent,
            recommendation: Recommendation::of(&strategies),
            strategies,
            report: None,
            results,
        }
    }
}

impl<'a> Cell<'a> {
    fn of(strategy: &'a str, task: &Task, end: Option<&JobEnd>) -> Self {
        let (answer, right, error) = match end.map(|end| end.outcome.clone()) {
            Some(Outcome::Answer(answer)) => {
                let right = answer
                    .as_ref()
                    .is_some_and(|given| score::is_right(&task.text, given, &task.expected));
                (answer, Some(right), None)
            }
            Some(Outcome::Failed(why)) => (None, None, Some(why)),
            _ => (None, None, None),
        };
        let Usage { total_tokens: tokens, usd, .. } = end.map(|end| end.usage).unwrap_or_default();
        let (run_id, seconds) = end.map(|end| (end.run.clone(), end.seconds)).unwrap_or_default();
        Self { strategy, answer, right, error, run_id, tokens, usd, seconds }
    }
}

impl Metrics {
    fn of(name: &str, cells: &[&Cell<'_>], single: Option<&Self>) -> Self {
        let marks: Vec<_> = cells.iter().map(|cell| cell.right == Some(true)).collect();
        let right = marks.iter().filter(|right| **right).count();
        Self {
            name: name.into(),
            right,
            accuracy: right as f64 / marks.len() as f64,
            interval: stats::interval(right, marks.len()),
            tokens: cells.iter().map(|cell| cell.tokens).sum(),
            usd: Usd(cells.iter().map(|cell| cell.usd.0).sum()),
            seconds: cells.iter().map(|cell| cell.seconds).sum(),
            against_single: single.map(|single| PairedComparison::of(&marks, &single.marks)),
            marks,
        }
    }
}
