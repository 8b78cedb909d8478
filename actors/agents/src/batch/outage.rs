//! Distinguishes an outage, such as exhausted credit, from rows that fail for their own reasons.
//!
//! Providers report the same problem with any HTTP status, so only the pattern of failures counts.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use ghostswarm_protocol::{ErrorCode, Output, RunError, StopReason};

/// This many failures with the same symptom, with no success in between, are an outage.
const SIMILAR_FAILURES: usize = 10;
/// This many failures of any kind, with no success in between, are an outage too.
const CONSECUTIVE_FAILURES: usize = 30;
/// At the end of a batch there are no more rows to wait for, so fewer similar failures are enough.
const SIMILAR_FAILURES_AT_END: usize = 3;
/// A row that fails again after this many outages may be their cause, and stays failed.
pub(super) const MAX_OUTAGES: u32 = 2;

/// How many outages a row has been through, and its position in the batch. Rows start in this
/// order.
type StartOrder = (u32, u32);

/// Two failures are similar if they have the same symptom.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Symptom {
    /// A node failed, or the job gave up on its workers and has only the earlier answers.
    Node,
    /// The hash of any other error's code and words.
    Error(u64),
}

impl Symptom {
    fn of(error: &RunError) -> Self {
        use ErrorCode::{UpstreamError, UpstreamRateLimited, UpstreamTimeout};
        if matches!(error.code, UpstreamError | UpstreamRateLimited | UpstreamTimeout) {
            return Self::Node;
        }
        let mut hasher = DefaultHasher::new();
        std::mem::discriminant(&error.code).hash(&mut hasher);
        // Words with digits are ids, counts and times, which differ from call to call.
        let words = error.message.split_whitespace();
        words
            .filter(|word| !word.contains(char::is_numeric))
            .for_each(|word| word.hash(&mut hasher));
        Self::Error(hasher.finish())
    }
}

#[derive(Default)]
pub(super) struct OutageDetector {
    /// Every row that has failed since the batch last started or resumed, with its symptom.
    failed: Vec<(StartOrder, Symptom)>,
    /// The successful row that started last.
    last_success: Option<StartOrder>,
    last_error: Option<RunError>,
    /// Whether the batch's last rows failed with the same symptom.
    is_at_end: bool,
    /// How often each symptom was seen since the last success before the outage.
    streak: HashMap<Symptom, usize>,
    /// The latest row's error, unless a row has succeeded since.
    cause: Option<RunError>,
}

impl OutageDetector {
    /// Records the result of the row at position `row_index`, which earlier outages have requeued
    /// `outages` times.
    pub fn note(&mut self, row_index: u32, outages: u32, result: &Result<Output, RunError>) {
        let symptom = match result {
            // A row that could not resume may have had a side effect, which a retry would repeat.
            Err(RunError { code: ErrorCode::Cancelled | ErrorCode::CannotResume, .. }) => return,
            Err(error) => Symptom::of(error),
            Ok(Output::Swarm(job))
                if job.stop_reason == StopReason::Undecided && job.failed_workers > 0 =>
            {
                Symptom::Node
            }
            Ok(_) => {
                self.cause = None;
                self.last_success = self.last_success.max(Some((outages, row_index)));
                if !self.has_begun() {
                    self.streak.clear();
                }
                return;
            }
        };
        if outages < MAX_OUTAGES {
            self.failed.push(((outages, row_index), symptom));
            *self.streak.entry(symptom).or_default() += 1;
            self.cause = result.as_ref().err().cloned().or(self.cause.take());
            self.last_error = self.cause.clone().or(self.last_error.take());
        }
    }

    /// Notes that no row is left. The last rows are those that ended last, or those that started
    /// last, since a slow success can end after them.
    pub fn note_end(&mut self) {
        if self.has_begun() {
            return;
        }
        let mut started_last = HashMap::new();
        for (_, symptom) in self.failed.iter().filter(|(order, _)| Some(*order) > self.last_success)
        {
            *started_last.entry(*symptom).or_default() += 1;
        }
        let are_similar = |rows: &HashMap<Symptom, usize>| {
            rows.values().any(|rows| *rows >= SIMILAR_FAILURES_AT_END)
        };
        if !are_similar(&self.streak) && are_similar(&started_last) {
            (self.streak, self.cause) = (started_last, self.last_error.take());
        }
        self.is_at_end = are_similar(&self.streak);
    }

    pub fn has_begun(&self) -> bool {
        self.is_at_end
            || self.streak.values().any(|rows| *rows >= SIMILAR_FAILURES)
            || self.streak_length() >= CONSECUTIVE_FAILURES
    }

    /// Returns the rows to retry. A slow row can succeed after the outage has failed its first
    /// quick ones, so earlier failures with the same symptoms are included.
    pub fn rows_to_retry(&self) -> Vec<u32> {
        let is_lost = |symptom| symptom == Symptom::Node || self.streak.contains_key(&symptom);
        self.failed
            .iter()
            .filter(|(_, symptom)| is_lost(*symptom))
            .map(|((_, row_index), _)| *row_index)
            .collect()
    }

    /// Returns the reason to pause the batch, or `None` if the outage has passed.
    pub fn pause_reason(&self) -> Option<RunError> {
        let (rows, cause) = (self.streak_length(), self.cause.as_ref()?);
        let message = format!("{rows} rows in a row failed, the last because {cause}");
        Some(RunError::new(ErrorCode::Stuck, message))
    }

    fn streak_length(&self) -> usize {
        self.streak.values().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_cannot_resume_are_no_outage_and_are_not_retried_with_one() {
        let mut detector = OutageDetector::default();
        for row in 0..40 {
            detector.note(row, 0, &Err(RunError::cannot_resume("it had a side effect")));
        }
        detector.note_end();
        assert!(!detector.has_begun());

        for row in 40..50 {
            detector.note(row, 0, &Err(RunError::new(ErrorCode::UpstreamError, "no credit")));
        }
        assert!(detector.has_begun());
        assert_eq!(detector.rows_to_retry(), Vec::from_iter(40..50));
    }
}
