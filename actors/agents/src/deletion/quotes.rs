//! Detects whether a text quotes what is being forgotten, and redacts the sentences that do.

use std::collections::{HashMap, HashSet};

use ghostswarm_memory::{terms, words};
use ghostswarm_store::messages::FORGOTTEN;
use serde_json::Value;

/// In a message of at most this many terms, every term counts as a quote. In a longer one, only
/// names, numbers and sequences of terms do.
const SHORT_MESSAGE_TERMS: usize = 60;
/// A shorter lower-case word may be a stop word of a language for which we have no stop list.
const MIN_WORD_BYTES: usize = 4;
const PHRASE_TERMS: usize = 3;
const MIN_IDENTIFIER_BYTES: usize = 4;
/// In our own JSON, a single ASCII word is an id, a time or a tag, except under these keys.
const TEXT_KEYS: [&str; 10] = [
    "answer", "content", "message", "note", "reason", "result", "stderr", "stdout", "text",
    "thinking",
];
/// Values under these keys come from a model or a tool, so they are text whatever their shape.
const FREE_KEYS: [&str; 2] = ["arguments", "output"];
/// Values under these keys are never text, not even inside a stored response's `output`.
const TAG_KEYS: [&str; 4] = ["id", "role", "status", "type"];

/// The sentences and phrases that would reveal a forgotten text.
#[derive(Clone, Default)]
pub(super) struct Quotes {
    /// The words of whole sentences, indexed by their first two words.
    sentences: HashMap<[String; 2], HashSet<Vec<String>>>,
    /// Single terms, and sequences of terms joined by spaces.
    phrases: HashSet<String>,
}

impl Quotes {
    /// Counts any whole sentence of `text` as a quote.
    pub fn add_sentences(&mut self, text: &str) {
        for sentence in sentences(text).filter(|sentence| terms(sentence).len() >= 2) {
            let words = words(sentence);
            if let Some(start) = words.first_chunk::<2>() {
                self.sentences.entry(start.clone()).or_default().insert(words);
            }
        }
    }

    /// Counts any code, account number or similar identifier in `text` as a quote.
    pub fn add_identifiers(&mut self, text: &str) {
        self.phrases.extend(terms(text).into_iter().filter(|term| is_identifier(term)));
    }

    /// Counts the sentences, identifiers, names and phrases of `text` as quotes, so that a
    /// paraphrase is found too.
    pub fn add_content(&mut self, text: &str) {
        self.add_sentences(text);
        self.add_identifiers(text);
        let all = terms(text);
        self.phrases.extend(all.windows(PHRASE_TERMS).map(|run| run.join(" ")));
        let inner_words = sentences(text).flat_map(|each| each.split_whitespace().skip(1));
        let names = inner_words.filter(|word| word.starts_with(char::is_uppercase)).flat_map(terms);
        self.phrases.extend(names.filter(|term| term.chars().nth(1).is_some()));
        if all.len() <= SHORT_MESSAGE_TERMS {
            let is_number = |term: &str| term.len() > 1 && term.bytes().all(|b| b.is_ascii_digit());
            let is_word =
                |term: &str| term.len() >= MIN_WORD_BYTES && term.chars().nth(1).is_some();
            self.phrases.extend(all.into_iter().filter(|term| is_number(term) || is_word(term)));
        }
    }

    /// Returns a copy that matches only whole sentences and identifiers.
    pub fn exact(&self) -> Self {
        let identifiers = self.terms().filter(|term| is_identifier(term));
        Self { sentences: self.sentences.clone(), phrases: identifiers.cloned().collect() }
    }

    pub fn add_all(&mut self, other: &Self) {
        self.phrases.extend(other.phrases.iter().cloned());
        for (start, sentences) in &other.sentences {
            self.sentences.entry(start.clone()).or_default().extend(sentences.iter().cloned());
        }
    }

    /// Returns the single terms that count as quotes.
    pub fn terms(&self) -> impl Iterator<Item = &String> {
        self.phrases.iter().filter(|phrase| !phrase.contains(' '))
    }

    /// Stops counting `term` as a quote, because the user also used it in text that stays.
    pub fn allow(&mut self, term: &str) {
        self.phrases.remove(term);
    }

    pub fn are_in(&self, text: &str) -> bool {
        sentences(text).any(|sentence| self.are_in_sentence(sentence, &HashSet::new()))
    }

    /// Returns `text` with each quoting sentence replaced by a marker, or `None` if no sentence
    /// quotes. Terms in `allowed` do not count.
    pub fn redact(&self, text: &str, allowed: &HashSet<String>) -> Option<String> {
        let (mut redacted, mut changed) = (String::new(), false);
        for sentence in sentences(text) {
            if !self.are_in_sentence(sentence, allowed) {
                redacted += sentence;
                continue;
            }
            changed = true;
            if !redacted.trim_end().ends_with(FORGOTTEN) {
                redacted.extend([FORGOTTEN, &sentence[sentence.trim_end().len()..]]);
            }
        }
        changed.then_some(redacted)
    }

    /// Redacts the texts inside one of our JSON records, and keeps the record's shape.
    pub fn redact_json(&self, json: &str, allowed: &HashSet<String>) -> Option<String> {
        let mut value: Value = serde_json::from_str(json).ok()?;
        self.redact_value(&mut value, JsonPosition::Structure, allowed).then(|| value.to_string())
    }

    fn redact_value(
        &self,
        value: &mut Value,
        position: JsonPosition,
        allowed: &HashSet<String>,
    ) -> bool {
        let redacted = match value {
            Value::Array(items) => {
                let each = items.iter_mut().map(|item| self.redact_value(item, position, allowed));
                return each.filter(|changed| *changed).count() > 0;
            }
            Value::Object(fields) => {
                let each = fields
                    .iter_mut()
                    .map(|(key, field)| self.redact_value(field, position.under(key), allowed));
                return each.filter(|changed| *changed).count() > 0;
            }
            // A call's arguments are JSON in a string, and servers refuse them if they are not.
            Value::String(text) => match serde_json::from_str::<Value>(text) {
                Ok(mut inner) if inner.is_object() => self
                    .redact_value(&mut inner, JsonPosition::Free, allowed)
                    .then(|| inner.to_string()),
                _ if position == JsonPosition::Structure
                    && text.bytes().all(|b| b.is_ascii_graphic()) =>
                {
                    None
                }
                _ => self.redact(text, allowed),
            },
            Value::Number(number) if position == JsonPosition::Free => {
                self.redact(&number.to_string(), allowed)
            }
            _ => None,
        };
        redacted.map(|text| *value = text.into()).is_some()
    }

    fn are_in_sentence(&self, sentence: &str, allowed: &HashSet<String>) -> bool {
        let (words, terms) = (words(sentence), terms(sentence));
        let starts_at = |at: usize| {
            let found = words[at..].first_chunk::<2>().and_then(|start| self.sentences.get(start));
            found.into_iter().flatten().any(|sentence| words[at..].starts_with(sentence))
        };
        (0..words.len()).any(starts_at)
            || terms.iter().any(|term| self.phrases.contains(term) && !allowed.contains(term))
            || terms.windows(PHRASE_TERMS).any(|run| self.phrases.contains(&run.join(" ")))
    }
}

/// The kind of position that a value has in a JSON record, which decides whether it is treated as
/// text.
#[derive(Clone, Copy, PartialEq)]
enum JsonPosition {
    Structure,
    Text,
    Free,
}

impl JsonPosition {
    fn under(self, key: &str) -> Self {
        match key {
            _ if TAG_KEYS.contains(&key) => Self::Structure,
            _ if self == Self::Free || FREE_KEYS.contains(&key) => Self::Free,
            _ if TEXT_KEYS.contains(&key) => Self::Text,
            _ => Self::Structure,
        }
    }
}

/// Whether a message is specific enough that the same words elsewhere repeat it. A generic
/// instruction such as "make it shorter" is not.
pub(super) fn is_distinctive(text: &str) -> bool {
    let words = words(text);
    words.len() > PHRASE_TERMS || words.iter().any(|word| is_identifier(word))
}

/// Whether a term holds a digit and is neither a small number nor a year.
fn is_identifier(term: &str) -> bool {
    let is_year = term.parse().is_ok_and(|year: u32| (1900..2100).contains(&year));
    term.len() >= MIN_IDENTIFIER_BYTES && term.contains(|c: char| c.is_ascii_digit()) && !is_year
}

/// Splits `text` into sentences. Each keeps its trailing space, so that joining them gives `text`
/// again.
fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    text.split_inclusive(move |character: char| {
        let ends = "\n。！？".contains(character)
            || (character.is_whitespace() && ".!?".contains(previous));
        previous = character;
        ends
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(text: &str) -> Quotes {
        let mut quotes = Quotes::default();
        quotes.add_content(text);
        quotes
    }

    #[test]
    fn only_the_sentences_that_quote_are_taken_out() {
        let redact =
            |text| of("My door code is 8812").redact(text, &terms("code").into_iter().collect());
        assert_eq!(redact("Sunny. It is 8812!\nBye").unwrap(), "Sunny. [forgotten]\nBye");
        assert_eq!(redact("Here is the code. Pi is 3.8"), None);
        assert_eq!(redact("You said: my door code is 8812").unwrap(), "[forgotten]");
        assert!(of("我的门锁密码是天王盖地虎").are_in("好的，天王盖地虎。"));
    }

    #[test]
    fn a_long_message_is_known_by_its_names_numbers_and_phrases_but_not_by_single_words() {
        let quotes =
            of(&"Yesterday I finally saw Dr Okafor about the pain in my left knee, and she \
                          wrote prescription RX7731 for twelve weeks of physical therapy in 2026. "
                .repeat(5));
        for text in ["Ask Okafor", "It is rx7731", "Twelve weeks of physical therapy is long"] {
            assert!(quotes.are_in(text), "{text}");
        }
        assert!(!quotes.are_in("Yesterday's pain was in 2026, and therapy takes weeks."));
    }

    #[test]
    fn a_record_keeps_its_tags_and_its_arguments_stay_json() {
        let record = |text: &str, code: Value| {
            let arguments = json!({"code": code, "door": 1}).to_string();
            json!({"finish_reason": "stop", "tokens": 8812, "text": text, "arguments": arguments})
        };
        let stored = record("stop", json!(8812)).to_string();
        let redacted = of("Stop at 8812").redact_json(&stored, &HashSet::new()).unwrap();
        assert_eq!(redacted, record(FORGOTTEN, json!(FORGOTTEN)).to_string());
    }
}
