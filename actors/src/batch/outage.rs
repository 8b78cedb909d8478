//! Telling a node that is down from rows that fail by themselves.

use crate::protocol::{ErrorCode, Output, RunError, StopReason};

/// So many rows in a row do not fail on a node by chance.
const ROWS: usize = 10;
/// A row that is caught in more outages than this may be their cause, and stays failed.
pub(super) const MOST_RETRIES: u32 = 2;

#[derive(Default)]
pub(super) struct Outage {
    /// The rows that a node has failed since it last served one, or since the outage began.
    pub lost: Vec<u32>,
    /// What the latest of them ended with, unless a row has been served since.
    cause: Option<RunError>,
}

impl Outage {
    pub fn note(&mut self, place: u32, result: &Result<Output, RunError>) {
        use ErrorCode::{UpstreamError, UpstreamRateLimited, UpstreamTimeout};
        match result {
            Err(
                error @ RunError {
                    code: UpstreamError | UpstreamRateLimited | UpstreamTimeout, ..
                },
            ) => {
                self.lost.push(place);
                self.cause = Some(error.clone());
            }
            // It gave up on its workers, and has only the answers from before.
            Ok(Output::Swarm(job))
                if job.stop_reason == StopReason::Undecided && job.failed_workers > 0 =>
            {
                self.lost.push(place)
            }
            _ if self.has_begun() => self.cause = None,
            _ => *self = Self::default(),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.lost.len() >= ROWS
    }

    /// Why to pause, unless it has passed.
    pub fn lasting(&self) -> Option<RunError> {
        let (rows, cause) = (self.lost.len(), self.cause.as_ref()?);
        let message = format!("{rows} rows in a row failed on a node, the last because {cause}");
        Some(RunError::new(ErrorCode::Stuck, message))
    }
}
