//! Chooses a chat call's output limit, and lowers it when the prompt and the limit together
//! overflow the window.

use std::sync::Arc;

use ghostswarm_protocol::{Prompt, Tokens};
use tokio::time::Instant;

use super::{learned::Overflow, node::Node, tokens};

/// The limit if neither the client, the config nor the server gives one. A reasoning model needs
/// about this much for a hard problem.
pub(super) const DEFAULT_OUTPUT: Tokens = 32_768;
/// The limit to try after an overflow whose numbers do not say what would fit.
const FALLBACK_OUTPUT: Tokens = 8192;
/// The limit to use when a prompt seems to fill the window. The size of the prompt is only an
/// estimate, so the call is made and the server decides.
pub(super) const MIN_OUTPUT: Tokens = 256;
/// Chat templates add up to this many tokens of their own instructions.
const TEMPLATE_TOKENS: Tokens = 256;

/// One call's sizes, with what its failed attempts have shown.
pub(super) struct OutputLimit {
    /// The estimated number of prompt tokens.
    pub estimated_prompt: Tokens,
    /// A number of tokens that the prompt does not exceed.
    pub prompt_bound: Tokens,
    of_client: Option<Tokens>,
    /// The limit that an overflow has led to, with the node that it applies to.
    lowered: Option<(Arc<str>, Tokens)>,
}

impl OutputLimit {
    pub fn of(prompt: &Prompt) -> Self {
        Self {
            estimated_prompt: tokens::estimate(prompt),
            prompt_bound: tokens::upper_bound(prompt),
            of_client: prompt.max_tokens,
            lowered: None,
        }
    }

    /// Whether neither the client nor the config has chosen the limit.
    pub fn is_default(&self, node: &Node) -> bool {
        self.of_client.or(node.settings.max_output_tokens).is_none()
    }

    pub fn on(&self, node: &Node) -> Tokens {
        let wanted = self.of_client.into_iter().chain(node.output_limit()).min();
        // Most servers simply stop at the end of the window, and an estimate must not stop them
        // sooner. So the prompt is underestimated, unless the server counts the output limit too.
        let space = node.window().map(|window| {
            let counts_output = node.learned().counts_output;
            let prompt =
                if counts_output { self.high_estimate(window) } else { self.estimated_prompt / 2 };
            window.saturating_sub(prompt).max(MIN_OUTPUT)
        });
        let space = self.lowered_on(node).or(space);
        let limit = wanted.unwrap_or(DEFAULT_OUTPUT).min(space.unwrap_or(Tokens::MAX));
        limit.max(node.settings.model.min_output_tokens())
    }

    /// Learns from the overflow of an attempt with this `limit`, whose error stated these sizes.
    /// Returns whether a lower limit is worth trying.
    pub fn on_overflow(
        &mut self,
        node: &Node,
        limit: Tokens,
        window: Option<Tokens>,
        prompt: Option<Tokens>,
    ) -> bool {
        let estimated_prompt = self.estimated_prompt;
        // If the prompt is most of the call, its size is an upper bound on the window.
        let may_guess = estimated_prompt >= limit && node.settings.context_tokens.is_none();
        let overflow = Overflow { window, prompt, estimated_prompt, may_guess };
        node.learned().record_overflow(overflow, Instant::now());

        let space = node.window().map(|window| {
            window.saturating_sub(prompt.unwrap_or_else(|| self.high_estimate(window)))
        });
        let lower = match space {
            Some(0) => return false,
            Some(space) if space < limit && self.lowered_on(node).is_none() => {
                node.learned().counts_output = true;
                space
            }
            _ if limit > FALLBACK_OUTPUT => FALLBACK_OUTPUT,
            _ => return false,
        };
        self.lowered = Some((node.name().clone(), lower));
        true
    }

    /// Returns a warning about a reply that was cut at `limit`, unless the client chose that limit.
    pub fn cut_warning(&self, node: &Node, limit: Tokens) -> Option<String> {
        let cause = match limit {
            _ if self.of_client.is_some_and(|asked| asked <= limit) => return None,
            _ if limit < self.on(node) => "the budget allowed no more".into(),
            _ if node.settings.max_output_tokens == Some(limit) => {
                format!("its `max_output_tokens` is {limit}")
            }
            _ if node.output_limit() == Some(limit) => {
                format!("its model writes at most {limit} tokens")
            }
            DEFAULT_OUTPUT => format!(
                "it reached the model's own limit, or the default of {limit} tokens, which `max_output_tokens` changes"
            ),
            _ => "the context window is full, or the model reached its own limit".into(),
        };
        Some(format!("a reply of node `{}` was cut off: {cause}", node.name()))
    }

    fn lowered_on(&self, node: &Node) -> Option<Tokens> {
        self.lowered.as_ref().filter(|(name, _)| name == node.name()).map(|(_, limit)| *limit)
    }

    /// Returns the prompt's size with a margin, which is wider where the window can spare that.
    fn high_estimate(&self, window: Tokens) -> Tokens {
        let safe = (self.prompt_bound + TEMPLATE_TOKENS).min(window / 4);
        safe.max(self.estimated_prompt + self.estimated_prompt / 4)
    }
}
