//! The library through its public interface, with a scripted model.

mod hanging_up;
mod panics;
mod scripted;
mod week;
