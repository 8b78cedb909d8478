//! The ghostswarm binary: command line, config, HTTP, and the adapters that fill the actors' ports.
//!
//! It is a library only so that the fuzzers can link to it.

mod adapters;
mod backup;
mod cli;
mod command_files;
mod config;
mod home;
mod http;
mod instance;
mod keyring;
mod retention;
mod slack;
mod sse;
mod telemetry;
mod text;
mod web;

#[cfg(fuzzing)]
pub use self::{adapters::openai::fuzz::stream, config::fuzz::config};

pub fn main() -> std::process::ExitCode {
    adapters::web::parser::run_if_asked().unwrap_or_else(cli::run)
}
