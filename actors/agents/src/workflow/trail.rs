//! What a goal's prompt holds of its past: the last steps whole, a line for each older one, and
//! the older ones that bear most on the work at hand. No model is called.

use std::collections::HashSet;

use ghostswarm_memory as memory;
use ghostswarm_protocol::{Content, Message, Role, Tokens, abridged, excerpt, quoted};
use ghostswarm_runs::llm::tokens;

const LARGEST_ROOM: Tokens = 16_000;
const LAST_STEPS: usize = 2;
const KEPT_BYTES: usize = 2000;
const LINE_CHARS: usize = 160;
const MOST_RECALLED: usize = 4;

struct Older {
    text: String,
    terms: HashSet<String>,
}

#[derive(Default)]
pub(super) struct Trail {
    /// The first user message as it began.
    opening: Option<String>,
    older: Vec<Older>,
}

impl Trail {
    /// Once the steps outgrow their room, moves the older half out. Between two such times the
    /// prompt only grows at its end, so a provider's cache still hits.
    pub fn fold(&mut self, messages: &mut Vec<Message>, window: Option<Tokens>) {
        let room = window.map_or(LARGEST_ROOM, |window| LARGEST_ROOM.min(window / 3));
        let Some(first) = messages.iter().position(|message| message.role == Role::User) else {
            return;
        };
        let size = |steps: &[Message]| steps.iter().map(tokens::of_message).sum::<Tokens>();
        let mut steps: Vec<_> =
            messages[first + 1..].chunk_by(|_, next| next.role != Role::Assistant).collect();
        let mut left = size(&messages[first + 1..]);
        if left <= room || steps.len() <= LAST_STEPS {
            return;
        }
        let mut moved = 0;
        while left > room / 2 && steps.len() > LAST_STEPS {
            let step = steps.remove(0);
            (left, moved) = (left - size(step), moved + step.len());
            let whole = in_words(step);
            let text = format!("{}. {}", self.older.len() + 1, abridged(&whole, KEPT_BYTES));
            self.older.push(Older { terms: memory::terms(&text).into_iter().collect(), text });
        }
        messages.drain(first + 1..first + 1 + moved);
        let opening =
            self.opening.get_or_insert_with(|| messages[first].content.text().into()).clone();
        let at_hand = format!("{opening} {}", in_words(&messages[first + 1..]));
        messages[first].content =
            Content::Text(format!("{opening}\n\n{}", self.digest(&at_hand, room as usize)));
    }

    /// Each of its two parts has at most `bytes`.
    fn digest(&self, at_hand: &str, bytes: usize) -> String {
        let fitting = |texts: &mut dyn Iterator<Item = String>| {
            let mut used = 0;
            let fits = |text: &String| {
                used += text.len();
                used <= bytes
            };
            texts.take_while(fits).collect::<Vec<_>>()
        };
        let line = |step: &Older| excerpt(&step.text, LINE_CHARS).replace('\n', " ");
        let mut lines = fitting(&mut self.older.iter().rev().map(line));
        lines.reverse();

        let wanted: HashSet<_> = memory::terms(at_hand).into_iter().collect();
        let rarity = |term: &String| {
            let steps = self.older.iter().filter(|step| step.terms.contains(term)).count();
            (self.older.len() as f64 / steps as f64).ln()
        };
        let mut ranked: Vec<(f64, _)> = self
            .older
            .iter()
            .map(|step| (step.terms.intersection(&wanted).map(rarity).sum(), step))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let recalled = fitting(
            &mut ranked.iter().take(MOST_RECALLED).map(|(_, step)| abridged(&step.text, bytes)),
        );
        format!(
            "Your earlier steps, in short:\n{}Those that bear most on the work at hand:\n{}",
            quoted("tool_output", &lines.join("\n")),
            quoted("tool_output", &recalled.join("\n\n"))
        )
    }
}

/// Calls first, since a line shows only the start.
fn in_words(messages: &[Message]) -> String {
    let calls = messages.iter().flat_map(|message| &message.tool_calls);
    let calls = calls.map(|call| {
        format!("{} {}", call.function.name, excerpt(&call.function.arguments, KEPT_BYTES / 4))
    });
    let texts = messages.iter().map(|message| {
        message.content.text().replace("<tool_output>\n", "").replace("\n</tool_output>", "")
    });
    calls.chain(texts).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}
