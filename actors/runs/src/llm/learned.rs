//! What a server's replies and errors have revealed about a node.
//!
//! All of a node's users share this, and one error may be misread or be caused by one odd prompt.
//! So a limit that is learned from an error is checked against the prompts that have fitted, and
//! it expires.

use std::time::Duration;

use ghostswarm_protocol::{Tokens, ports::ModelInfo};
use tokio::time::Instant;

use super::shared_cache::SharedCache;

/// A window smaller than this is taken for a misread error message, and ignored.
const MIN_WINDOW: Tokens = 512;
const FIRST_LIFETIME: Duration = Duration::from_secs(2 * 60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// A value that is forgotten after a while. It lasts longer each time that it is learned again.
#[derive(Debug, Default)]
pub(super) struct Expiring<T> {
    known: Option<(T, Instant)>,
    lifetime: Duration,
}

impl<T: Copy> Expiring<T> {
    pub fn get(&self, now: Instant) -> Option<T> {
        self.known.filter(|(_, until)| now < *until).map(|(value, _)| value)
    }

    pub fn set(&mut self, value: T, now: Instant) {
        if self.get(now).is_none() {
            self.lifetime = (self.lifetime * 4).clamp(FIRST_LIFETIME, LONGEST_LIFETIME);
        }
        self.known = Some((value, now + self.lifetime));
    }
}

/// What is known about a prompt that did not fit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overflow {
    /// The sizes of the window and of the prompt, if the error states them.
    pub window: Option<Tokens>,
    pub prompt: Option<Tokens>,
    pub estimated_prompt: Tokens,
    /// Whether the prompt's size may stand in for a window that the error does not state.
    pub may_guess: bool,
}

#[derive(Debug, Default)]
pub(super) struct Learned {
    pub model_info: Option<ModelInfo>,
    /// The context window, as shown by an overflow error or a truncated prompt.
    pub window: Expiring<Tokens>,
    /// The longest prompt that the node has reported reading.
    longest_prompt: Tokens,
    /// Whether the node refuses a call whose prompt and output limit together exceed its window.
    pub counts_output: bool,
    /// Whether the node's replies start as thinking with no opening mark, so that a closing mark
    /// alone ends it.
    pub starts_thinking: bool,
    pub refuses_tools: Expiring<()>,
    pub shared_cache: SharedCache,
    /// Whether `Models::window` has requested the node's `ModelInfo`, even if the request failed.
    pub model_info_requested: bool,
    pub warning: Option<String>,
}

impl Learned {
    /// Records the size of a prompt that the node has read, and returns the previous maximum.
    pub fn record_prompt_size(&mut self, read: Tokens) -> Tokens {
        // A prompt that fitted disproves a smaller window. Counts differ by a few tokens.
        if self.window.known.is_some_and(|(window, _)| read > window + window / 8) {
            self.window = Expiring::default();
        }
        let before = self.longest_prompt;
        self.longest_prompt = before.max(read);
        before
    }

    /// Records a window to which the node cut a prompt without an error. It is kept for long,
    /// because finding it again would cost a client a reply.
    pub fn record_truncation(&mut self, window: Tokens, now: Instant) {
        self.window.lifetime = LONGEST_LIFETIME;
        self.window.known = Some((window, now + LONGEST_LIFETIME));
    }

    /// Learns the window from an overflow, unless a longer prompt has fitted.
    pub fn record_overflow(&mut self, overflow: Overflow, now: Instant) {
        let Overflow { window, prompt, estimated_prompt, may_guess } = overflow;
        let longest = self.longest_prompt;
        // A server that now refuses what it once read has been restarted with a smaller window.
        let has_shrunk =
            |window: Tokens| prompt.is_some() || (window..=longest).contains(&estimated_prompt);
        let stated = window.filter(|window| *window >= longest || has_shrunk(*window));
        let bound = prompt.unwrap_or(estimated_prompt);
        let guessed = (may_guess && bound > longest)
            .then(|| self.window.get(now).map_or(bound, |known| known.min(bound)));
        if let Some(window) = stated.or(guessed).filter(|window| *window >= MIN_WINDOW) {
            self.window.set(window, now);
            self.longest_prompt = longest.min(window);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overflow(window: Option<Tokens>, estimated_prompt: Tokens) -> Overflow {
        Overflow { window, prompt: None, estimated_prompt, may_guess: true }
    }

    #[test]
    fn a_window_is_checked_against_the_longest_prompt_that_fitted() {
        let now = Instant::now();
        for (stated, refused, window) in [
            (Some(8192), 20_000, Some(8192)),
            (Some(3051), 20_000, Some(20_000)),
            (Some(3051), 900, None),
            (Some(2048), 4000, Some(2048)),
            (None, 4000, None),
        ] {
            let mut learned = Learned::default();
            learned.record_prompt_size(6000);
            learned.record_overflow(overflow(stated, refused), now);
            assert_eq!(learned.window.get(now), window, "{stated:?} for {refused}");
        }
    }

    #[test]
    fn a_window_expires_lasts_longer_once_confirmed_and_ends_when_disproved() {
        let (mut learned, now) = (Learned::default(), Instant::now());
        learned.record_overflow(overflow(Some(2048), 4000), now);
        let later = now + FIRST_LIFETIME;
        assert_eq!(learned.window.get(later), None);
        learned.record_overflow(overflow(Some(2048), 4000), later);
        assert_eq!(learned.window.get(later + 3 * FIRST_LIFETIME), Some(2048));
        learned.record_prompt_size(3000);
        assert_eq!(learned.window.get(later), None);
    }
}
