//! Counting votes.

use super::answer::Answer;
use crate::protocol::{RunId, VoteCount};

/// One way of writing an answer, with the first reply that used it.
pub(super) struct Spelling {
    pub text: String,
    pub reply: String,
    pub worker: RunId,
    count: u32,
}

struct Group {
    key: String,
    spellings: Vec<Spelling>,
    count: u32,
}

impl Group {
    fn commonest(&self) -> Option<&Spelling> {
        self.spellings.iter().rev().max_by_key(|spelling| spelling.count)
    }
}

/// Most votes first. Of two that tie, the one that got there first leads.
#[derive(Default)]
pub(super) struct Tally {
    groups: Vec<Group>,
    pub votes: u32,
}

impl Tally {
    pub fn add(&mut self, answer: Answer, reply: String, worker: RunId) {
        let index =
            self.groups.iter().position(|group| group.key == answer.key).unwrap_or_else(|| {
                self.groups.push(Group { key: answer.key, spellings: Vec::new(), count: 0 });
                self.groups.len() - 1
            });
        let group = &mut self.groups[index];
        match group.spellings.iter_mut().find(|spelling| spelling.text == answer.spelling) {
            Some(spelling) => spelling.count += 1,
            None => {
                group.spellings.push(Spelling { text: answer.spelling, reply, worker, count: 1 })
            }
        }
        group.count += 1;
        self.votes += 1;
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    }

    /// The votes of the answer in that place, from 0.
    pub fn count(&self, place: usize) -> u32 {
        self.groups.get(place).map_or(0, |group| group.count)
    }

    pub fn lead(&self) -> u32 {
        self.count(0) - self.count(1)
    }

    /// The leading answer, and a reply that gives it.
    pub fn leader(&self) -> Option<&Spelling> {
        self.groups.first()?.commonest()
    }

    /// The first `answers` answers, each cut to `chars` characters.
    pub fn counts(&self, answers: usize, chars: usize) -> Vec<VoteCount> {
        let count = |group: &Group| {
            Some(VoteCount {
                answer: crate::excerpt(&group.commonest()?.text, chars),
                count: group.count,
            })
        };
        self.groups.iter().take(answers).filter_map(count).collect()
    }
}
