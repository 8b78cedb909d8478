//! Recognises the two answers that are none: that the worker cannot tell, and that the answer is
//! the reply itself. `prompts/vote.md` gives a fixed mark for each, which works in any language.
//! The phrases here are for the models that use their own words.

use crate::swarm::parsing::words;

const CANNOT_TELL_MARK: &str = "cannot tell";
/// A short answer that holds one of these declines to answer.
const CANNOT_TELL: &str = "cannot tell|can't tell|cannot be determined|can't be determined|\
    cannot determine|can't determine|cannot be answered|cannot answer|can't answer|cannot say|\
    can't say|cannot know|cannot be known|unable to determine|unable to answer|unable to tell|\
    impossible to determine|impossible to tell|impossible to say|impossible to know|\
    not possible to determine|i don't know|i do not know|not enough information|\
    insufficient information|insufficient data|not enough data|no way to know|no way to tell|\
    i'm not sure|i am not sure|i don't have access|i do not have access|je ne sais pas|\
    impossible à déterminer|impossible de déterminer|impossible à dire|ich weiß es nicht|\
    ich weiß nicht|nicht bestimmbar|nicht bestimmt werden|no lo sé|no se puede determinar|\
    no se puede saber|não sei|não é possível determinar|non lo so|impossibile determinare|\
    не знаю|невозможно определить";
const CANNOT_TELL_UNSPACED: &str =
    "无法确定|無法確定|无法判断|不知道|わかりません|分かりません|알 수 없|모르겠";
/// These decline only when they are the whole answer.
const UNKNOWN: &str = "unknown|undetermined|unclear|not sure|no idea|don't know|not known|\
    not provided|not specified|inconnu|unbekannt|desconocido|no sé|неизвестно|不明|未知";
/// An answer with one of these words is a guess, and still an answer.
const RESERVATIONS: [&str; 6] = ["but", "though", "although", "maybe", "probably", "likely"];
/// A longer answer may well answer, with a reservation.
const MAX_DECLINING_BYTES: usize = 200;
const POINTERS: &str = "see above|as above|see below|voir ci dessus|ci dessus|siehe oben|\
    ver arriba|véase arriba|ver acima|veja acima|vedi sopra|zie hierboven|см выше|见上文|见上|如上|\
    上記参照|上記の通り";
/// Beside `see` or `above`, one of these words means the reply.
const WRITING: &str = "note email letter message poem story text reply response plan draft code \
    written provided shown given";
const MAX_POINTER_WORDS: usize = 8;

/// Whether an answer declines to answer. One that the task itself offers, such as the label
/// `unknown`, is a real answer.
pub(super) fn declines(answer: &str, is_offered: impl Fn(&str) -> bool) -> bool {
    if answer.len() > MAX_DECLINING_BYTES {
        return answer.contains(&format!("[{CANNOT_TELL_MARK}]"));
    }
    let words = words(answer);
    let is_guess = answer.starts_with(|c: char| c.is_ascii_digit())
        || words.split(' ').any(|word| RESERVATIONS.contains(&word));
    let phrase = CANNOT_TELL
        .split('|')
        .find(|phrase| words.contains(&format!(" {phrase} ")))
        .or_else(|| CANNOT_TELL_UNSPACED.split('|').find(|phrase| words.contains(phrase)))
        .or_else(|| UNKNOWN.split('|').find(|phrase| words.trim() == *phrase));
    answer.to_lowercase().contains(&format!("[{CANNOT_TELL_MARK}]"))
        || !is_guess && phrase.is_some_and(|phrase| !is_offered(phrase))
}

/// Whether an answer only points to the reply, as `[see above]` and `see the email above` do.
pub(in crate::swarm) fn points_to_reply(answer: &str) -> bool {
    let words = words(answer);
    let list: Vec<_> = words.split_whitespace().take(MAX_POINTER_WORDS + 1).collect();
    let is_writing = |word: &&str| WRITING.split(' ').any(|each| each == *word);
    match list[..] {
        // "None of the above" is an answer.
        [.., "of", "the", "above"] => false,
        ["see" | "as" | "the" | "refer", .., "above"] | ["the" | "see", "above", ..] => {
            list.len() <= MAX_POINTER_WORDS
        }
        ["see", ..] | [.., "above"] if list.iter().any(is_writing) => {
            list.len() <= MAX_POINTER_WORDS
        }
        _ => POINTERS.split('|').any(|pointer| words.trim() == pointer),
    }
}
