//! Compacts a goal's prompt without a model call. The prompt keeps the latest steps in full, one
//! line for each older step, and the older steps that are most relevant to the current work.

use std::collections::HashSet;

use ghostswarm_memory as memory;
use ghostswarm_protocol::{Content, Message, Role, Tokens, abridged, excerpt, quoted};
use ghostswarm_runs::llm::tokens;

/// The most tokens that the full steps may take, however large the model's context window is.
const MAX_STEP_TOKENS: Tokens = 16_000;
/// This many of the latest steps are never compacted.
const STEPS_KEPT_IN_FULL: usize = 2;
const KEPT_BYTES: usize = 2000;
const LINE_CHARS: usize = 160;
const MAX_RECALLED_STEPS: usize = 4;

struct CompactedStep {
    text: String,
    terms: HashSet<String>,
}

#[derive(Default)]
pub(super) struct Compactor {
    /// The original text of the first user message, to which the digest is appended.
    opening: Option<String>,
    compacted: Vec<CompactedStep>,
}

impl Compactor {
    /// Once the steps exceed their token limit, replaces the older half with a digest. Between two
    /// compactions the prompt grows only at its end, so a provider's prompt cache still hits.
    pub fn compact(&mut self, messages: &mut Vec<Message>, window: Option<Tokens>) {
        let limit = window.map_or(MAX_STEP_TOKENS, |window| MAX_STEP_TOKENS.min(window / 3));
        let Some(first) = messages.iter().position(|message| message.role == Role::User) else {
            return;
        };
        let size = |steps: &[Message]| steps.iter().map(tokens::of_message).sum::<Tokens>();
        let mut steps: Vec<_> =
            messages[first + 1..].chunk_by(|_, next| next.role != Role::Assistant).collect();
        let mut left = size(&messages[first + 1..]);
        if left <= limit || steps.len() <= STEPS_KEPT_IN_FULL {
            return;
        }
        let mut moved = 0;
        while left > limit / 2 && steps.len() > STEPS_KEPT_IN_FULL {
            let step = steps.remove(0);
            (left, moved) = (left - size(step), moved + step.len());
            let rendered = render(step);
            let text = format!("{}. {}", self.compacted.len() + 1, abridged(&rendered, KEPT_BYTES));
            self.compacted
                .push(CompactedStep { terms: memory::terms(&text).into_iter().collect(), text });
        }
        messages.drain(first + 1..first + 1 + moved);
        let opening =
            self.opening.get_or_insert_with(|| messages[first].content.text().into()).clone();
        let current_work = format!("{opening} {}", render(&messages[first + 1..]));
        messages[first].content =
            Content::Text(format!("{opening}\n\n{}", self.digest(&current_work, limit as usize)));
    }

    /// Returns one line for each older step, followed by the steps that share the rarest terms with
    /// `current_work`. Each of the two parts has at most `bytes` bytes.
    fn digest(&self, current_work: &str, bytes: usize) -> String {
        let fitting = |texts: &mut dyn Iterator<Item = String>| {
            let mut used = 0;
            let fits = |text: &String| {
                used += text.len();
                used <= bytes
            };
            texts.take_while(fits).collect::<Vec<_>>()
        };
        let line = |step: &CompactedStep| excerpt(&step.text, LINE_CHARS).replace('\n', " ");
        let mut lines = fitting(&mut self.compacted.iter().rev().map(line));
        lines.reverse();

        let wanted: HashSet<_> = memory::terms(current_work).into_iter().collect();
        let rarity = |term: &String| {
            let steps = self.compacted.iter().filter(|step| step.terms.contains(term)).count();
            (self.compacted.len() as f64 / steps as f64).ln()
        };
        let mut ranked: Vec<(f64, _)> = self
            .compacted
            .iter()
            .map(|step| (step.terms.intersection(&wanted).map(rarity).sum(), step))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let recalled = fitting(
            &mut ranked
                .iter()
                .take(MAX_RECALLED_STEPS)
                .map(|(_, step)| abridged(&step.text, bytes)),
        );
        format!(
            "Your earlier steps, in short:\n{}Those that bear most on the work at hand:\n{}",
            quoted("tool_output", &lines.join("\n")),
            quoted("tool_output", &recalled.join("\n\n"))
        )
    }
}

/// Renders messages as text. Tool calls come first, because a step's line in the digest shows only
/// its start.
fn render(messages: &[Message]) -> String {
    let calls = messages.iter().flat_map(|message| &message.tool_calls);
    let calls = calls.map(|call| {
        format!("{} {}", call.function.name, excerpt(&call.function.arguments, KEPT_BYTES / 4))
    });
    let texts = messages.iter().map(|message| {
        message.content.text().replace("<tool_output>\n", "").replace("\n</tool_output>", "")
    });
    calls.chain(texts).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOAL: &str = "Goal: Find the vault combination";

    fn step(number: usize) -> [Message; 2] {
        let mut text: String = (0..100).map(|word| format!("w{number}x{word} ")).collect();
        if number == 2 {
            text += "The vault combination is 4711.";
        }
        [
            Message::new(Role::Assistant, format!("Reading {number}.txt")),
            Message::new(Role::User, text),
        ]
    }

    #[test]
    fn a_long_run_keeps_its_goal_its_last_step_and_the_old_step_that_matters() {
        let (mut compactor, mut messages) =
            (Compactor::default(), vec![Message::new(Role::User, GOAL)]);
        for number in 0..30 {
            messages.extend(step(number));
            compactor.compact(&mut messages, Some(12_000));
            assert!(messages[1..].iter().map(tokens::of_message).sum::<Tokens>() <= 4000);
        }
        let opening = messages[0].content.text();
        assert!(opening.starts_with(GOAL) && opening.contains("vault combination is 4711"));
        assert_eq!(opening.matches("Your earlier steps").count(), 1);
        assert!(messages.last().unwrap().content.text().contains("w29x99"));
    }

    #[test]
    fn the_latest_steps_stay_in_full_however_small_the_window_is() {
        let (mut compactor, mut messages) =
            (Compactor::default(), vec![Message::new(Role::User, GOAL)]);
        messages.extend((0..STEPS_KEPT_IN_FULL).flat_map(step));
        compactor.compact(&mut messages, Some(30));
        assert_eq!(messages.len(), 1 + 2 * STEPS_KEPT_IN_FULL);
        assert_eq!(messages[0].content.text(), GOAL);
    }
}
