//! `Tally`, which counts votes by answer.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use ghostswarm_protocol::{Event, RunId, VoteCount, structured::fields::field};
use serde_json::Value;

use super::{
    answer::{Answer, Form, Likeness},
    worker_result::WorkerResult,
};

/// How much of the tally a progress event shows. The result has all of it.
const SHOWN_ANSWERS: usize = 5;
const SHOWN_CHARS: usize = 60;
/// Two groups are compared by at most this many spellings of each.
const COMPARED_SPELLINGS: usize = 8;

/// One way of writing an answer, with the first reply that used it.
pub(super) struct Spelling {
    pub text: String,
    pub reply: String,
    pub worker: RunId,
    pub answer: Answer,
    form: Form,
    count: u32,
    /// The weights of those of its votes that have a weight.
    weights: Vec<f64>,
    /// How many votes the tally had when this spelling got its latest.
    last_vote: u32,
    /// Whether a judge chose this reply as the best.
    chosen: bool,
}

/// The spellings that count as one answer.
struct Group {
    /// Indexes of the tally's spellings. The one that stands for the group is first.
    members: Vec<usize>,
    count: u32,
    /// The weight of the group's votes, where a vote of average weight has 1.
    weight: f64,
}

/// The votes so far, in groups of equal answers, most votes first. A tie goes to a judge's choice,
/// then to the greater weight, then to the answer that reached its count first.
#[derive(Default)]
pub(super) struct Tally {
    spellings: Vec<Spelling>,
    /// Pairs of spellings that a judge has found to be the same.
    joins: Vec<(usize, usize)>,
    groups: Vec<Group>,
    pub votes: u32,
    /// Each structured reply that voted, and its worker.
    objects: Vec<(RunId, Value)>,
}

impl Tally {
    /// Adds a vote. A vote without a weight counts with the average weight of the others.
    pub fn add(&mut self, mut answer: Answer, result: &WorkerResult, weight: Option<f64>) {
        self.objects.extend(answer.json.take().map(|json| (result.worker.clone(), json)));
        let is_same = |known: &Spelling| known.answer == answer;
        let index = self.spellings.iter().position(is_same).unwrap_or_else(|| {
            self.spellings.push(Spelling {
                text: answer.spelling.clone(),
                reply: result.text.clone(),
                worker: result.worker.clone(),
                form: answer.form(),
                answer,
                count: 0,
                weights: Vec::new(),
                last_vote: 0,
                chosen: false,
            });
            self.spellings.len() - 1
        });
        self.votes += 1;
        let spelling = &mut self.spellings[index];
        (spelling.count, spelling.last_vote) = (spelling.count + 1, self.votes);
        spelling.weights.extend(weight);
        self.regroup();
    }

    /// Joins the groups of two workers' answers, unless the rules know that they differ.
    pub fn join(&mut self, one: &RunId, other: &RunId) {
        let rank = |worker: &RunId| {
            (0..self.groups.len()).find(|rank| self.members(*rank).any(|it| it.worker == *worker))
        };
        let (Some(a), Some(b)) = (rank(one), rank(other)) else { return };
        // The rules say nothing of prose, in which any word may be incidental.
        let is_prose = |rank| self.members(rank).any(|spelling| spelling.form == Form::Prose);
        if a != b && (is_prose(a) || is_prose(b) || self.are_close(a, b)) {
            self.joins.push((self.groups[a].members[0], self.groups[b].members[0]));
            self.regroup();
        }
    }

    pub fn choose(&mut self, worker: &RunId) {
        for spelling in &mut self.spellings {
            spelling.chosen = spelling.worker == *worker;
        }
        self.regroup();
    }

    /// Whether the rules allow that the answers at these two ranks are the same.
    pub fn are_close(&self, a: usize, b: usize) -> bool {
        let answers = |rank| self.members(rank).take(COMPARED_SPELLINGS).map(|it| &it.answer);
        answers(a).all(|a| answers(b).all(|b| a.likeness(b) != Likeness::Different))
    }

    fn members(&self, rank: usize) -> impl Iterator<Item = &Spelling> {
        self.groups[rank].members.iter().map(|index| &self.spellings[*index])
    }

    /// Forms the groups anew, since one more answer can also split a group: `7` leaves `7 km` when
    /// `7 m` arrives.
    fn regroup(&mut self) {
        let mut numbers = Answer::groups(self.spellings.iter().map(|spelling| &spelling.answer));
        for (a, b) in &self.joins {
            let (kept, merged) = (numbers[*a], numbers[*b]);
            numbers.iter_mut().filter(|number| **number == merged).for_each(|it| *it = kept);
        }
        let mut members = BTreeMap::<usize, Vec<usize>>::new();
        for (index, number) in numbers.into_iter().enumerate() {
            members.entry(number).or_default().push(index);
        }
        let average = self.average_weight();
        let mut groups: Vec<_> = members.into_values().map(|it| self.group(it, average)).collect();
        let rank = |group: &Group| (group.count, self.spellings[group.members[0]].chosen);
        let last_vote =
            |group: &Group| group.members.iter().map(|it| self.spellings[*it].last_vote).max();
        groups.sort_by(|a, b| {
            let by_weight = b.weight.total_cmp(&a.weight);
            rank(b).cmp(&rank(a)).then(by_weight).then_with(|| last_vote(a).cmp(&last_vote(b)))
        });
        self.groups = groups;
    }

    /// Builds a group. The spelling that stands for it is a judge's choice, or an option's bare
    /// letter, or else the commonest of those with the commonest key.
    fn group(&self, mut members: Vec<usize>, average_weight: f64) -> Group {
        let (mut count, mut weight, mut by_key) = (0, 0.0, HashMap::<&str, u32>::new());
        for spelling in members.iter().map(|index| &self.spellings[*index]) {
            let weighted: f64 = spelling.weights.iter().map(|each| each / average_weight).sum();
            weight += weighted + f64::from(spelling.count) - spelling.weights.len() as f64;
            count += spelling.count;
            *by_key.entry(&spelling.answer.key).or_default() += spelling.count;
        }
        members.sort_by_key(|index| {
            let Spelling { answer, chosen, count, .. } = &self.spellings[*index];
            let is_bare_letter = answer.is_letter() && answer.is_plain();
            Reverse((*chosen, is_bare_letter, by_key[&*answer.key], *count, answer.is_plain()))
        });
        Group { members, count, weight }
    }

    fn weights(&self) -> impl Iterator<Item = f64> {
        self.spellings.iter().flat_map(|spelling| &spelling.weights).copied()
    }

    fn average_weight(&self) -> f64 {
        match self.weights().count() {
            0 => 1.0,
            count => self.weights().sum::<f64>() / count as f64,
        }
    }

    /// Returns the weight of the heaviest vote, in votes of average weight.
    pub fn heaviest_vote(&self) -> f64 {
        (self.weights().fold(0.0, f64::max) / self.average_weight()).max(1.0)
    }

    /// Returns the weight of the leader, and that of the other answer with the most weight, in
    /// votes of average weight.
    pub fn leading_weights(&self) -> (f64, f64) {
        let mut weights = self.groups.iter().map(|group| group.weight);
        (weights.next().unwrap_or_default(), weights.fold(0.0, f64::max))
    }

    /// Returns the votes of the answer at this rank. The leader has rank 0.
    pub fn count(&self, rank: usize) -> u32 {
        self.groups.get(rank).map_or(0, |group| group.count)
    }

    pub fn lead(&self) -> u32 {
        self.count(0) - self.count(1)
    }

    /// Returns the leader's share of the votes. Agreement that nobody can tell is none.
    pub fn agreement(&self) -> f64 {
        match self.answers().next() {
            Some(leader) if !leader.answer.abstains() => {
                f64::from(self.count(0)) / f64::from(self.votes)
            }
            _ => 0.0,
        }
    }

    /// Whether more than half of the votes are for answers of this form.
    pub fn is_mostly(&self, form: Form) -> bool {
        let of_form = self.answers().zip(&self.groups).filter(|(leader, _)| leader.form == form);
        of_form.map(|(_, group)| group.count).sum::<u32>() * 2 > self.votes
    }

    /// Returns each answer with a reply that gives it. The leader is first.
    pub fn answers(&self) -> impl Iterator<Item = &Spelling> {
        self.groups.iter().map(|group| &self.spellings[group.members[0]])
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
