//! Whether a predicate has one object at a time, or several. To end a fact that still holds is the
//! worse mistake, so a predicate that is not known to have one counts as having several.

use crate::terms::{is_among, stem};

/// Whole predicates that have one object at a time.
const SINGLE: &str = "live in|live at|reside in|reside at|based in|located in|headquartered in|\
    moved to|city|home|hometown|home town|location|residence|address|home address|\
    work at|work for|work as|employed at|employed by|employed as|employer|job|job title|\
    occupation|profession|salary|report to|boss|\
    name|named|called|first name|last name|surname|full name|\
    married to|engaged to|spouse|wife|husband|marital status|status|\
    born in|born on|birthday|birthplace|date of birth|age|aged|weigh|weight|height|shoe size|\
    blood type|timezone|time zone|capital|ceo|deadline|due on|price|cost|version";
/// A predicate with one of these words picks one of a kind, as "favourite colour" does, unless it
/// ends in a plural.
const CHOOSING: &str = "default favorite favourite main preferred primary";
/// Stems that start a predicate with several objects, whatever a model claims.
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
    /// `words` are those of a predicate, without a leading "is".
    pub fn of(words: &[String]) -> Self {
        let stems: Vec<_> = words.iter().map(|word| stem(word)).collect();
        // "has child" and "currently takes" go by their second word, and "has" alone by its first.
        let telling =
            &stems[usize::from(stems.len() > 1 && is_among("current has have use", &stems[0]))..];
        let is_listed = |listed: &str| listed.split(' ').map(stem).eq(telling.iter().cloned());
        let is_plural =
            words.last().is_some_and(|last| last.ends_with('s') && !last.ends_with("ss"));
        let chooses = !is_plural && words.iter().any(|word| is_among(CHOOSING, word));
        if telling.first().is_some_and(|first| is_among(SEVERAL, first)) {
            Self::Several
        } else if SINGLE.split('|').any(is_listed) || chooses {
            Self::Single
        } else {
            Self::Unknown
        }
    }
}
