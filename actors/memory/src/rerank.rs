//! Reranks matching messages by their context: their neighbours, their conversation, their speaker
//! and their time.
//!
//! Context matters because an answer often shares no word with a query, while the question before
//! it does.

use std::collections::{BTreeMap, HashMap};

use ghostswarm_protocol::MemoryId;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{
        items,
        items::{RankingFields, Stored},
    },
};

use crate::{
    fusion::{DEPTH, TierResult, best},
    query::Query,
    terms,
    terms::is_listed_in,
};

/// The share of a match's score that goes to each message from two before it to two after it.
const NEIGHBOUR_SHARES: [f64; 5] = [0.15, 0.3, 1.0, 0.5, 0.3];
const NEIGHBOUR_RADIUS: u32 = 2;
/// The share of a conversation's best score that is added to each of its scored messages.
const CONVERSATION_SHARE: f64 = 0.3;
const OTHER_SPEAKER_WEIGHT: f64 = 0.5;
/// The boost for another speaker's message about the speaker that the query names.
const ABOUT_SPEAKER_BOOST: f64 = 3.0;
/// The weight of a message that is only a question. It leads to its answer but says little itself,
/// and a frequent question would crowd out other results.
const QUESTION_WEIGHT: f64 = 0.5;
const MAX_QUESTIONS: usize = 3;
const IN_PERIOD_BOOST: f64 = 4.0;
const TIME_WORD_BOOST: f64 = 1.5;
const TIME_WORDS: &str = "ago friday last monday month next recently saturday since sunday thursday today tomorrow \
    tonight tuesday wednesday week weekend year years yesterday";

/// A memory that a search matched, before reranking.
#[derive(Debug)]
pub struct Candidate {
    pub id: MemoryId,
    /// The reasons for the match, such as query terms, each with a number and a score. A message
    /// gains from each signal once, however many of its neighbours share it.
    pub signals: Vec<(usize, f64)>,
    /// The memory is judged relevant, and not merely among the nearest available.
    pub confident: bool,
}

impl Candidate {
    pub fn score(&self) -> f64 {
        self.signals.iter().map(|(_, score)| score).sum()
    }
}

/// Ranks the candidates and their neighbours. Each score is multiplied by the memory's length to
/// the power of `length_bonus`.
pub fn rank(
    db: &Tx,
    query: &Query,
    candidates: &[Candidate],
    length_bonus: f64,
) -> store::Result<TierResult> {
    let mut gains = HashMap::<MemoryId, (RankingFields, BTreeMap<usize, f64>)>::new();
    let (mut any_confident, mut questions) = (false, 0);
    for Candidate { id, signals, confident } in candidates {
        let asks = items::is_only_a_question(db, *id)?;
        questions += usize::from(asks);
        if (asks && questions > MAX_QUESTIONS) || query.is_already_in_prompt(db, *id)? {
            continue;
        }
        any_confident |= confident;
        let around = items::around(db, *id, NEIGHBOUR_RADIUS)?;
        let Some(centre) =
            around.iter().find(|placed| placed.id == *id).map(|placed| placed.position)
        else {
            continue;
        };
        for placed in around {
            let share = if asks && placed.id == *id {
                QUESTION_WEIGHT
            } else {
                NEIGHBOUR_SHARES[(placed.position - centre + i64::from(NEIGHBOUR_RADIUS)) as usize]
            };
            let (_, gained) = gains.entry(placed.id).or_insert((placed, BTreeMap::new()));
            for (signal, score) in signals {
                let gain = gained.entry(*signal).or_default();
                *gain = gain.max(share * score);
            }
        }
    }
    let scores: Vec<(_, f64)> =
        gains.into_values().map(|(placed, gained)| (placed, gained.values().sum())).collect();
    // A memory outside any conversation counts as a conversation of its own.
    let conversation = |placed: &RankingFields| placed.thread.unwrap_or(placed.id);
    let mut peaks = HashMap::<MemoryId, f64>::new();
    for (placed, score) in &scores {
        let peak = peaks.entry(conversation(placed)).or_default();
        *peak = peak.max(*score);
    }
    let weighted = scores.iter().map(|(placed, score)| {
        let by_another = placed.thread.is_some()
            && query.speaker.is_some()
            && placed.name.is_some()
            && placed.name != query.speaker;
        let proximity = query.period.as_ref().map_or(0.0, |period| period.proximity(placed.time));
        let weight = if by_another { OTHER_SPEAKER_WEIGHT } else { 1.0 }
            * (1.0 + (IN_PERIOD_BOOST - 1.0) * proximity)
            * f64::from(placed.words + 1).powf(length_bonus);
        (placed.id, (score + CONVERSATION_SHARE * peaks[&conversation(placed)]) * weight)
    });
    let mut ranked = best(weighted, DEPTH);
    for (id, score) in ranked.iter_mut().filter(|_| query.asks_when || query.speaker.is_some()) {
        let Some(Stored { item, .. }) = items::get(db, query.id_range, *id)? else {
            continue;
        };
        let text = ghostswarm_protocol::excerpt(&item.text, 1000);
        if query.asks_when && terms::words(&text).iter().any(|word| is_listed_in(TIME_WORDS, word))
        {
            *score *= TIME_WORD_BOOST;
        }
        if item.name != query.speaker
            && query.speaker.as_ref().is_some_and(|name| talks_about(&text, name))
        {
            *score *= ABOUT_SPEAKER_BOOST;
        }
    }
    Ok(TierResult { hits: best(ranked, DEPTH), confident: any_confident })
}

/// Whether the text talks about a person, as in "Bob is away", and does not just address them, as
/// in "Thanks, Bob!".
fn talks_about(text: &str, name: &str) -> bool {
    let first = name.split_whitespace().next().unwrap_or(name);
    text.match_indices(first).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + first.len()..]);
        let goes_on = after
            .strip_prefix([' ', '\'', '’'])
            .is_some_and(|rest| rest.starts_with(char::is_lowercase));
        goes_on && !before.ends_with(terms::is_in_word) && !before.trim_end().ends_with(',')
    })
}
