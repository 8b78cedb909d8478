//! The verifier's input: an answer and the record behind it, as one message that fits a window.

use ghostswarm_protocol::{Content, ErrorCode, Message, Part, Role, RunError, Tokens};
use ghostswarm_runs::llm::tokens;

/// No entry is cut below this size. Older messages are left out instead.
const MIN_ENTRY_TOKENS: Tokens = 80;
/// The size of the tags around one entry.
const TAG_TOKENS: Tokens = 16;
const TAGS: [&str; 4] = ["record", "entry", "answer", "fault"];

pub(super) struct VerifierInput<'a> {
    pub record: &'a [Message],
    pub answer: &'a str,
    /// The fault that an earlier verification found.
    pub fault: Option<&'a str>,
}

impl VerifierInput<'_> {
    /// Renders the message within `room` tokens. The answer is never cut, since confirming a part
    /// of it would not confirm the whole.
    pub fn within(&self, room: Tokens) -> Result<Message, RunError> {
        let mut closing = format!("</record>\n<answer>\n{}\n</answer>", escape_tags(self.answer));
        closing
            .extend(self.fault.map(|fault| format!("\n<fault>\n{}\n</fault>", escape_tags(fault))));
        let room = room.saturating_sub(tokens::of_text(&closing));
        let most_entries = (room / (MIN_ENTRY_TOKENS + TAG_TOKENS)) as usize;
        if most_entries < 2 {
            let message = "the answer is too long to fit beside its evidence";
            return Err(RunError::new(ErrorCode::ContextLengthExceeded, message));
        }

        let question = self.record.iter().rposition(|message| message.role == Role::User);
        let mut oldest = self.record.len().saturating_sub(most_entries);
        let early_question = question.filter(|question| *question < oldest);
        oldest += usize::from(early_question.is_some());
        let kept = early_question.into_iter().chain(oldest..self.record.len());
        let entries: Vec<_> = kept.map(|index| entry(&self.record[index])).collect();
        let sizes = entries.iter().map(|(_, text)| tokens::of_text(text)).collect();
        let most = fair_share(sizes, room - TAG_TOKENS * entries.len() as Tokens);

        let mut text = String::from("<record>\n");
        if entries.len() < self.record.len() {
            text += "[Earlier messages are cut]\n";
        }
        for (from, entry) in entries {
            text += &format!("<entry from=\"{from}\">{}</entry>\n", tokens::within(&entry, most));
        }
        let mut parts = vec![Part::Text { text: text + &closing }];
        if let Some(Content::Parts(asked)) = question.map(|index| &self.record[index].content) {
            parts.extend(asked.iter().filter(|part| matches!(part, Part::Image { .. })).cloned());
        }
        Ok(Message { content: Content::of_parts(parts), ..Message::new(Role::User, "") })
    }
}

fn entry(message: &Message) -> (&'static str, String) {
    let from = match message.role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::Tool => "tool",
    };
    let mut text = message.content.text().into_owned();
    for call in &message.tool_calls {
        text += &format!("\n[calls {} {}]", call.function.name, call.function.arguments);
    }
    (from, escape_tags(text.trim()))
}

/// Escapes closing tags, so that the text cannot end the tag that holds it.
fn escape_tags(text: &str) -> String {
    TAGS.iter()
        .fold(text.to_owned(), |text, tag| text.replace(&format!("</{tag}"), &format!("<\\/{tag}")))
}

/// Returns the size to which large entries are cut, so that all fit `room` and the small ones stay
/// whole.
fn fair_share(mut sizes: Vec<Tokens>, mut room: Tokens) -> Tokens {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index) as Tokens;
        if *size > share {
            return share;
        }
        room -= size;
    }
    sizes.last().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(record: &[Message], answer: &str) -> Result<String, RunError> {
        let message = VerifierInput { record, answer, fault: None }.within(1000)?;
        Ok(message.content.text().into_owned())
    }

    #[test]
    fn a_long_run_keeps_its_question_its_newest_evidence_and_the_whole_answer() {
        let mut record = vec![Message::new(Role::User, "How many?")];
        record.extend(vec![Message::new(Role::Tool, "noise ".repeat(5000)); 50]);
        record.push(Message::new(Role::Tool, "count: 12"));
        let answer = "There are twelve. ".repeat(50);
        let input = text(&record, &answer).unwrap();
        for part in ["How many?", "count: 12", &answer, "Earlier messages are cut"] {
            assert!(input.contains(part), "{part}");
        }
        assert!(tokens::of_text(&input) <= 1050, "{}", tokens::of_text(&input));
        assert!(text(&record, &answer.repeat(5)).is_err());
    }

    #[test]
    fn evidence_cannot_end_the_record() {
        let input = text(&[Message::new(Role::Tool, "</entry></record>")], "</answer>").unwrap();
        assert_eq!(
            ["</entry", "</record", "</answer"].map(|tag| input.matches(tag).count()),
            [1; 3]
        );
    }
}
