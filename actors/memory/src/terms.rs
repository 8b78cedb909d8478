//! Turns text into the terms that are indexed and searched for.
//!
//! Stored memories keep the terms that they were indexed with, so a change here makes them harder
//! to find.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

const MAX_WORD_BYTES: usize = 64;

const FUNCTION_WORDS: &str = "a about after again all also am an and any are as at be because been before being both \
    but by can could d did didn do does doesn doing don for from had has have having he her here hers him his how i if \
    in into is isn it its just ll m me might more most my myself no nor not of on only or other our out over re s she \
    should so some such t than that the their them then there these they this those to too up us ve very was we were \
    what when where which while who whom whose why will with would you your";

const PLEASANTRIES: &str =
    "bye cheers goodbye hello hey hi ok okay please thank thanks yeah yep yes";
/// Words that may be part of a pleasantry, but carry meaning elsewhere.
const WITH_PLEASANTRIES: &str =
    "afternoon cool evening good great lot morning much nice night sure today";

/// Irregular forms with their base forms, which the stemmer cannot derive.
const IRREGULAR: &str = "ate:eat began:begin begun:begin bought:buy broke:break broken:break brought:bring built:build \
    came:come caught:catch children:child chose:choose drew:draw drove:drive eaten:eat fell:fall felt:feel flew:fly \
    found:find gave:give given:give gone:go got:get grew:grow held:hold kept:keep knew:know left:leave lost:lose \
    made:make met:meet paid:pay people:person ran:run said:say sang:sing saw:see seen:see sent:send sold:sell \
    spent:spend spoke:speak swam:swim taken:take taught:teach thought:think told:tell took:take went:go won:win \
    written:write wrote:write";

fn is_stop_word(word: &str) -> bool {
    static STOP_WORDS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| FUNCTION_WORDS.split(' ').chain(PLEASANTRIES.split(' ')).collect());
    STOP_WORDS.contains(word)
}

pub fn is_listed_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Whether the character belongs to a script that puts no spaces between words, or joins particles
/// to them.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{30ff}'
        | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{323af}')
}

pub fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || is_combining_mark(character)
}

/// Converts text to lower case and removes its accents.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let plain: String = text
        .nfkd()
        .filter(|character| !('\u{300}'..='\u{36f}').contains(character))
        .nfc()
        .collect();
    plain.to_lowercase().replace('ß', "ss")
}

/// Splits text into folded words. In a script without spaces, each character is a word.
pub fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for run in fold(text).split(|character| !is_in_word(character)) {
        for segment in run.split_inclusive(is_unspaced) {
            let last = segment.char_indices().next_back().filter(|(_, last)| is_unspaced(*last));
            let (word, character) = segment.split_at(last.map_or(segment.len(), |(at, _)| at));
            let word = &word[..word.floor_char_boundary(MAX_WORD_BYTES)];
            words.extend(
                [word, character].into_iter().filter(|word| !word.is_empty()).map(String::from),
            );
        }
    }
    words
}

pub fn stem(word: &str) -> String {
    static BASES: LazyLock<HashMap<&str, &str>> =
        LazyLock::new(|| IRREGULAR.split(' ').filter_map(|pair| pair.split_once(':')).collect());
    Stemmer::create(Algorithm::English).stem(BASES.get(word).unwrap_or(&word)).into_owned()
}

/// Returns the stems of all words but stop words, and each pair of adjacent characters of a script
/// without spaces.
pub fn terms(text: &str) -> Vec<String> {
    let words = words(text);
    let pairs =
        words.windows(2).filter(|pair| pair.iter().all(|word| word.starts_with(is_unspaced)));
    words
        .iter()
        .filter(|word| !is_stop_word(word))
        .map(|word| stem(word))
        .chain(pairs.map(|pair| pair.concat()))
        .collect()
}

/// Whether the text is only a greeting or thanks, or has no words.
pub fn is_small_talk(text: &str) -> bool {
    if text.len() > 200 {
        return false;
    }
    let words = words(text);
    let polite =
        |word: &String| is_listed_in(PLEASANTRIES, word) || is_listed_in(WITH_PLEASANTRIES, word);
    words.iter().all(|word| polite(word) || is_stop_word(word))
        && (words.is_empty() || words.iter().any(polite))
}

/// Whether `words` hold the words of `phrase`, next to each other.
pub fn mentions(words: &[String], phrase: &[String]) -> bool {
    !phrase.is_empty() && words.windows(phrase.len()).any(|window| window == phrase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_of_a_word_are_one_term() {
        assert_eq!(terms("I bought CAFÉS, and was swimming"), terms("buy cafe\u{301} swam"));
        assert_eq!(terms("Ｓｔｒａße"), terms("strasse"));
        assert!(terms("\" AND * NOT ((").is_empty());
    }

    #[test]
    fn chinese_is_found_by_characters_and_pairs() {
        assert_eq!(terms("用Rust写代码"), ["用", "rust", "写", "代", "码", "写代", "代码"]);
    }

    #[test]
    fn small_talk_is_told_from_short_questions() {
        for (text, small) in [
            ("Hi there! How are you today?", true),
            ("Good morning", true),
            ("?!", true),
            ("Who am I?", false),
            ("Thanks, Anna", false),
        ] {
            assert_eq!(is_small_talk(text), small, "{text}");
        }
    }
}
