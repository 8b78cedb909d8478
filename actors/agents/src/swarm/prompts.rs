//! Functions that build a worker's prompt from the job's prompt.

pub(super) use ghostswarm_protocol::quoted;
use ghostswarm_protocol::{Content, Message, Part, Prompt, Role, Sampling, Tokens, abridged};
use ghostswarm_runs::llm::tokens;

pub(super) const VOTE_INSTRUCTIONS: &str = include_str!("../../../prompts/vote.md");
const OPEN_INSTRUCTIONS: &str = include_str!("../../../prompts/open.md");
const MAY_CALL: &str = include_str!("../../../prompts/may_call.md");
/// A quotation keeps this many tokens, however full the window is. The worker shortens a prompt
/// that does not fit.
const MIN_QUOTED_TOKENS: Tokens = 100;
const MAX_QUOTED_TOKENS: Tokens = 3000;

/// Returns the prompt for one voter, which asks for a final answer that can be counted.
pub(super) fn vote_prompt(task: &Prompt) -> Prompt {
    sample_prompt(task, VOTE_INSTRUCTIONS)
}

/// Returns the prompt for a reply that can serve as a vote or as a draft. It asks for a final
/// answer only if the task has a short one.
pub(super) fn open_prompt(task: &Prompt) -> Prompt {
    sample_prompt(task, OPEN_INSTRUCTIONS)
}

fn sample_prompt(task: &Prompt, instructions: &str) -> Prompt {
    let mut prompt = Prompt { is_vote_sample: true, ..task.clone() };
    if !prompt.sampling.structured() && !prompt.must_call_tool() {
        prompt.instruct(instructions.trim_end());
        prompt.instruct(if task.may_call_tools() { MAY_CALL.trim_end() } else { "" });
    }
    prompt
}

pub(super) fn without_client_tools(prompt: Prompt) -> Prompt {
    Prompt { tools: Vec::new(), tool_choice: None, parallel_tool_calls: None, ..prompt }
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

/// Returns how many tokens each of the quotations may take, where a part of a long text will do.
pub(super) fn tokens_per_quotation(task: &Prompt, window: Tokens, quotations: usize) -> Tokens {
    room_per_quotation(task, window, quotations).min(MAX_QUOTED_TOKENS)
}

/// Returns how many tokens each of the quotations can take, so that a third of the window is left
/// for the reply.
pub(super) fn room_per_quotation(task: &Prompt, window: Tokens, quotations: usize) -> Tokens {
    let room = (window * 2 / 3).saturating_sub(tokens::estimate(task));
    (room / quotations.max(1) as Tokens).max(MIN_QUOTED_TOKENS)
}

/// Returns the start and the end of `text`, in about `max_tokens` tokens.
pub(super) fn shortened(text: &str, max_tokens: Tokens) -> String {
    let size = tokens::of_text(text);
    if size <= max_tokens {
        return text.to_owned();
    }
    abridged(text, (text.len() as u64 * max_tokens / size) as usize)
}
