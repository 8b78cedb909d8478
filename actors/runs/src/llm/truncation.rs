//! Decides from a server's count of prompt tokens whether it dropped part of the prompt. Ollama
//! does that, without an error, to a prompt that is longer than its window.

use ghostswarm_protocol::{
    Prompt, Tokens,
    ports::{ModelError, ModelErrorKind, TokenCounts},
};
use tokio::time::Instant;

use super::node::{Node, TRUNCATION_ADVICE};

/// For a prompt below this size, the estimate is too rough to detect that a server truncated it.
const MIN_CHECKED_PROMPT: Tokens = 1000;
/// No model has a smaller window, so a smaller count is a placeholder or leaves out a cache.
const SMALLEST_WINDOW: Tokens = 512;
/// A count that is not a round number is taken for a window only if it is at least this large.
const SMALLEST_ODD_WINDOW: Tokens = 1024;
/// A smaller round count may be a placeholder, so the prompt must be clearly larger than it.
const SMALLEST_USUAL_WINDOW: Tokens = 2000;

/// What is known about the node that reported the count.
#[derive(Clone, Copy, Debug, Default)]
struct NodeHistory {
    pub window: Option<Tokens>,
    /// The longest prompt that the node has reported reading.
    pub longest_prompt: Tokens,
    /// Whether the server drops whole messages to fit its window, and counts only the rest.
    pub drops_messages: bool,
}

/// Fails as an overflow if the node's count shows that it dropped part of the prompt.
pub(super) async fn check(
    node: &Node,
    prompt: &Prompt,
    estimated_size: Tokens,
    counted: TokenCounts,
) -> Result<(), ModelError> {
    let (read, longest_prompt) =
        (counted.prompt, node.learned().record_prompt_size(counted.prompt));
    if estimated_size < MIN_CHECKED_PROMPT || read >= estimated_size {
        return Ok(());
    }
    let drops_messages = node.learned().model_info.as_ref().is_some_and(|it| it.truncates);
    let mut window = node.window();
    if drops_messages && window.is_none() {
        // Ollama reports its window only after a call has loaded the model.
        window = node.settings.model.model_info().await.ok().and_then(|it| it.context_tokens);
    }
    let sent = min_prompt_tokens(prompt);
    let cut =
        window_if_truncated(sent, counted, NodeHistory { window, longest_prompt, drops_messages });
    let message = format!("read {read} tokens of a prompt of about {sent}. {TRUNCATION_ADVICE}");
    let is_suspect = drops_messages && 2 * (read + counted.cached) < sent;
    if cut.is_some() || is_suspect {
        let warning = format!("node `{}` {message}", node.name());
        if node.learned().warning.replace(warning.clone()).is_none() {
            tracing::warn!("{warning}");
        }
    }
    let Some(window) = cut else { return Ok(()) };
    node.learned().record_truncation(window, Instant::now());
    let prompt = Some(estimated_size.max(window));
    Err(ModelError::new(ModelErrorKind::ContextOverflow { window: Some(window), prompt }, message))
}

/// Returns a low estimate of a prompt's size, as an efficient tokenizer would count it. It leaves
/// out tools, images and past thinking, which some templates do not pass on.
fn min_prompt_tokens(prompt: &Prompt) -> Tokens {
    let texts = prompt.messages.iter().map(|message| {
        let calls = message.tool_calls.iter().map(|call| min_text_tokens(&call.function.arguments));
        min_text_tokens(&message.content.text()) + calls.sum::<Tokens>()
    });
    texts.sum()
}

/// Four characters make a token. A run of spaces or of one sign counts as one character.
fn min_text_tokens(text: &str) -> Tokens {
    let mut previous = '\0';
    let twelfths = text.chars().map(|character| {
        let before = std::mem::replace(&mut previous, character);
        match character {
            // A number begins a token, and no token holds more than three digits.
            '0'..='9' if before.is_ascii_digit() => 5,
            '0'..='9' => 12,
            _ if before == character && !character.is_alphanumeric() => 0,
            // Chinese, Japanese and Korean take far more tokens for each character.
            '\u{3001}'..='\u{d7af}' | '\u{ff01}'..='\u{ff9f}' => 7,
            _ => 3,
        }
    });
    twelfths.sum::<Tokens>() / 12
}

/// Returns the node's window if the count shows that the node truncated the prompt. `sent` is the
/// prompt's `min_prompt_tokens`.
fn window_if_truncated(sent: Tokens, counted: TokenCounts, node: NodeHistory) -> Option<Tokens> {
    let read = counted.prompt;
    let is_clearly_over = |size: Tokens| size.saturating_mul(4) < sent * 3;
    if let Some(window) = node.window.filter(|_| node.drops_messages)
        && is_clearly_over(window.max(read))
    {
        return Some(window);
    }
    let fills_window = read + 1 >= SMALLEST_WINDOW
        && (is_round(read) || node.window.is_some_and(|window| read.abs_diff(window) <= 8));
    let is_truncated = if fills_window {
        // If the node has read a longer prompt before, this count is round only by chance.
        let is_its_most = read >= SMALLEST_USUAL_WINDOW && read + 8 >= node.longest_prompt;
        is_clearly_over(read) || (is_its_most && read < sent)
    } else {
        // If the node has read a longer prompt before, this count leaves out cached tokens.
        read >= SMALLEST_ODD_WINDOW
            && read + read / 8 >= node.longest_prompt
            && 2 * (read + counted.cached) < sent
    };
    is_truncated.then_some(read.max(SMALLEST_WINDOW))
}

/// Windows are multiples of 1,024 or of 1,000, and servers count a token or two more or less.
fn is_round(count: Tokens) -> bool {
    (count.saturating_sub(2)..=count + 1).any(|size| size == SMALLEST_WINDOW || size % 1024 == 0)
        || (count >= 2000 && count.is_multiple_of(1000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_is_distinguished_from_a_cache_a_good_tokenizer_and_a_placeholder() {
        let fresh = NodeHistory::default();
        let ollama = NodeHistory { window: Some(4096), drops_messages: true, ..fresh };
        for (sent, prompt, cached, node, window) in [
            (8600, 4096, 0, fresh, Some(4096)),
            (8600, 4096, 4000, fresh, Some(4096)),
            (6000, 4095, 0, fresh, Some(4095)),
            (8600, 3100, 0, fresh, Some(3100)),
            (8600, 30, 0, ollama, Some(4096)),
            (3000, 30, 0, ollama, None),
            (4500, 4096, 0, fresh, Some(4096)),
            (4500, 4096, 0, NodeHistory { longest_prompt: 7000, ..fresh }, None),
            (4000, 4096, 0, fresh, None),
            (1200, 1024, 0, fresh, None),
            (8600, 5100, 0, fresh, None),
            (8600, 1500, 7000, fresh, None),
            (8600, 1500, 0, NodeHistory { longest_prompt: 7000, ..fresh }, None),
            (8600, 10, 0, fresh, None),
            (8600, 1000, 0, fresh, None),
        ] {
            let counted = TokenCounts { prompt, completion: 1, cached, ..TokenCounts::default() };
            assert_eq!(window_if_truncated(sent, counted, node), window, "{prompt} of {sent}");
        }
    }

    #[test]
    fn indents_and_rules_add_almost_nothing() {
        assert_eq!(min_text_tokens(&format!("{}abcde{}\n", " ".repeat(400), "-".repeat(400))), 2);
    }
}
