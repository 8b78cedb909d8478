//! Detects a model that keeps making the same call and getting the same result.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
};

const WARN_AT: u32 = 2;
const STUCK_AT: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Progress {
    Some,
    /// The call has come a second time, and the model is warned once.
    Repeating,
    Stuck,
}

#[derive(Default)]
pub(super) struct Repeats {
    hasher: RandomState,
    /// For each pair of call and result: how often it came since the last change, and the last turn
    /// in which it came.
    seen: HashMap<u64, (u32, u32)>,
}

impl Repeats {
    /// Counts a call. A new call that `changes` something resets all counts, because tests that
    /// fail again after another edit are not a repetition.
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
            WARN_AT => Progress::Repeating,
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
    fn repeated_calls_are_stuck_unless_new_edits_come_between() {
        assert_eq!(stuck_after("aaaaaaa"), Some(4));
        assert_eq!(stuck_after("ABABABABABAB"), Some(9));
        assert_eq!(stuck_after("TATBTCTDTETFT"), None);
    }
}
