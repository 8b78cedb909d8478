//! Functions that build a worker's prompt from the job's prompt.

pub(super) use ghostswarm_protocol::quoted;
use ghostswarm_protocol::{Content, Message, Part, Prompt, Role, Sampling, Tokens, abridged};
use ghostswarm_runs::llm::tokens;

pub(super) const VOTE_INSTRUCTIONS: &str = include_str!("../../../prompts/vote.md");
/// A quotation keeps this many tokens, however full the window is. The worker shortens a prompt
/// that does not fit.
const MIN_QUOTED_TOKENS: Tokens = 100;
const MAX_QUOTED_TOKENS: Tokens = 3000;

/// Returns the prompt for one voter, which asks for a final answer that can be counted.
pub(super) fn vote_prompt(task: &Prompt) -> Prompt {
    let mut prompt = Prompt { is_vote_sample: true, ..task.clone() };
    if !prompt.sampling.structured() {
        prompt.instruct(VOTE_INSTRUCTIONS.trim_end());
    }
    prompt
}

/// Removes the client's seed and a temperature of 0, either of which would make all samples the
/// same.
pub(super) fn randomized(mut prompt: Prompt) -> Prompt {
    prompt.sampling.seed = None;
    prompt.sampling.temperature.take_if(|temperature| *temperature == 0.0);
    prompt
}

/// Removes the client's format, length limit and stop sequences, which apply only to the job's own
/// reply and not to intermediate ones.
pub(super) fn without_reply_limits(task: &Prompt) -> Prompt {
    let sampling = Sampling { stop: Vec::new(), response_format: None, ..task.sampling.clone() };
    Prompt { sampling, max_tokens: None, ..task.clone() }
}

/// Adds paragraphs to the user's last message, since many chat templates refuse two in a row.
pub(super) fn extended<'a>(
    mut prompt: Prompt,
    paragraphs: impl IntoIterator<Item = &'a str>,
) -> Prompt {
    let paragraphs = paragraphs.into_iter().map(str::trim_end).filter(|text| !text.is_empty());
    let text = paragraphs.collect::<Vec<_>>().join("\n\n");
    match prompt.messages.last_mut().map(|last| (last.role, &mut last.content)) {
        _ if text.is_empty() => {}
        Some((Role::User, Content::Text(task))) => task.extend(["\n\n", &text]),
        Some((Role::User, Content::Parts(parts))) => parts.push(Part::Text { text }),
        _ => prompt.messages.push(Message::new(Role::User, text)),
    }
    prompt
}

/// Returns how many tokens each of the quotations may take, so that a third of the window is left
/// for the reply.
pub(super) fn tokens_per_quotation(task: &Prompt, window: Tokens, quotations: usize) -> Tokens {
    let room = (window * 2 / 3).saturating_sub(tokens::estimate(task));
    (room / quotations.max(1) as Tokens).clamp(MIN_QUOTED_TOKENS, MAX_QUOTED_TOKENS)
}

/// Returns the start and the end of `text`, in about `max_tokens` tokens.
pub(super) fn shortened(text: &str, max_tokens: Tokens) -> String {
    let size = tokens::of_text(text);
    if size <= max_tokens {
        return text.to_owned();
    }
    abridged(text, (text.len() as u64 * max_tokens / size) as usize)
}
