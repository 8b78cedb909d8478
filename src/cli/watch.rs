//! What a running process listens for: signals, and saves of its config file.

use std::{io, time::Duration};

use ghostswarm_protocol::ConfigError;
use tokio::time::sleep;

use crate::config::Sources;

/// The file is polled, which also works through renames, symbolic links and mounts.
const POLL_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Stop,
    Reload,
}

#[cfg(unix)]
pub struct Signals([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Signals {
    pub fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) -> Signal {
        let [terminate, interrupt, hangup] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => Signal::Stop,
            _ = interrupt.recv() => Signal::Stop,
            _ = hangup.recv() => Signal::Reload,
        }
    }

    /// Waits for any of them, and says whether it was Ctrl-C.
    pub async fn is_ctrl_c(&mut self) -> bool {
        let [terminate, interrupt, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => true,
            _ = terminate.recv() => false,
            _ = hangup.recv() => false,
        }
    }
}

#[cfg(windows)]
pub struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    pub fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        self.0.recv().await;
        Signal::Stop
    }

    pub async fn is_ctrl_c(&mut self) -> bool {
        self.0.recv().await.is_some()
    }
}

impl Signals {
    /// A command has nothing to reload, and under `nohup` must outlive a hang-up.
    pub async fn stop(&mut self) {
        while self.next().await != Signal::Stop {}
    }
}

type Contents = Result<Vec<u8>, ConfigError>;

pub struct ConfigFile {
    sources: Sources,
    applied: Contents,
}

impl ConfigFile {
    pub fn new(sources: Sources) -> Self {
        Self { sources, applied: Ok(Vec::new()) }
    }

    /// The contents now, which then count as seen.
    pub fn take(&mut self) -> Contents {
        self.applied = self.read();
        self.applied.clone()
    }

    /// The contents after the next save or SIGHUP, or `None` once the process is to stop.
    pub async fn next(&mut self, signals: &mut Signals) -> Option<Contents> {
        tokio::select! {
            contents = self.saved() => Some(contents),
            signal = signals.next() => (signal == Signal::Reload).then(|| self.take()),
        }
    }

    /// Waits for new contents that stay the same for two polls, so never for a half-written file.
    async fn saved(&mut self) -> Contents {
        let mut previous = None;
        loop {
            sleep(POLL_EVERY).await;
            let contents = self.read();
            if contents != self.applied && previous.as_ref() == Some(&contents) {
                self.applied = contents.clone();
                return contents;
            }
            previous = Some(contents);
        }
    }

    /// Once there has been a file, its loss is an error, not a return to the defaults.
    fn read(&mut self) -> Contents {
        let bytes = self.sources.read()?;
        self.sources.file_required |= bytes.is_some();
        Ok(bytes.unwrap_or_default())
    }
}
