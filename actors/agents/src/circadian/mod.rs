//! The circadian cycle: while the server is idle it tidies memory, draws lessons and tries them.
//!
//! A sleep is made of small pieces, each one model call at most and one commit. So it can be
//! dropped at any moment, and the next goes on from what the database holds.

mod actor;
mod evidence;
mod exams;
mod frontier;
mod graduation;
mod handle;
mod lessons;
mod practice;
mod settings;
mod sleep;
mod trial;

pub use handle::{Cycle, Phase, Rhythm};
pub use settings::{CircadianSettings, Clock, QuietHours};
