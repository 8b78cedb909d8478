//! Schedules start work at set times.

mod firing;
mod handle;
mod scheduler;
mod settings;
#[cfg(test)]
mod tests;
mod time_zone;
mod timetable;

pub use handle::Schedules;
pub use settings::ScheduleSettings;
pub(crate) use time_zone::local;
pub use time_zone::zone;
pub use timetable::parse_time;
