//! The results of an evaluation, computed from the jobs of its rows.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    ErrorCode, Eval, EvalArm, EvalTask, JudgeMethod, Output, RunId, RunView, Trial, Usage, Usd,
    excerpt,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    judge,
    metrics::{JudgedMetrics, Metrics, Preference},
    recommendation::Recommendation,
    score,
    stats::{self, PairedComparison},
};

const MAX_ANSWER_CHARS: usize = 20_000;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = EvalReport)]
pub struct Report {
    /// The model that each node serves.
    pub models: BTreeMap<String, String>,
    pub tasks: usize,
    /// The tasks that are scored under every strategy. The figures cover only these.
    pub compared: usize,
    /// The usage of every job, scored or not, in this evaluation and earlier ones of its name.
    pub spent: Usage,
    /// Without a judge, the figures of each strategy. The single answer comes first.
    pub strategies: Vec<Metrics>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge: Option<JudgeReport>,
    pub recommendation: Recommendation,
    pub results: Vec<Row>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JudgeReport {
    pub method: JudgeMethod,
    /// The figures of each strategy. The single answer comes first.
    pub strategies: Vec<JudgedMetrics>,
    /// What the verdicts cost.
    pub usage: Usage,
    /// The judge's replies that hold no verdict. Their tasks are not compared.
    pub unreadable: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = EvalRow)]
pub struct Row {
    pub line: usize,
    pub task: String,
    pub expected: Vec<String>,
    /// The answers, in the order of the strategies.
    pub answers: Vec<Cell>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = EvalAnswer)]
pub struct Cell {
    pub strategy: String,
    /// The short answer or, with a judge, the whole reply.
    pub answer: Option<String>,
    /// Whether the answer is right. It is null until it is scored, and with a judge.
    pub right: Option<bool>,
    /// How the judge finds the reply beside the single answer, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Preference>,
    /// The judge's score by the rubric.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// Why the job, or the judge's job, failed.
    pub error: Option<String>,
    /// Whether the job had its result before this request for the evaluation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    pub run_id: Option<RunId>,
    pub tokens: u64,
    pub usd: Usd,
    pub seconds: f64,
}

impl Report {
    /// `job_of` gives the job of a row if it has ended. `usage` is that of the evaluation's own run,
    /// and `asked_at` is when it was last asked for.
    pub fn of<E>(
        eval: &Eval,
        usage: Usage,
        asked_at: DateTime<Utc>,
        mut job_of: impl FnMut(u32) -> Result<Option<RunView>, E>,
    ) -> Result<Self, E> {
        let (trials, mut results) = (eval.trials(), Vec::new());
        let mut judge = eval.judge.as_ref().map(|judge| JudgeReport {
            method: judge.method,
            strategies: Vec::new(),
            usage: Usage::default(),
            unreadable: 0,
        });
        for (index, task) in eval.tasks.iter().enumerate() {
            let rows = (1..=trials.len()).map(|row| (index * trials.len() + row) as u32);
            let jobs = rows.map(&mut job_of).collect::<Result<Vec<_>, E>>()?;
            let cell = |(arm, job): (&EvalArm, &Option<RunView>)| Cell {
                strategy: arm.name.clone(),
                ..job.as_ref().map(|job| Cell::of(task, job, asked_at)).unwrap_or_default()
            };
            let mut answers: Vec<_> = eval.arms.iter().zip(&jobs).map(cell).collect();
            if let Some(judge) = &mut judge {
                judge.add_verdicts(&trials, &jobs, &mut answers);
            }
            let EvalTask { line, text, expected } = task.clone();
            results.push(Row { line, task: text, expected, answers });
        }

        let compared: Vec<_> = results.iter().filter(|row| row.is_compared()).collect();
        let mut strategies: Vec<Metrics> = Vec::new();
        for (index, arm) in eval.arms.iter().enumerate().filter(|_| !compared.is_empty()) {
            let cells: Vec<_> = compared.iter().map(|row| &row.answers[index]).collect();
            match &mut judge {
                Some(judge) => judge.strategies.push(judged_metrics(&arm.name, &cells)),
                None => strategies.push(metrics(&arm.name, &cells, strategies.first())),
            }
        }
        let mut spent = eval.spent_before;
        spent += usage;
        Ok(Self {
            models: eval.models.clone(),
            tasks: results.len(),
            compared: compared.len(),
            spent,
            recommendation: match &judge {
                Some(judge) => Recommendation::of_judged(&judge.strategies),
                None => Recommendation::of(&strategies),
            },
            strategies,
            judge,
            results,
        })
    }
}

impl Row {
    pub fn is_compared(&self) -> bool {
        self.answers.iter().all(|cell| cell.right.is_some() || cell.verdict.is_some())
    }
}

/// Returns the text of a job that has had its chance, which is empty if it gave none.
pub fn reply_of(job: &RunView) -> Option<&str> {
    match (&job.output, &job.error) {
        (_, Some(error)) => error.code.is_models_failure().then_some(""),
        (Some(Output::Swarm(swarm)), _) => Some(&swarm.text),
        _ => None,
    }
}

/// Returns why a job failed, unless that is the model's fault or the job was cancelled.
fn failure_of(job: &RunView) -> Option<String> {
    let error = job.error.as_ref()?;
    (!error.code.is_models_failure() && error.code != ErrorCode::Cancelled)
        .then(|| error.to_string())
}

impl Cell {
    fn of(task: &EvalTask, job: &RunView, asked_at: DateTime<Utc>) -> Self {
        let (is_judged, reply) = (task.expected.is_empty(), reply_of(job));
        let answer = match &job.output {
            Some(Output::Swarm(swarm)) if !is_judged => score::short(&swarm.answer),
            _ => reply.filter(|reply| !reply.is_empty()).map(Into::into),
        };
        let is_right = |given: &String| score::is_right(&task.text, given, &task.expected);
        let ended = job.ended_at.unwrap_or(job.created_at);
        Self {
            right: (reply.is_some() && !is_judged).then(|| answer.as_ref().is_some_and(is_right)),
            answer: answer.map(|answer| excerpt(&answer, MAX_ANSWER_CHARS)),
            error: failure_of(job),
            kept: reply.is_some() && ended < asked_at,
            run_id: Some(job.id.clone()),
            tokens: job.usage.total_tokens,
            usd: job.usage.usd,
            seconds: (ended - job.created_at).as_seconds_f64(),
            ..Self::default()
        }
    }
}

impl JudgeReport {
    /// Fills in the verdicts on one task's replies.
    fn add_verdicts(&mut self, trials: &[Trial], jobs: &[Option<RunView>], cells: &mut [Cell]) {
        // For each arm, how it fared against the single answer in each order.
        let mut orders = vec![Vec::new(); cells.len()];
        for (trial, job) in trials.iter().zip(jobs).skip(cells.len()) {
            let (Some(job), Some(arm)) = (job, trial.inputs().into_iter().max()) else { continue };
            self.usage += job.usage;
            let Some(verdict) = reply_of(job) else {
                cells[arm].error = failure_of(job).map(|why| format!("the judge: {why}"));
                continue;
            };
            let is_read = match (*trial, judge::preference(verdict)) {
                (Trial::Compare(first, _), Some(order)) => {
                    orders[arm].push(if first == arm { order } else { order.reverse() });
                    true
                }
                (Trial::Score(_), _) => {
                    cells[arm].score = judge::score(verdict);
                    cells[arm].score.is_some()
                }
                _ => false,
            };
            self.unreadable += usize::from(!is_read);
        }
        let reply = |arm: usize| jobs[arm].as_ref().and_then(reply_of);
        let single_score = cells[0].score;
        for (arm, cell) in cells.iter_mut().enumerate() {
            let verdict = match (&orders[arm][..], cell.score.zip(single_score)) {
                (_, Some((own, single))) => Some(own.total_cmp(&single).into()),
                // A preference that changes with the order is one for a position, not for a reply.
                ([one, other], _) if one == other => Some((*one).into()),
                ([_, _], _) => Some(Preference::Tie),
                _ => (arm == 0 && self.method == JudgeMethod::Pairs).then_some(Preference::Tie),
            };
            let is_same = reply(arm) == reply(0);
            cell.verdict = verdict
                .filter(|_| reply(arm).is_some())
                .map(|verdict| if is_same { Preference::Tie } else { verdict });
        }
    }
}

/// Returns the tokens, the dollars and the seconds of these jobs together.
fn cost(cells: &[&Cell]) -> (u64, Usd, f64) {
    (
        cells.iter().map(|cell| cell.tokens).sum(),
        Usd(cells.iter().map(|cell| cell.usd.0).sum()),
        cells.iter().map(|cell| cell.seconds).sum(),
    )
}

fn metrics(name: &str, cells: &[&Cell], single: Option<&Metrics>) -> Metrics {
    let marks: Vec<_> = cells.iter().map(|cell| cell.right == Some(true)).collect();
    let right = marks.iter().filter(|right| **right).count();
    let (tokens, usd, seconds) = cost(cells);
    Metrics {
        name: name.into(),
        right,
        accuracy: right as f64 / marks.len() as f64,
        interval: stats::interval(right, marks.len()),
        tokens,
        usd,
        seconds,
        against_single: single.map(|single| PairedComparison::of(&marks, &single.marks)),
        marks,
    }
}

fn judged_metrics(name: &str, cells: &[&Cell]) -> JudgedMetrics {
    let verdicts: Vec<_> = cells.iter().filter_map(|cell| cell.verdict).collect();
    let total: Option<f64> = cells.iter().map(|cell| cell.score).sum();
    let (tokens, usd, seconds) = cost(cells);
    JudgedMetrics {
        name: name.into(),
        score: total.map(|total| total / cells.len() as f64),
        tokens,
        usd,
        seconds,
        ..JudgedMetrics::of(&verdicts)
    }
}
