//! What a query asks for: its terms, and the speaker and dates that it names.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, Owner};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, items, items::Digest, words},
};
use tokio::time::Instant;

use crate::{
    dates::Period,
    terms,
    terms::{is_among, is_in_word},
    tier::digest,
    timeline::{USER, value_of},
};

/// Of a longer query, the start and the end count.
const LONGEST: usize = 2000;
const MOST_TERMS: usize = 48;
/// They say how to answer, not what about.
const ASKING_WORDS: &str =
    "give help kind know like make mention need recall rememb say sort tell thing type want";

const TALKING_WORDS: &str = "ask chat discuss happen speak talk today";

#[derive(Debug)]
pub struct Query {
    pub space: Space,
    /// The end user's own name, which facts may have as their subject.
    pub user: Option<String>,
    pub now: DateTime<Utc>,
    pub words: Vec<String>,
    pub terms: Vec<String>,
    /// The terms to look for in what was said: neither speakers nor dates, which rank instead.
    pub topic: Vec<String>,
    /// The text to embed. Speakers do not name themselves, so they are "you" here.
    pub addressed: String,
    /// The one speaker whom it names.
    pub speaker: Option<String>,
    pub period: Option<Period>,
    /// It asks for whatever was said in its period.
    pub asks_of_period: bool,
    pub asks_when: bool,
    pub deadline: Instant,
    /// The digests of the texts that the model has before it anyway.
    pub present: HashSet<Digest>,
}

impl Query {
    pub fn read(
        db: &Tx,
        space: Space,
        owner: &Owner,
        text: &str,
        present: HashSet<Digest>,
        deadline: Instant,
    ) -> store::Result<Self> {
        let (text, now) = (ghostswarm_protocol::abridged(text, LONGEST), Utc::now());
        let (mut speakers, mut names, mut addressed) =
            (HashSet::new(), HashSet::new(), String::new());
        let mut pieces = text.split_inclusive(|character| !is_in_word(character)).peekable();
        while let Some(piece) = pieces.next() {
            let word = piece.trim_end_matches(|character| !is_in_word(character));
            let folded = terms::fold(word);
            let mut named = if terms::terms(word).is_empty() {
                Vec::new()
            } else {
                words::speakers(db, space, &folded)?
            };
            // "Billing Support" is not named by "billing".
            named.retain(|name| word.starts_with(char::is_uppercase) || !name.trim().contains(' '));
            if named.is_empty() {
                addressed += piece;
                continue;
            }
            speakers.extend(named);
            names.insert(folded);
            let is_s =
                |next: &&str| next.trim_end_matches(|character| !is_in_word(character)) == "s";
            match pieces.next_if(|next| piece.ends_with(['\'', '’']) && is_s(next)) {
                Some(rest) => addressed.extend(["your", &rest[1..]]),
                None => addressed.extend(["you", &piece[word.len()..]]),
            }
        }

        let words = terms::words(&text);
        let terms = distinct(&text);
        let is_vague =
            |term: &String| is_among(ASKING_WORDS, term) || is_among(TALKING_WORDS, term);
        // Elsewhere "today" is more often about what is to come.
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
        if !asks_of_period && topic.iter().any(|term| !is_among(ASKING_WORDS, term)) {
            topic.retain(|term| !is_among(ASKING_WORDS, term));
        } else {
            topic.clone_from(&terms);
        }
        Ok(Self {
            space,
            user: owner.user.as_deref().map(value_of),
            asks_of_period,
            now,
            asks_when: words.first().is_some_and(|first| first == "when")
                || words.starts_with(&["how".into(), "long".into()]),
            words,
            terms,
            topic,
            addressed,
            deadline,
            present,
            speaker: speakers.iter().next().filter(|_| speakers.len() == 1).cloned(),
            period,
        })
    }

    /// Whether a message is before the model already, or answers one that is. An old answer to the
    /// same question would only be given again.
    pub fn is_present(&self, db: &Tx, id: MemoryId) -> store::Result<bool> {
        Ok(!self.present.is_empty()
            && items::with_question(db, id)?
                .iter()
                .any(|text| self.present.contains(&digest([text.trim()]))))
    }

    pub fn is_user(&self, entity: &str) -> bool {
        entity == USER || self.user.as_deref() == Some(entity)
    }

    pub fn is_in_first_person(&self) -> bool {
        self.words.iter().any(|word| is_among("i me my myself", word))
    }

    /// Like "What do you know about me?"
    pub fn is_about_the_user_at_large(&self) -> bool {
        self.words.last().is_some_and(|word| is_among("i me myself", word))
            && self.terms.iter().all(|term| is_among(ASKING_WORDS, term))
    }

    /// How many of its terms a text holds.
    pub fn overlap(&self, terms: &[String]) -> usize {
        self.terms.iter().filter(|term| terms.contains(term)).count()
    }
}

fn distinct(text: &str) -> Vec<String> {
    let (mut terms, mut seen) = (terms::terms(text), HashSet::new());
    terms.retain(|term| seen.insert(term.clone()));
    if terms.len() > MOST_TERMS {
        terms.drain(MOST_TERMS / 2..terms.len() - MOST_TERMS / 2);
    }
    terms
}
