//! `Learner`, which fits the weights for any set of sources on one set of training tasks.

use ghostswarm_protocol::{CascadeStep, Spread};
use nalgebra::DVector;

use crate::{
    data::{Example, Labelled, Reading, Reply, mean, rounded},
    logit::{self, Observation},
    signs::{self, Options},
};

pub(crate) const FOLDS: usize = 5;
/// Smaller differences than these, in a model that hardly varies, are not signs of anything.
const MIN_LENGTH_DEVIATION: f64 = 0.1;
const MIN_LOGPROB_DEVIATION: f64 = 0.005;
/// A free model counts as costing this share of the dearest, since every call takes time.
const MIN_RELATIVE_COST: f64 = 0.002;

/// How the leading answer to one task stands after some replies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing {
    pub confidence: f64,
    pub is_right: bool,
}

pub(crate) struct Learner<'a> {
    /// One step for each source.
    pub steps: Vec<CascadeStep>,
    pub is_one_model: bool,
    /// The tasks that are a fair sample. Only these decide orders and thresholds.
    pub ordinary: Vec<&'a Example>,
    /// All training tasks, each with how much it counts. They start with `ordinary`.
    pub training: Vec<(&'a Example, f64)>,
    is_in_dollars: bool,
    min_cost: f64,
}

impl<'a> Learner<'a> {
    pub fn new(data: &Labelled, ordinary: Vec<&'a Example>) -> Self {
        let is_one_model = data.is_one_model();
        let replies_of = |source: usize| -> Vec<&Reply> {
            let sources = if is_one_model { 0..data.sources.len() } else { source..source + 1 };
            ordinary.iter().flat_map(|example| &example.replies[sources.clone()]).collect()
        };
        let replies: Vec<_> = (0..data.sources.len()).map(replies_of).collect();
        let steps = data.sources.iter().zip(&replies).map(|(source, replies)| {
            let spread = |sign: fn(&Reading) -> Option<f64>, min_deviation| {
                spread(replies.iter().filter_map(|it| sign(&it.reading)).collect(), min_deviation)
            };
            let unknown = Spread { mean: 0.0, deviation: 1.0 };
            CascadeStep {
                node: source.node.clone(),
                model: source.model.clone(),
                accuracy: rounded(mean(replies.iter().map(|reply| f64::from(reply.is_right)))),
                length: spread(signs::log_length, MIN_LENGTH_DEVIATION).unwrap_or(unknown),
                logprob: spread(|reading| reading.logprob, MIN_LOGPROB_DEVIATION),
            }
        });
        let steps = steps.collect();
        let dearest = |cost: fn(&Reply) -> f64| {
            replies.iter().map(|all| mean(all.iter().map(|it| cost(it)))).fold(0.0, f64::max)
        };
        let is_in_dollars = data.is_priced() && dearest(|reply| reply.usd) > 0.0;
        let dearest = match is_in_dollars {
            true => dearest(|reply| reply.usd),
            false => dearest(|reply| reply.tokens).max(1.0),
        };
        let training = ordinary.iter().map(|example| (*example, 1.0)).collect();
        let min_cost = dearest * MIN_RELATIVE_COST;
        Self { steps, is_one_model, ordinary, training, is_in_dollars, min_cost }
    }

    /// Returns a reply's cost: in dollars where all prices are known, and otherwise in tokens.
    pub fn cost(&self, reply: &Reply) -> f64 {
        (if self.is_in_dollars { reply.usd } else { reply.tokens }).max(self.min_cost)
    }

    pub fn mean_cost(&self, source: usize) -> f64 {
        mean(self.ordinary.iter().map(|example| self.cost(&example.replies[source])))
    }

    /// Fits the weights on all training tasks.
    pub fn weights(&self, sources: &[usize]) -> DVector<f64> {
        self.fit(sources, &self.cases(sources), |_| true)
    }

    /// Applies weights to any task.
    pub fn standing(&self, sources: &[usize], weights: &DVector<f64>, task: &Example) -> Standing {
        self.case(sources, task).standing(weights)
    }

    /// Returns the standing of each ordinary task, by weights that were fitted on it too.
    pub fn in_sample(&self, sources: &[usize]) -> Vec<Standing> {
        let cases = self.cases(sources);
        let weights = self.fit(sources, &cases, |_| true);
        cases[..self.ordinary.len()].iter().map(|case| case.standing(&weights)).collect()
    }

    /// Returns the standing of each ordinary task, by weights that were fitted without it.
    pub fn cross_validated(&self, sources: &[usize]) -> Vec<Standing> {
        let (cases, ordinary) = (self.cases(sources), self.ordinary.len());
        let without =
            |fold| self.fit(sources, &cases, |task| task >= ordinary || task % FOLDS != fold);
        let weights: Vec<_> = (0..FOLDS).map(without).collect();
        (0..ordinary).map(|task| cases[task].standing(&weights[task % FOLDS])).collect()
    }

    fn fit(&self, sources: &[usize], cases: &[Case], uses: impl Fn(usize) -> bool) -> DVector<f64> {
        let observations = (0..cases.len()).filter(|task| uses(*task)).map(|task| Observation {
            features: &cases[task].options.features,
            chosen: cases[task].right_option(),
            importance: self.training[task].1,
        });
        let ridge = signs::ridge(sources.len(), self.is_one_model);
        logit::fit(&observations.collect::<Vec<_>>(), &ridge).map(rounded)
    }

    fn cases(&self, sources: &[usize]) -> Vec<Case> {
        self.training.iter().map(|(example, _)| self.case(sources, example)).collect()
    }

    fn case(&self, sources: &[usize], example: &Example) -> Case {
        let replies = sources.iter().map(|it| (&self.steps[*it], &example.replies[*it].reading));
        let is_right = sources.iter().map(|source| example.replies[*source].is_right).collect();
        Case { options: Options::of(replies, self.is_one_model), is_right }
    }
}

struct Case {
    options: Options,
    /// One entry for each reply.
    is_right: Vec<bool>,
}

impl Case {
    fn right_option(&self) -> usize {
        let authors = &self.options.authors;
        authors.iter().position(|author| self.is_right[*author]).unwrap_or(authors.len())
    }

    fn standing(&self, weights: &DVector<f64>) -> Standing {
        self.options.leader(weights).map_or_else(Standing::default, |leader| Standing {
            confidence: leader.confidence,
            is_right: self.is_right[leader.reply],
        })
    }
}

fn spread(values: Vec<f64>, min_deviation: f64) -> Option<Spread> {
    let centre = mean(values.iter().copied());
    let deviation = mean(values.iter().map(|value| (value - centre).powi(2))).sqrt();
    (!values.is_empty())
        .then(|| Spread { mean: rounded(centre), deviation: rounded(deviation.max(min_deviation)) })
}
