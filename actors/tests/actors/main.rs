//! The library through its public interface, with a scripted model.

mod hanging_up;
mod layers;
mod panics;
mod scripted;
mod store;
mod week;
