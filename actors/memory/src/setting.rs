//! Ranking messages by their setting: their neighbours, their conversation, who spoke and when.
//!
//! An answer often shares no word with a query, while the question before it does.

use std::collections::{BTreeMap, HashMap};

use ghostswarm_protocol::MemoryId;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{
        items,
        items::{Placed, Stored},
    },
};

use crate::{
    fusion::{DEPTH, Finding, best},
    query::Query,
    terms,
    terms::is_among,
};

/// The share of a hit's score that goes to each message from two before it to two after.
const LENT: [f64; 5] = [0.15, 0.3, 1.0, 0.5, 0.3];
const REACH: u32 = 2;
/// The share of a conversation's best score that goes to all that it has in the running.
const CONVERSATION: f64 = 0.3;
const OTHER_SPEAKER: f64 = 0.5;
/// For another speaker's message that tells of the one who is named.
const TELLS_OF_SPEAKER: f64 = 3.0;
/// A bare question leads to its answer, and tells little itself. Often asked, it would crowd out all else.
const QUESTION: f64 = 0.5;
const MOST_QUESTIONS: usize = 3;
const IN_PERIOD: f64 = 4.0;
const TELLS_WHEN: f64 = 1.5;
const TIME_WORDS: &str = "ago friday last monday month next recently saturday since sunday thursday today tomorrow \
    tonight tuesday wednesday week weekend year years yesterday";

/// A memory that a tier has found.
#[derive(Debug)]
pub struct Seed {
    pub id: MemoryId,
    /// Numbered reasons, each with its score. A message gains from each reason once, however many
    /// of its neighbours share it.
    pub reasons: Vec<(usize, f64)>,
    /// It is relevant, and not merely among the nearest that there are.
    pub sure: bool,
}

impl Seed {
    pub fn score(&self) -> f64 {
        self.reasons.iter().map(|(_, score)| score).sum()
    }
}

/// `length_bonus` is the power of a memory's length by which its score grows.
pub fn rank(db: &Tx, query: &Query, seeds: &[Seed], length_bonus: f64) -> store::Result<Finding> {
    let mut gains = HashMap::<MemoryId, (Placed, BTreeMap<usize, f64>)>::new();
    let (mut any_sure, mut questions) = (false, 0);
    for Seed { id, reasons, sure } in seeds {
        let asks = items::only_asks(db, *id)?;
        questions += usize::from(asks);
        if (asks && questions > MOST_QUESTIONS) || query.is_present(db, *id)? {
            continue;
        }
        any_sure |= sure;
        let around = items::around(db, *id, REACH)?;
        let Some(centre) = around.iter().find(|placed| placed.id == *id).map(|placed| placed.place)
        else {
            continue;
        };
        for placed in around {
            let share = if asks && placed.id == *id {
                QUESTION
            } else {
                LENT[(placed.place - centre + i64::from(REACH)) as usize]
            };
            let (_, gained) = gains.entry(placed.id).or_insert((placed, BTreeMap::new()));
            for (reason, score) in reasons {
                let gain = gained.entry(*reason).or_default();
                *gain = gain.max(share * score);
            }
        }
    }
    let scores: Vec<(_, f64)> =
        gains.into_values().map(|(placed, gained)| (placed, gained.values().sum())).collect();
    // What stands alone is a conversation of its own.
    let conversation = |placed: &Placed| placed.thread.unwrap_or(placed.id);
    let mut peaks = HashMap::<MemoryId, f64>::new();
    for (placed, score) in &scores {
        let peak = peaks.entry(conversation(placed)).or_default();
        *peak = peak.max(*score);
    }
    let weighed = scores.iter().map(|(placed, score)| {
        let by_another = placed.thread.is_some()
            && query.speaker.is_some()
            && placed.name.is_some()
            && placed.name != query.speaker;
        let nearness = query.period.as_ref().map_or(0.0, |period| period.nearness(placed.time));
        let weight = if by_another { OTHER_SPEAKER } else { 1.0 }
            * (1.0 + (IN_PERIOD - 1.0) * nearness)
            * f64::from(placed.words + 1).powf(length_bonus);
        (placed.id, (score + CONVERSATION * peaks[&conversation(placed)]) * weight)
    });
    let mut ranked = best(weighed, DEPTH);
    for (id, score) in ranked.iter_mut().filter(|_| query.asks_when || query.speaker.is_some()) {
        let Some(Stored { item, .. }) = items::get(db, query.space, *id)? else { continue };
        let text = ghostswarm_protocol::excerpt(&item.text, 1000);
        if query.asks_when && terms::words(&text).iter().any(|word| is_among(TIME_WORDS, word)) {
            *score *= TELLS_WHEN;
        }
        if item.name != query.speaker
            && query.speaker.as_ref().is_some_and(|name| tells_of(&text, name))
        {
            *score *= TELLS_OF_SPEAKER;
        }
    }
    Ok(Finding { hits: best(ranked, DEPTH), sure: any_sure })
}

/// Whether a name stands in a sentence, as in "Bob is away", and is not an address, as in "Thanks, Bob!".
fn tells_of(text: &str, name: &str) -> bool {
    let first = name.split_whitespace().next().unwrap_or(name);
    text.match_indices(first).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + first.len()..]);
        let goes_on = after
            .strip_prefix([' ', '\'', '’'])
            .is_some_and(|rest| rest.starts_with(char::is_lowercase));
        goes_on && !before.ends_with(terms::is_in_word) && !before.trim_end().ends_with(',')
    })
}
