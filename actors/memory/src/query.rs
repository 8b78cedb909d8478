//! Parses a recall query into its terms, and the speaker and dates that it names.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, Owner};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, items, items::Digest, words},
};
use tokio::time::Instant;

use crate::{
    dates::Period,
    digest::digest,
    terms,
    terms::{is_in_word, is_listed_in},
    timeline::{USER, value_of},
};

/// Only the start and the end of a longer query are used.
const MAX_QUERY_BYTES: usize = 2000;
const MAX_TERMS: usize = 48;
/// Stems that phrase a request and say nothing about its topic.
const ASKING_WORDS: &str =
    "give help kind know like make mention need recall rememb say sort tell thing type want";

const TALKING_WORDS: &str = "ask chat discuss happen speak talk today";

#[derive(Debug)]
pub struct Query {
    pub id_range: OwnerIdRange,
    /// The end user's own name, which facts may have as their subject.
    pub user: Option<String>,
    pub now: DateTime<Utc>,
    pub words: Vec<String>,
    pub terms: Vec<String>,
    /// The terms to search for in messages. Speakers and dates are left out, because they affect
    /// the ranking instead.
    pub topic: Vec<String>,
    /// The text to embed. A speaker's name is replaced by "you", because speakers do not name
    /// themselves.
    pub embedding_text: String,
    /// The speaker that the query names, if it names exactly one.
    pub speaker: Option<String>,
    pub period: Option<Period>,
    /// The query asks for everything that was said in its period.
    pub asks_of_period: bool,
    pub asks_when: bool,
    pub deadline: Instant,
    /// The digests of the texts that are already in the model's prompt.
    pub already_in_prompt: HashSet<Digest>,
}

impl Query {
    pub fn read(
        db: &Tx,
        id_range: OwnerIdRange,
        owner: &Owner,
        text: &str,
        already_in_prompt: HashSet<Digest>,
        deadline: Instant,
    ) -> store::Result<Self> {
        let (text, now) = (ghostswarm_protocol::abridged(text, MAX_QUERY_BYTES), Utc::now());
        let (mut speakers, mut names, mut embedding_text) =
            (HashSet::new(), HashSet::new(), String::new());
        let mut tokens = text.split_inclusive(|character| !is_in_word(character)).peekable();
        while let Some(token) = tokens.next() {
            let word = token.trim_end_matches(|character| !is_in_word(character));
            let folded = terms::fold(word);
            let mut named = if terms::terms(word).is_empty() {
                Vec::new()
            } else {
                words::speakers(db, id_range, &folded)?
            };
            // A name of several words needs a capital, so that "billing" does not match "Billing
            // Support".
            named.retain(|name| word.starts_with(char::is_uppercase) || !name.trim().contains(' '));
            if named.is_empty() {
                embedding_text += token;
                continue;
            }
            speakers.extend(named);
            names.insert(folded);
            let is_s =
                |next: &&str| next.trim_end_matches(|character| !is_in_word(character)) == "s";
            match tokens.next_if(|next| token.ends_with(['\'', '’']) && is_s(next)) {
                Some(rest) => embedding_text.extend(["your", &rest[1..]]),
                None => embedding_text.extend(["you", &token[word.len()..]]),
            }
        }

        let words = terms::words(&text);
        let terms = distinct(&text);
        let is_vague =
            |term: &String| is_listed_in(ASKING_WORDS, term) || is_listed_in(TALKING_WORDS, term);
        // "today" names a period only in an otherwise vague query. In other queries it is more
        // often about plans.
        let today = terms.len() > 1
            && terms.iter().all(is_vague)
            && words.iter().any(|word| word == "today");
        let (period, date) = Period::named_in(&words, now.date_naive())
            .or(today.then(|| (Period::day(now.date_naive()), 0..0)))
            .unzip();
        let about = words.iter().enumerate().filter(|(at, word)| {
            !names.contains(*word) && !date.as_ref().is_some_and(|date| date.contains(at))
        });
        let mut topic =
            distinct(&about.map(|(_, word)| word.as_str()).collect::<Vec<_>>().join(" "));
        let asks_of_period = period.is_some() && topic.iter().all(is_vague);
        if !asks_of_period && topic.iter().any(|term| !is_listed_in(ASKING_WORDS, term)) {
            topic.retain(|term| !is_listed_in(ASKING_WORDS, term));
        } else {
            topic.clone_from(&terms);
        }
        Ok(Self {
            id_range,
            user: owner.user.as_deref().map(value_of),
            asks_of_period,
            now,
            asks_when: words.first().is_some_and(|first| first == "when")
                || words.starts_with(&["how".into(), "long".into()]),
            words,
            terms,
            topic,
            embedding_text,
            deadline,
            already_in_prompt,
            speaker: speakers.iter().next().filter(|_| speakers.len() == 1).cloned(),
            period,
        })
    }

    /// Whether a message is already in the prompt, or answers a message that is. Shown an old
    /// answer to the same question, the model would only repeat it.
    pub fn is_already_in_prompt(&self, db: &Tx, id: MemoryId) -> store::Result<bool> {
        Ok(!self.already_in_prompt.is_empty()
            && items::with_question(db, id)?
                .iter()
                .any(|text| self.already_in_prompt.contains(&digest([text.trim()]))))
    }

    pub fn is_user(&self, entity: &str) -> bool {
        entity == USER || self.user.as_deref() == Some(entity)
    }

    pub fn is_in_first_person(&self) -> bool {
        self.words.iter().any(|word| is_listed_in("i me my myself", word))
    }

    /// Whether the query is a general question about the user, such as "What do you know about me?"
    pub fn is_about_the_user_in_general(&self) -> bool {
        self.words.last().is_some_and(|word| is_listed_in("i me myself", word))
            && self.terms.iter().all(|term| is_listed_in(ASKING_WORDS, term))
    }

    /// Counts the query's terms that occur in `terms`.
    pub fn overlap(&self, terms: &[String]) -> usize {
        self.terms.iter().filter(|term| terms.contains(term)).count()
    }
}

fn distinct(text: &str) -> Vec<String> {
    let (mut terms, mut seen) = (terms::terms(text), HashSet::new());
    terms.retain(|term| seen.insert(term.clone()));
    if terms.len() > MAX_TERMS {
        terms.drain(MAX_TERMS / 2..terms.len() - MAX_TERMS / 2);
    }
    terms
}
