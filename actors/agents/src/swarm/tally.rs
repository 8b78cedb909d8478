//! `Tally`, which counts votes by answer.

use std::collections::BTreeMap;

use ghostswarm_protocol::{Event, RunId, VoteCount, structured::fields::field};
use serde_json::Value;

use super::{
    answer::{Answer, Form},
    worker_result::WorkerResult,
};

/// How much of the tally a progress event shows. The result has all of it.
const SHOWN_ANSWERS: usize = 5;
const SHOWN_CHARS: usize = 60;

/// One way of writing an answer, with the first reply that used it.
pub(super) struct Spelling {
    pub text: String,
    pub reply: String,
    pub worker: RunId,
    count: u32,
    /// Whether a judge chose this reply as the best.
    chosen: bool,
}

struct Group {
    key: String,
    form: Form,
    spellings: Vec<Spelling>,
    count: u32,
    /// The weights of those votes in the group that have a weight.
    weights: Vec<f64>,
}

impl Group {
    fn best_spelling(&self) -> Option<&Spelling> {
        self.spellings.iter().rev().max_by_key(|spelling| (spelling.chosen, spelling.count))
    }

    fn weight(&self, average: f64) -> f64 {
        let unweighted = f64::from(self.count) - self.weights.len() as f64;
        self.weights.iter().sum::<f64>() + unweighted * average
    }

    fn holds(&self, worker: &RunId) -> bool {
        self.spellings.iter().any(|spelling| spelling.worker == *worker)
    }
}

/// The votes so far, in groups of equal answers, most votes first. A tie goes to a judge's choice,
/// then to the greater weight, then to the answer that reached its count first.
#[derive(Default)]
pub(super) struct Tally {
    groups: Vec<Group>,
    pub votes: u32,
    /// Each structured reply that voted, and its worker.
    objects: Vec<(RunId, Value)>,
}

impl Tally {
    /// Adds a vote. A vote without a weight counts with the average weight of the others.
    pub fn add(&mut self, answer: Answer, result: &WorkerResult, weight: Option<f64>) {
        let (form, Answer { spelling: text, key, json }) = (answer.form(), answer);
        self.objects.extend(json.map(|json| (result.worker.clone(), json)));
        let index = self.groups.iter().position(|group| group.key == key).unwrap_or_else(|| {
            self.groups.push(Group {
                key,
                form,
                spellings: Vec::new(),
                count: 0,
                weights: Vec::new(),
            });
            self.groups.len() - 1
        });
        let group = &mut self.groups[index];
        match group.spellings.iter_mut().find(|spelling| spelling.text == text) {
            Some(spelling) => spelling.count += 1,
            None => {
                let (reply, worker) = (result.text.clone(), result.worker.clone());
                group.spellings.push(Spelling { text, reply, worker, count: 1, chosen: false });
            }
        }
        group.count += 1;
        group.weights.extend(weight);
        self.votes += 1;
        self.sort();
    }

    /// Joins the groups of two workers' answers, unless both answers are exact and so known to
    /// differ.
    pub fn join(&mut self, one: &RunId, other: &RunId) {
        let rank = |worker| self.groups.iter().position(|group| group.holds(worker));
        let (Some(a), Some(b)) = (rank(one), rank(other)) else { return };
        if a == b || [a, b].iter().all(|rank| self.groups[*rank].form == Form::Exact) {
            return;
        }
        let Group { form, spellings, count, weights, .. } = self.groups.remove(a.max(b));
        let group = &mut self.groups[a.min(b)];
        group.spellings.extend(spellings);
        group.count += count;
        group.weights.extend(weights);
        if form == Form::Exact {
            group.form = form;
        }
        self.sort();
    }

    pub fn choose(&mut self, worker: &RunId) {
        for spelling in self.groups.iter_mut().flat_map(|group| &mut group.spellings) {
            spelling.chosen = spelling.worker == *worker;
        }
        self.sort();
    }

    fn average_weight(&self) -> f64 {
        let weights = self.groups.iter().flat_map(|group| &group.weights);
        match weights.clone().count() {
            0 => 1.0,
            count => weights.sum::<f64>() / count as f64,
        }
    }

    fn sort(&mut self) {
        let average = self.average_weight();
        let rank = |group: &Group| (group.count, group.spellings.iter().any(|each| each.chosen));
        self.groups.sort_by(|a, b| {
            rank(b).cmp(&rank(a)).then(b.weight(average).total_cmp(&a.weight(average)))
        });
    }

    /// Returns the votes of the answer at this rank. The leader has rank 0.
    pub fn count(&self, rank: usize) -> u32 {
        self.groups.get(rank).map_or(0, |group| group.count)
    }

    pub fn lead(&self) -> u32 {
        self.count(0) - self.count(1)
    }

    /// Returns the leader's lead over the other answer with the most weight, in votes of average
    /// weight. It may be negative.
    pub fn weighted_lead(&self) -> f64 {
        let Some((leader, others)) = self.groups.split_first() else { return 0.0 };
        let average = self.average_weight();
        let rival = others.iter().map(|group| group.weight(average)).fold(0.0, f64::max);
        (leader.weight(average) - rival) / average
    }

    /// Whether more than half of the votes are for answers of this form.
    pub fn is_mostly(&self, form: Form) -> bool {
        let of_form = self.groups.iter().filter(|group| group.form == form);
        of_form.map(|group| group.count).sum::<u32>() * 2 > self.votes
    }

    /// Returns each answer with a reply that gives it. The leader is first.
    pub fn answers(&self) -> impl Iterator<Item = &Spelling> {
        self.groups.iter().filter_map(Group::best_spelling)
    }

    /// Returns, for each field of this worker's structured reply and each field in `vote_on`, the
    /// share of the votes that have the same value in it.
    pub fn field_agreement(
        &self,
        worker: &RunId,
        vote_on: &[String],
    ) -> Option<BTreeMap<String, f64>> {
        let (_, chosen) = self.objects.iter().find(|(author, _)| author == worker)?;
        let share = |name: &String| {
            let agrees = |(_, other): &&(RunId, Value)| field(other, name) == field(chosen, name);
            (
                name.clone(),
                self.objects.iter().filter(agrees).count() as f64 / f64::from(self.votes),
            )
        };
        let own = chosen.as_object().into_iter().flat_map(|fields| fields.keys());
        Some(own.chain(vote_on).map(share).collect())
    }

    /// Returns the counts of the first `answers` answers, each cut to `chars` characters.
    pub fn counts(&self, answers: usize, chars: usize) -> Vec<VoteCount> {
        let count = |(spelling, group): (&Spelling, &Group)| VoteCount {
            answer: ghostswarm_protocol::excerpt(&spelling.text, chars),
            count: group.count,
        };
        self.answers().zip(&self.groups).take(answers).map(count).collect()
    }

    /// Returns the event that reports the reply numbered `sample`. Call it after the reply is
    /// counted.
    pub fn event(&self, worker: RunId, sample: u32, answer: Option<&Answer>) -> Event {
        Event::Vote {
            worker,
            sample,
            answer: answer
                .map(|answer| ghostswarm_protocol::excerpt(&answer.spelling, SHOWN_CHARS)),
            votes: self.counts(SHOWN_ANSWERS, SHOWN_CHARS),
        }
    }
}
