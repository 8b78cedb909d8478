//! Noticing a model that goes round in circles.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
};

const TELL_AT: u32 = 2;
const STUCK_AT: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Progress {
    Some,
    /// The model should be told, this once.
    Repeating,
    Stuck,
}

#[derive(Default)]
pub(super) struct Repeats {
    hasher: RandomState,
    /// For each call with its result: how often it came since the last change, and in which turn last.
    seen: HashMap<u64, (u32, u32)>,
}

impl Repeats {
    /// A new call that `changes` something gives old calls a fresh start: tests that fail again
    /// after another edit are not a circle.
    pub fn note(&mut self, turn: u32, call_and_result: impl Hash, changes: bool) -> Progress {
        let key = self.hasher.hash_one(call_and_result);
        if changes && !self.seen.contains_key(&key) {
            self.seen.values_mut().for_each(|(count, _)| *count = 0);
        }
        let (count, last_turn) = self.seen.entry(key).or_insert((0, u32::MAX));
        // Within one turn the model has had no chance to see the result.
        if std::mem::replace(last_turn, turn) == turn {
            return Progress::Some;
        }
        *count += 1;
        match *count {
            TELL_AT => Progress::Repeating,
            STUCK_AT.. => Progress::Stuck,
            _ => Progress::Some,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stuck_after(calls: &str) -> Option<usize> {
        let mut repeats = Repeats::default();
        (0..).zip(calls.chars()).position(|(turn, call)| {
            repeats.note(turn, call, call.is_uppercase()) == Progress::Stuck
        })
    }

    #[test]
    fn circles_are_stuck_and_the_same_check_after_new_edits_is_not() {
        assert_eq!(stuck_after("aaaaaaa"), Some(4));
        assert_eq!(stuck_after("ABABABABABAB"), Some(9));
        assert_eq!(stuck_after("TATBTCTDTETFT"), None);
    }
}
