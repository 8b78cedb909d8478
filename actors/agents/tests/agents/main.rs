//! The library through its public interface, with a scripted model.

mod circadian_week;
mod client_disconnect;
mod panics;
mod scripted;
