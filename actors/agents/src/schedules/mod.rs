//! Schedules: work that starts by the clock.

mod firing;
mod handle;
mod scheduler;
#[cfg(test)]
mod tests;
mod timetable;

pub use handle::{ScheduleSettings, Schedules};
pub use timetable::{moment, zone};
