//! The actors of ghostswarm. [`runtime::Runtime`] starts them, and is the way in.
//!
//! `docs/architecture.md` maps the modules, and `tests/actors/layers.rs` keeps their imports
//! running downward.

mod agent;
mod arbiters;
pub mod autonomy;
pub mod batch;
pub mod circadian;
pub mod cluster;
pub mod deletion;
mod fair;
mod lifespan;
pub mod llm;
pub mod memory;
pub mod observe;
pub mod plan;
pub mod ports;
pub mod projects;
pub mod protocol;
pub mod run;
pub mod runtime;
pub mod sandbox;
pub mod schedules;
pub mod store;
pub mod structured;
mod supervise;
pub mod swarm;
pub mod tools;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even after a panic under it. No lock here guards more than single updates, and a
/// panic must fail only its own run.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// JSON of one of our own types, none of which can fail to serialise.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our types have only string keys")
}

/// At most `chars` characters of `text`, with an ellipsis if any were cut.
pub fn excerpt(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// At most `bytes` bytes of `text`: its start and its end, with a note of what is cut between.
fn abridged(text: &str, bytes: usize) -> String {
    const NOTE_BYTES: usize = 32;
    if text.len() <= bytes {
        return text.to_owned();
    }
    let half = bytes.saturating_sub(NOTE_BYTES) / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[{} bytes cut]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Text between tags that it cannot close. `tag` may have attributes.
pub fn quoted(tag: &str, text: &str) -> String {
    let name = tag.split(' ').next().unwrap_or(tag);
    let text = text.trim_matches('\n').replace(&format!("</{name}"), &format!("<\\/{name}"));
    format!("<{tag}>\n{text}\n</{name}>\n")
}

/// Such ids sort by time of creation.
fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}

fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

/// Property tests give the same result on every machine.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
