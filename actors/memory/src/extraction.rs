//! Fact extraction: the prompt that asks a model for the facts in some messages, and the check that
//! the messages support each fact in its reply.

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use ghostswarm_protocol::{Fact, MemoryId, Message, Prompt, Role, Statement, structured::finding};
use ghostswarm_store::memory::items::Stored;
use serde::Deserialize;

use crate::{chunks, terms, timeline, validation::check_statement};

const INSTRUCTIONS: &str = include_str!("../../prompts/extract.md");
const PREDICATES_SHOWN: usize = 40;
const MAX_FACTS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Extracted {
    pub statement: Statement,
    pub importance: f64,
    pub source: MemoryId,
    pub said_at: DateTime<Utc>,
}

#[derive(Deserialize)]
struct ExtractedFact {
    message: usize,
    subject: String,
    predicate: String,
    object: String,
    many: Option<bool>,
    ended: Option<bool>,
    since: Option<String>,
    importance: f64,
}

/// Builds the extraction prompt. It lists the predicates of the `known` facts, so that the model
/// words a change like the fact that it changes. `is_part` marks the messages as excerpts of a
/// longer one.
pub fn prompt(messages: &[Stored], is_part: bool, known: &[Fact]) -> Prompt {
    let mut predicates: Vec<_> = Vec::new();
    for predicate in known.iter().map(|fact| ghostswarm_protocol::excerpt(&fact.predicate, 40)) {
        if predicates.len() < PREDICATES_SHOWN && !predicates.contains(&predicate) {
            predicates.push(predicate);
        }
    }
    let mut lines: Vec<_> = (!predicates.is_empty())
        .then(|| format!("Use these predicates where they fit: {}\n", predicates.join(", ")))
        .into_iter()
        .collect();
    lines.extend(messages.iter().zip(1..).map(|(Stored { item, .. }, number)| {
        let (writer, day) = (item.name.as_deref().unwrap_or("user"), item.time.date_naive());
        let part = if is_part || chunks::is_chunk(item) { " (an excerpt)" } else { "" };
        format!("{number}. {writer}, on {day}{part}: {}", ghostswarm_protocol::to_json(&item.text))
    }));
    Prompt::of(vec![
        Message::new(Role::System, INSTRUCTIONS.trim_end()),
        Message::new(Role::User, lines.join("\n")),
    ])
}

/// Parses the model's reply, or returns `None` if it contains no JSON object with a list of
/// `facts`. If it contains several, the last one counts. A fact whose object is not in its message
/// is left out.
pub fn read(reply: &str, messages: &[Stored]) -> Option<Vec<Extracted>> {
    let listed = finding::json_in(reply, false).into_iter().rev().find_map(|found| {
        let value = found.value.ok()?;
        // A model may wrap the object in an array.
        value.get("facts").or_else(|| value[0].get("facts"))?.as_array().cloned()
    })?;
    let words: Vec<_> = messages.iter().map(|message| stems(&message.item.text)).collect();
    let validated = |raw_fact: serde_json::Value| {
        let ExtractedFact { message, subject, predicate, object, many, ended, since, importance } =
            serde_json::from_value(raw_fact).ok()?;
        let index = message.checked_sub(1)?;
        let (Stored { id, item, .. }, named) = (messages.get(index)?, stems(&object));
        let found = named.iter().filter(|word| words[index].contains(word)).count();
        // For a change on the day of the message, use the message's time, which can order two
        // changes of one day.
        let since = since
            .and_then(|day| day.parse::<NaiveDate>().ok())
            .filter(|day| *day != item.time.date_naive());
        let time = since.map_or(item.time, |day| day.and_time(NaiveTime::MIN).and_utc());
        let mut statement =
            Statement { subject, predicate, object, time, many, ended: ended.unwrap_or_default() };
        // Ignore the model's `many` here, so that a wrong guess cannot make one medicine or allergy
        // end another.
        if timeline::has_several(&statement) {
            statement.many = None;
        }
        (2 * found > named.len() && check_statement(&statement).is_ok()).then_some(Extracted {
            statement,
            importance,
            source: *id,
            said_at: item.time,
        })
    };
    Some(listed.into_iter().take(MAX_FACTS).filter_map(validated).collect())
}

fn stems(text: &str) -> Vec<String> {
    Some(terms::terms(text)).filter(|terms| !terms.is_empty()).unwrap_or_else(|| terms::words(text))
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::MemoryKind;
    use ghostswarm_store::memory::items::Item;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_facts_that_the_message_supports_are_kept() {
        let item =
            Item::new(MemoryKind::Message, chrono::Utc::now(), "We moved to Porto in 2020".into());
        let messages = [Stored { id: MemoryId(7), item, thread: None }];
        let raw_fact = |message, object| json!({"message": message, "subject": "user", "predicate": "lives in", "object": object, "since": "2020-01-01", "importance": 8});
        let facts = json!({"facts": [raw_fact(1, "porto"), raw_fact(1, "Lyon"), raw_fact(2, "Porto"), raw_fact(0, "Porto"), raw_fact(1, ""), 5]});
        let found = read(&format!("```json\n{facts}\n```"), &messages).unwrap();
        let found: Vec<_> = found
            .iter()
            .map(|fact| (&*fact.statement.object, fact.statement.time.timestamp()))
            .collect();
        assert_eq!(found, [("porto", 1_577_836_800)]);
        for reply in ["Sure!", "} {", "{\"facts\": [{\"message\": 1}", "{\"facts\": 3}"] {
            assert_eq!(read(reply, &messages), None, "{reply}");
        }
        for reply in [format!("In the {{asked}} form: {facts} Done :}}"), format!("[{facts}]")] {
            assert_eq!(read(&reply, &messages).map(|found| found.len()), Some(1), "{reply}");
        }
    }
}
