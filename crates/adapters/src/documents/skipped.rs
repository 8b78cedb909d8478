//! Collects what the parsers skip in a damaged file, which they report only to their log.

use std::sync::Mutex;

use ghostswarm_protocol::{excerpt, lock};
use log::{Level, LevelFilter, Log, Metadata, Record};

const MAX_NOTES: usize = 10;
const MAX_NOTE_CHARS: usize = 160;
/// The words by which a message about lost text differs from one about a harmless repair.
const SIGNS_OF_LOSS: [&str; 4] =
    ["skipping", "may be incomplete", "recovered malformed", "recovered unbalanced"];

struct Collector(Mutex<Vec<String>>);

static COLLECTOR: Collector = Collector(Mutex::new(Vec::new()));

/// Runs `parse`, and returns its result with a clause for each skipped part. This installs the
/// process's logger, so only the child process may call it.
pub fn during<T>(parse: impl FnOnce() -> T) -> (T, Vec<String>) {
    if log::set_logger(&COLLECTOR).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
    let parsed = parse();
    (parsed, std::mem::take(&mut lock(&COLLECTOR.0)))
}

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn
            && ["anydoc", "pdf_inspector"].iter().any(|name| metadata.target().starts_with(name))
    }

    fn log(&self, record: &Record<'_>) {
        let message = record.args().to_string();
        if self.enabled(record.metadata()) && SIGNS_OF_LOSS.iter().any(|it| message.contains(it)) {
            let note =
                format!("a part is damaged or too large ({})", excerpt(&message, MAX_NOTE_CHARS));
            let mut notes = lock(&self.0);
            if notes.len() < MAX_NOTES && !notes.contains(&note) {
                notes.push(note);
            }
        }
    }

    fn flush(&self) {}
}
