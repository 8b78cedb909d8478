//! Schedules start work at set times.

mod firing;
mod handle;
mod scheduler;
mod settings;
#[cfg(test)]
mod tests;
mod timetable;

pub use handle::Schedules;
pub use settings::ScheduleSettings;
pub use timetable::{parse_time, zone};
