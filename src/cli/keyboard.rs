//! Reads lines from the terminal, and saves and restores the terminal's modes.

use std::io;

/// Drops what was typed ahead, which was not meant for the question that follows.
pub fn discard() {
    #[cfg(unix)]
    let _ = nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH);
}

/// Reads the next line, which is empty at the end of input. The future is safe to cancel: nothing
/// is read before the terminal has a whole line, so no blocked reader is left behind to steal the
/// answer to a later prompt.
#[cfg(unix)]
pub async fn line() -> String {
    use std::{os::fd::AsFd, time::Duration};

    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    // Poll, because registering the descriptor with tokio needs unsafe code, and a person does not
    // notice this delay.
    const POLL_INTERVAL: Duration = Duration::from_millis(25);
    let terminal = io::stdin();
    let poll_stdin =
        || poll(&mut [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO);
    while matches!(poll_stdin(), Ok(0) | Err(nix::Error::EINTR)) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    read_line()
}

#[cfg(not(unix))]
pub async fn line() -> String {
    read_line()
}

fn read_line() -> String {
    io::stdin().lines().next().and_then(Result::ok).unwrap_or_default()
}

/// The terminal's modes. A signal can end the program while a line editor has changed them, so
/// dropping this puts them back.
pub struct TerminalModes(#[cfg(unix)] Option<nix::sys::termios::Termios>);

impl TerminalModes {
    pub fn save() -> Self {
        Self(
            #[cfg(unix)]
            nix::sys::termios::tcgetattr(io::stdin()).ok(),
        )
    }
}

#[cfg(unix)]
impl Drop for TerminalModes {
    fn drop(&mut self) {
        use std::io::Write;

        use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};
        const END_BRACKETED_PASTE: &str = "\x1b[?2004l";
        if let (Some(saved), Ok(now)) = (&self.0, tcgetattr(io::stdin()))
            && now.local_flags != saved.local_flags
        {
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, saved);
            let _ = writeln!(io::stderr(), "{END_BRACKETED_PASTE}");
        }
    }
}
