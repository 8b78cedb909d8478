//! The ghostswarm binary: the command line, the config, and the wiring that joins the other crates.
//!
//! The crate is a library only so that the config's fuzzer can link to it.

mod backup;
mod cli;
mod command_files;
mod config;
mod data_dir;
mod eval_journals;
mod instance;
mod retention;
mod wiring;

#[cfg(fuzzing)]
pub use self::config::fuzz::config;

pub fn main() -> std::process::ExitCode {
    ghostswarm_adapters::parse_if_asked().unwrap_or_else(cli::run)
}
