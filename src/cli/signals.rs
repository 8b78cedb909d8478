//! The signals that stop a process or reload its config.

use std::io;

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

    /// Waits for any signal, and returns whether it was Ctrl-C.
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
    /// Waits for a signal to stop. SIGHUP is ignored, because a command has nothing to reload and
    /// must survive it under `nohup`.
    pub async fn stop(&mut self) {
        while self.next().await != Signal::Stop {}
    }
}
