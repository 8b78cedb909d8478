//! Decides which parts of a history fit into a context window. Nothing here calls a model or the
//! store.
//!
//! A history is cut only before an assistant's message, so a call is never parted from its result.

use std::ops::Range;

use ghostswarm_protocol::{Content, Message, Part, Role, Tokens, abridged};
use ghostswarm_runs::llm::tokens;
use serde_json::Value;

/// How many bytes of an old tool output are kept.
pub(super) const TRIMMED_BYTES: usize = 300;
/// The size of a trimmed output, with the note that names the file holding its full text.
const TRIMMED_TOKENS: Tokens = 160;

/// Shortens the long strings in calls of more than `most` tokens. Those calls have run, so only
/// their gist matters.
pub(super) fn shorten_calls(messages: &mut [Message], most: Tokens) {
    let calls = messages.iter_mut().flat_map(|message| &mut message.tool_calls);
    for call in calls.filter(|call| tokens::of_text(&call.function.arguments) > most) {
        let Ok(Value::Object(mut arguments)) = serde_json::from_str(&call.function.arguments)
        else {
            continue;
        };
        for value in arguments.values_mut() {
            if let Value::String(text) = value {
                *text = abridged(text, TRIMMED_BYTES.max(most as usize));
            }
        }
        call.function.arguments = Value::Object(arguments).to_string();
    }
}

/// A conversation without its system message.
pub(super) struct History<'a> {
    pub messages: &'a [Message],
    sizes: Vec<Tokens>,
    /// For each index, the smallest size to which the messages from there on can be trimmed.
    least_from: Vec<Tokens>,
    /// The newest user message, which is what the run is for.
    goal: Option<usize>,
    /// The first user message, if it is short, since it often says what all the rest is for.
    opening: Option<usize>,
}

impl<'a> History<'a> {
    pub fn new(messages: &'a [Message], room: Tokens) -> Self {
        let sizes: Vec<_> = messages.iter().map(tokens::of_message).collect();
        let mut least_from = vec![0; messages.len() + 1];
        for (index, message) in messages.iter().enumerate().rev() {
            let least = if message.role == Role::Tool {
                sizes[index].min(TRIMMED_TOKENS)
            } else {
                sizes[index]
            };
            least_from[index] = least_from[index + 1] + least;
        }
        let is_user = |message: &Message| message.role == Role::User;
        let goal = messages.iter().rposition(is_user);
        let opening = messages
            .iter()
            .position(is_user)
            .filter(|first| Some(*first) != goal && sizes[*first] <= room / 8);
        Self { messages, sizes, least_from, goal, opening }
    }

    /// The indexes at which the history can be cut, in order. A summary replaces all before a cut.
    pub fn cuts(&self) -> impl DoubleEndedIterator<Item = usize> {
        let (messages, end) = (self.messages, self.messages.len());
        let before_reply = (2..end).filter(|index| messages[*index].role == Role::Assistant);
        // The goal is kept in any case, so a cut may pass it.
        before_reply.chain((end > 1 && self.goal == Some(end - 1)).then_some(end))
    }

    /// The smallest size to which the history can be trimmed after this cut, not counting the
    /// summary.
    pub fn least_size(&self, cut: usize) -> Tokens {
        self.kept_before(cut).map(|index| self.sizes[index]).sum::<Tokens>() + self.least_from[cut]
    }

    fn kept_before(&self, cut: usize) -> impl Iterator<Item = usize> {
        self.opening.into_iter().chain(self.goal).filter(move |index| *index < cut)
    }

    /// Returns the tool outputs after `cut` that must shrink to fit `room`, each with the number of
    /// bytes that it keeps. Old outputs shrink first, and the newest only as far as they must.
    ///
    /// Old outputs shrink by a quarter of the room at a time. The same ones then stay trimmed for
    /// the next few steps, whose prompts still match the provider's cache.
    pub fn trims(&self, cut: usize, room: Tokens) -> Vec<(usize, usize)> {
        let whole =
            self.least_size(cut) - self.least_from[cut] + self.sizes[cut..].iter().sum::<Tokens>();
        let mut excess = whole.saturating_sub(room);
        let mut old_excess = excess.next_multiple_of((room / 4).max(1));
        let newest = self
            .messages
            .iter()
            .rposition(|message| message.role != Role::Tool)
            .unwrap_or_default();
        let mut trims = Vec::new();
        for (index, message) in self.messages.iter().enumerate().skip(cut) {
            let (size, spare) =
                (self.sizes[index], self.sizes[index].saturating_sub(TRIMMED_TOKENS));
            let wanted = if index > newest { excess } else { old_excess };
            if wanted > 0 && spare > 0 && message.role == Role::Tool {
                let taken = if index > newest { excess.min(spare) } else { spare };
                let bytes = message.content.text().len() as u64 * (spare - taken) / size;
                trims.push((index, TRIMMED_BYTES.max(bytes as usize)));
                excess = excess.saturating_sub(taken);
                old_excess = old_excess.saturating_sub(taken);
            }
        }
        trims
    }

    /// Builds the user message that replaces all before `cut`. It is a single message, since some
    /// chat templates require roles to alternate.
    pub fn head(&self, cut: usize, summary: &str) -> Message {
        let content = |index: Option<usize>| {
            index.filter(|index| *index < cut).map(|index| &self.messages[index].content)
        };
        let summary =
            Content::Text(format!("<summary of_earlier_messages>\n{summary}\n</summary>"));
        let parts = [content(self.opening), Some(&summary), content(self.goal)]
            .into_iter()
            .flatten()
            .flat_map(|content| match content {
                Content::Parts(parts) => parts.clone(),
                text => vec![Part::Text { text: text.text().into_owned() }],
            });
        Message { content: Content::of_parts(parts.collect()), ..Message::new(Role::User, "") }
    }

    /// Renders as many messages of `range` as fit in `room`, to be summarised. Also returns the
    /// index after the last one.
    pub fn transcript(&self, range: Range<usize>, room: Tokens) -> (String, usize) {
        let (mut text, mut used) = (String::new(), 0);
        for index in range.clone() {
            let message = &self.messages[index];
            let calls: String = message
                .tool_calls
                .iter()
                .map(|call| format!(" [calls {} {}]", call.function.name, call.function.arguments))
                .collect();
            // No byte counts as more than half a token.
            let most = if message.role == Role::Tool { 4 * TRIMMED_BYTES } else { usize::MAX }
                .min(2 * room as usize);
            let entry =
                abridged(&format!("{:?}: {}{calls}\n", message.role, message.content.text()), most);
            used += tokens::of_text(&entry);
            if used > room && index > range.start {
                return (text, index);
            }
            text += &entry;
        }
        (text, range.end)
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::ToolCall;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn most_steps_of_a_long_run_trim_what_the_step_before_trimmed() {
        let mut messages = vec![Message::new(Role::User, "goal")];
        let mut trims = Vec::new();
        for _ in 0..40 {
            messages.push(Message::new(Role::Assistant, ""));
            messages.push(Message::new(Role::Tool, "x".repeat(4000)));
            trims.push(History::new(&messages, 20_000).trims(0, 20_000));
        }
        trims.dedup();
        assert!((2..=6).contains(&trims.len()), "{} different prompts", trims.len());
    }

    proptest! {
        #[test]
        fn no_cut_parts_a_call_from_its_result_or_loses_the_goal(turns in prop::collection::vec((0..4usize, 0..3000usize), 1..20)) {
            let mut messages = vec![Message::new(Role::User, "goal 0")];
            let mut goal = "goal 0".to_owned();
            for (number, (calls, size)) in turns.into_iter().enumerate() {
                messages.push(Message { tool_calls: vec![ToolCall::default(); calls], ..Message::new(Role::Assistant, "") });
                messages.extend(vec![Message::new(Role::Tool, "x".repeat(size)); calls]);
                if calls == 0 {
                    goal = format!("goal {number}!");
                    messages.push(Message::new(Role::User, &goal));
                }
            }
            let history = History::new(&messages, 1000);
            for cut in history.cuts() {
                let kept: Vec<_> = [history.head(cut, "s")].into_iter().chain(messages[cut..].to_vec()).collect();
                let calls: usize = kept.iter().map(|message| message.tool_calls.len()).sum();
                prop_assert_eq!(calls, kept.iter().filter(|message| message.role == Role::Tool).count());
                prop_assert!(kept.iter().any(|message| message.content.text().contains(&goal)));
                prop_assert!(kept.last().unwrap().content.text().ends_with(&*messages.last().unwrap().content.text()));
            }
        }
    }
}
