//! Decides whether a predicate has one object at a time ("lives in") or several ("likes").
//!
//! Ending a fact that still holds is worse than keeping a stale one, so a predicate of unknown
//! cardinality is treated as having several objects.

use crate::terms::{is_listed_in, stem};

/// Whole predicates that have one object at a time.
const SINGLE: &str = "live in|live at|reside in|reside at|based in|located in|headquartered in|\
    moved to|city|home|hometown|home town|location|residence|address|home address|\
    work at|work for|work as|employed at|employed by|employed as|employer|job|job title|\
    occupation|profession|salary|report to|boss|\
    name|named|called|first name|last name|surname|full name|\
    married to|engaged to|spouse|wife|husband|marital status|status|\
    born in|born on|birthday|birthplace|date of birth|age|aged|weigh|weight|height|shoe size|\
    blood type|timezone|time zone|capital|ceo|deadline|due on|price|cost|version";
/// A predicate with one of these words has a single object, as "favourite colour" does, unless the
/// predicate ends in a plural.
const SELECTING_WORDS: &str = "default favorite favourite main preferred primary";
/// A predicate whose first significant word has one of these stems has several objects, even if the
/// model that extracted the fact says that it has one. They are spelled as `stem` returns them.
const SEVERAL: &str = "allerg allergi attend avoid brother cat child collect colleagu condit \
    daughter diagnos dislik dog eat enjoy friend has hate have hobbi intoler interest kid know learn \
    like love medic member need own pet play prescrib read sibl sister skill son speak studi suffer \
    take teach use visit want";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cardinality {
    Single,
    Several,
    Unknown,
}

impl Cardinality {
    /// Classifies the words of a predicate. The caller must have removed a leading "is".
    pub fn of(words: &[String]) -> Self {
        let stems: Vec<_> = words.iter().map(|word| stem(word)).collect();
        // "has child" and "currently takes" are classified by their second word, and "has" alone by
        // its first.
        let significant = &stems
            [usize::from(stems.len() > 1 && is_listed_in("current has have use", &stems[0]))..];
        let is_listed = |listed: &str| listed.split(' ').map(stem).eq(significant.iter().cloned());
        let is_plural =
            words.last().is_some_and(|last| last.ends_with('s') && !last.ends_with("ss"));
        let selects_one =
            !is_plural && words.iter().any(|word| is_listed_in(SELECTING_WORDS, word));
        if significant.first().is_some_and(|first| is_listed_in(SEVERAL, first)) {
            Self::Several
        } else if SINGLE.split('|').any(is_listed) || selects_one {
            Self::Single
        } else {
            Self::Unknown
        }
    }
}
