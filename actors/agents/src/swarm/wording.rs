//! Making a worker's prompt out of the job's.

pub(super) use ghostswarm_protocol::quoted;
use ghostswarm_protocol::{Content, Message, Part, Prompt, Role, Sampling, Tokens, abridged};
use ghostswarm_runs::llm::tokens;

pub(super) const BALLOT: &str = include_str!("../../../prompts/ballot.md");
/// A quotation keeps this much, however full the window. The worker shortens what does not fit.
const LEAST_QUOTED: Tokens = 100;
const MOST_QUOTED: Tokens = 3000;

/// One of many draws, which end in an answer that can be counted.
pub(super) fn ballot(task: &Prompt) -> Prompt {
    let mut prompt = Prompt { ballot: true, ..task.clone() };
    if !prompt.sampling.structured() {
        prompt.instruct(BALLOT.trim_end());
    }
    prompt
}

/// Without the client's seed or a temperature of 0, which would make all draws the same.
pub(super) fn varied(mut prompt: Prompt) -> Prompt {
    prompt.sampling.seed = None;
    prompt.sampling.temperature.take_if(|temperature| *temperature == 0.0);
    prompt
}

/// For a reply that is not the job's own, and so is not held to the client's format or length.
pub(super) fn informal(task: &Prompt) -> Prompt {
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

/// What each of so many quotations may take, so that a third of the window is left for the reply.
pub(super) fn share(task: &Prompt, window: Tokens, quotations: usize) -> Tokens {
    let room = (window * 2 / 3).saturating_sub(tokens::likely(task));
    (room / quotations.max(1) as Tokens).clamp(LEAST_QUOTED, MOST_QUOTED)
}

/// The start and the end of `text`, in about so many tokens.
pub(super) fn shortened(text: &str, most: Tokens) -> String {
    let size = tokens::of_text(text);
    if size <= most {
        return text.to_owned();
    }
    abridged(text, (text.len() as u64 * most / size) as usize)
}
