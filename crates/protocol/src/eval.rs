//! Evaluations. An evaluation is a batch whose rows answer each task in several ways, and may then
//! judge the replies.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ErrorCode, Job, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Eval {
    pub tasks: Arc<Vec<EvalTask>>,
    /// The ways of answering. The first is the single answer that the others are compared with.
    pub arms: Vec<EvalArm>,
    pub judge: Option<EvalJudge>,
    pub concurrency: u32,
    /// The model that each node served when the evaluation began.
    pub models: BTreeMap<String, String>,
    /// Answers are shared only among evaluations with the same tag.
    pub tag: Option<String>,
    /// What the earlier evaluations of the same name have spent.
    pub spent_before: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvalTask {
    pub line: usize,
    pub text: String,
    /// Any of these is right. The list is empty if a judge decides.
    pub expected: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvalArm {
    pub name: String,
    /// The template for the arm's jobs. The task replaces its last message.
    pub job: Job,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvalJudge {
    pub method: JudgeMethod,
    pub rubric: Option<String>,
    /// The instructions under which the replies were written.
    pub system: Option<String>,
    /// The template for the judge's jobs.
    pub job: Job,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JudgeMethod {
    /// Each strategy's reply is compared with the single answer, in both orders.
    Pairs,
    /// Each reply is scored by itself.
    Rubric,
}

/// What one row does for its task. The numbers are indexes of arms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trial {
    Answer(usize),
    Score(usize),
    /// Compares two replies, which are shown in this order.
    Compare(usize, usize),
}

impl Trial {
    /// Returns the arms whose replies the trial needs.
    pub fn inputs(self) -> Vec<usize> {
        match self {
            Self::Answer(_) => Vec::new(),
            Self::Score(arm) => vec![arm],
            Self::Compare(first, second) => vec![first, second],
        }
    }
}

impl Eval {
    pub const MAX_CONCURRENCY: u32 = 64;
    /// The name of the first arm.
    pub const SINGLE: &str = "single";

    /// Returns the idempotency key that the newest evaluation of a name has. A command's temporary
    /// server finds the evaluation by it.
    pub fn key_of_name(name: &str) -> String {
        format!("evaluation:{name}")
    }

    /// Returns the trials of each task, answers first. Rows are ordered by task, so that an
    /// evaluation which stops early has whole tasks to compare.
    pub fn trials(&self) -> Vec<Trial> {
        let arms = 0..self.arms.len();
        let mut trials: Vec<_> = arms.clone().map(Trial::Answer).collect();
        match self.judge.as_ref().map(|judge| judge.method) {
            None => {}
            Some(JudgeMethod::Rubric) => trials.extend(arms.map(Trial::Score)),
            Some(JudgeMethod::Pairs) => trials.extend(
                arms.skip(1).flat_map(|arm| [Trial::Compare(0, arm), Trial::Compare(arm, 0)]),
            ),
        }
        trials
    }

    /// Returns the index of a row's task, and its trial. Rows are counted from 1.
    pub fn row(&self, row_index: u32) -> (usize, Trial) {
        let (trials, index) = (self.trials(), row_index as usize - 1);
        (index / trials.len(), trials[index % trials.len()])
    }

    /// Returns the rows whose replies this row judges.
    pub fn inputs_of(&self, row_index: u32) -> Vec<u32> {
        let (task, trial) = self.row(row_index);
        let first = task * self.trials().len() + 1;
        trial.inputs().into_iter().map(|arm| (first + arm) as u32).collect()
    }
}

impl ErrorCode {
    /// Whether a job that ends with this error has had its chance, so that it is scored as wrong
    /// and not tried again.
    pub fn is_models_failure(self) -> bool {
        matches!(self, Self::NoAnswer | Self::MaxSteps | Self::Stuck)
    }
}
