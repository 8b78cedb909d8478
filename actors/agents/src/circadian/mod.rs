//! The circadian cycle: while the server is idle, it consolidates memory, proposes lessons and
//! tests them. One such run for one owner is called a sleep.
//!
//! The `scheduler` actor decides when a sleep starts, and `sleep` runs it. A sleep is made of small
//! steps, each with at most one model call and one commit. It can therefore be dropped at any
//! moment, and the next sleep continues from what the database holds.

mod context;
mod evidence;
mod handle;
mod lesson_change;
mod lessons;
mod practice;
mod scheduler;
mod settings;
mod skill_creation;
mod sleep;
mod state;
mod status;
mod tool_draft;
mod topics;
mod trial;
mod trial_tasks;

pub use handle::CircadianCycle;
pub use settings::{CircadianSettings, Clock, QuietHours};
pub use status::{CircadianStatus, Phase};
