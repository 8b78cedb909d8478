//! Tells an outage, such as spent credit, from rows that fail by themselves.
//!
//! Providers report the same trouble with any status, so only the pattern of failures counts.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use ghostswarm_protocol::{ErrorCode, Output, RunError, StopReason};

/// So many rows do not fail alike by chance, with no success in between.
const ALIKE: usize = 10;
/// Nor do so many fail in any way, with no success in between.
const IN_A_ROW: usize = 30;
/// At the end of a batch there are no more rows to wait for, so fewer that fail alike are enough.
const ALIKE_AT_END: usize = 3;
/// A row that fails again after this many outages may be their cause, and stays failed.
pub(super) const MOST_OUTAGES: u32 = 2;

/// A row's earlier outages and its place. Rows start in this order.
type Turn = (u32, u32);

/// What failures have in common if they are alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Symptom {
    /// A node was at fault, or the job gave up on its workers and has only the earlier answers.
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
pub(super) struct Outage {
    /// Every row that has failed in this shift, with its symptom.
    failed: Vec<(Turn, Symptom)>,
    /// The last row to start, of those that have succeeded.
    last_success: Option<Turn>,
    last_error: Option<RunError>,
    /// The batch's last rows have failed alike.
    is_at_end: bool,
    /// How often each symptom was seen since the last success before the outage.
    streak: HashMap<Symptom, usize>,
    /// The latest row's error, unless a row has succeeded since.
    cause: Option<RunError>,
}

impl Outage {
    /// Notes the end of the row at `place`, which earlier `outages` have sent back.
    pub fn note(&mut self, place: u32, outages: u32, result: &Result<Output, RunError>) {
        let symptom = match result {
            Err(error) if error.code == ErrorCode::Cancelled => return,
            Err(error) => Symptom::of(error),
            Ok(Output::Swarm(job))
                if job.stop_reason == StopReason::Undecided && job.failed_workers > 0 =>
            {
                Symptom::Node
            }
            Ok(_) => {
                self.cause = None;
                self.last_success = self.last_success.max(Some((outages, place)));
                if !self.has_begun() {
                    self.streak.clear();
                }
                return;
            }
        };
        if outages < MOST_OUTAGES {
            self.failed.push(((outages, place), symptom));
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
        for (_, symptom) in self.failed.iter().filter(|(turn, _)| Some(*turn) > self.last_success) {
            *started_last.entry(*symptom).or_default() += 1;
        }
        let are_alike =
            |rows: &HashMap<Symptom, usize>| rows.values().any(|rows| *rows >= ALIKE_AT_END);
        if !are_alike(&self.streak) && are_alike(&started_last) {
            (self.streak, self.cause) = (started_last, self.last_error.take());
        }
        self.is_at_end = are_alike(&self.streak);
    }

    pub fn has_begun(&self) -> bool {
        self.is_at_end
            || self.streak.values().any(|rows| *rows >= ALIKE)
            || self.streak_length() >= IN_A_ROW
    }

    /// The rows to try again. A slow row can succeed after the outage has failed its first quick
    /// ones, so earlier failures with the same symptoms are among them.
    pub fn lost_rows(&self) -> Vec<u32> {
        let is_lost = |symptom| symptom == Symptom::Node || self.streak.contains_key(&symptom);
        self.failed
            .iter()
            .filter(|(_, symptom)| is_lost(*symptom))
            .map(|((_, place), _)| *place)
            .collect()
    }

    /// Why to pause, unless the outage has passed.
    pub fn lasting(&self) -> Option<RunError> {
        let (rows, cause) = (self.streak_length(), self.cause.as_ref()?);
        let message = format!("{rows} rows in a row failed, the last because {cause}");
        Some(RunError::new(ErrorCode::Stuck, message))
    }

    fn streak_length(&self) -> usize {
        self.streak.values().sum()
    }
}
