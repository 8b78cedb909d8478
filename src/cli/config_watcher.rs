//! Notices when the config file is saved, or when SIGHUP asks for a reload.

use std::time::Duration;

use ghostswarm_protocol::ConfigError;
use tokio::time::sleep;

use super::signals::{Signal, Signals};
use crate::config::ConfigSources;

/// The file is polled, which also works through renames, symbolic links and mounts.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

type Contents = Result<Vec<u8>, ConfigError>;

pub struct ConfigWatcher {
    sources: ConfigSources,
    applied: Contents,
}

impl ConfigWatcher {
    pub fn new(sources: ConfigSources) -> Self {
        Self { sources, applied: Ok(Vec::new()) }
    }

    /// Reads the file now. These contents then no longer count as a change.
    pub fn take(&mut self) -> Contents {
        self.applied = self.read();
        self.applied.clone()
    }

    /// Returns the contents after the next save or SIGHUP, or `None` once the process is to stop.
    pub async fn next(&mut self, signals: &mut Signals) -> Option<Contents> {
        tokio::select! {
            contents = self.saved() => Some(contents),
            signal = signals.next() => (signal == Signal::Reload).then(|| self.take()),
        }
    }

    /// Waits for new contents that stay the same for two polls, so that a half-written file is
    /// never applied.
    async fn saved(&mut self) -> Contents {
        let mut previous = None;
        loop {
            sleep(POLL_INTERVAL).await;
            let contents = self.read();
            if contents != self.applied && previous.as_ref() == Some(&contents) {
                self.applied = contents.clone();
                return contents;
            }
            previous = Some(contents);
        }
    }

    /// Reads the file. Once it has existed, its absence is an error, not a return to the defaults.
    fn read(&mut self) -> Contents {
        let bytes = self.sources.read()?;
        self.sources.file_required |= bytes.is_some();
        Ok(bytes.unwrap_or_default())
    }
}
