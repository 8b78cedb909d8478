//! Puts a phrase in one spelling. Letter case and punctuation are kept where they may carry
//! meaning.

use super::{labels::is_unspaced, task::Task};

/// Words of two letters whose case carries no meaning in a phrase. Others may be a symbol, such as
/// `Co`, or a genotype.
const SHORT_WORDS: &str = "of in to is it on at an as by or we he my me be do go if so up no \
    de la le el en et du da di im am zu um un st mt mr dr jr";
/// These answer a question alone.
const REPLIES: &str = "no ok ja si sí да";
/// In capitals these replies are symbols too.
const SYMBOLS: [&str; 2] = ["NO", "SI"];
/// Without their capitals these are other words.
const NAMES: &str = "Polish Turkey China March May August Nice Reading Lent Mobile Job Sie Essen \
    Morgen Weg WHO AIDS RAM LED SAD";
const OPPOSITES: [&str; 2] =
    ["yes true correct oui ja sí sim да", "no false incorrect non nein não нет"];

/// Returns a phrase without what does not change its meaning.
pub(super) fn canonical(text: &str, task: &Task) -> String {
    let (text, keeps_case) = (without_exclamation(text), task.is_about_case);
    let is_name = |name: &&str| !keeps_case && (*name == text || name.to_uppercase() == text);
    if let Some(name) = NAMES.split(' ').find(is_name) {
        return name.into();
    }
    let words: Vec<_> = text.split(' ').flat_map(split_compound).map(without_points).collect();
    let is_phrase = words.iter().any(|word| word.chars().nth(2).is_some()) && words.len() > 1;
    let mut phrase = String::new();
    for (index, word) in words.iter().enumerate() {
        let core = word.trim_matches(|c| "()\"'“”‘*,;:.!?".contains(c));
        let lower = core.to_lowercase();
        let is_in = |list: &str| list.split(' ').any(|each| each == lower);
        let follows_number = phrase.ends_with(|c: char| c.is_ascii_digit());
        let folds = match core.chars().count() {
            _ if keeps_case => false,
            0..=3 if follows_number => false,
            0 | 1 => is_phrase && index == 0 && lower == "a",
            // `CO`, `US` and `IN` are names, where `Co` or `In` may be words.
            2 => {
                is_in(REPLIES) && (task.asks_yes_or_no || !SYMBOLS.contains(&core))
                    || is_phrase
                        && is_in(SHORT_WORDS)
                        && (core != lower.to_uppercase() || !text.contains(char::is_lowercase))
            }
            _ => is_plain(core),
        };
        if index == 0 && is_phrase && is_article(&lower, &words[1]) {
            continue;
        }
        if !phrase.is_empty() && !phrase.ends_with(is_unspaced) || !word.starts_with(is_unspaced) {
            phrase.push(' ');
        }
        let word = word.replace("**", "");
        phrase += &if folds { word.to_lowercase() } else { word };
    }
    phrase.trim().replace(", ", ",").replace(" ,", ",")
}

/// Whether a phrase's first word is an article. The `A` of `A major` and `A Smith` is none.
fn is_article(word: &str, next: &str) -> bool {
    let follows_letter =
        ["major", "minor", "sharp", "flat", "positive", "negative", "plus", "minus"];
    let is_noun = next.starts_with(char::is_lowercase) && !follows_letter.contains(&next);
    word == "the" || is_noun && ["a", "an"].contains(&word) && !["few", "little"].contains(&next)
}

/// Whether a word's case is only that of a title or a heading. It is not so in `getX`, `-R`,
/// `Main.java`, `AABB` and `Aaa`.
fn is_plain(word: &str) -> bool {
    let is_plain_part = |part: &str| {
        let is_mixed =
            part.contains(char::is_lowercase) && part.chars().skip(1).any(char::is_uppercase);
        !part.is_empty() && part.chars().all(char::is_alphabetic) && !is_mixed
    };
    let is_genotype = word.is_ascii()
        && word
            .as_bytes()
            .chunks(2)
            .all(|pair| matches!(pair, [a, b] if a.eq_ignore_ascii_case(b)));
    let is_one_letter = word.as_bytes().windows(2).all(|two| two[0].eq_ignore_ascii_case(&two[1]));
    word.split(['-', '\'', ',']).all(is_plain_part) && !is_genotype && !is_one_letter
}

/// Removes the mark from `Yes!`, and leaves it on `println!`.
fn without_exclamation(text: &str) -> &str {
    let calm = text.trim_start_matches('¡').trim_end_matches('!').trim_end();
    let is_spoken = !calm.starts_with(char::is_lowercase) || polarity(calm).is_some();
    if is_spoken && calm.ends_with(char::is_alphabetic) { calm } else { text }
}

/// Splits `well-known`, and leaves `re-sign` and `--dry-run` whole.
fn split_compound(word: &str) -> Vec<&str> {
    let is_word = |part: &str| part.chars().nth(2).is_some() && is_plain(part);
    if word.split('-').all(is_word) { word.split('-').collect() } else { vec![word] }
}

/// Removes the points of `St.` and `U.S.A.`, and leaves those of `main.c`.
fn without_points(word: &str) -> String {
    let is_initial = |part: &str| part.len() <= 1 && part.chars().all(|c| c.is_ascii_uppercase());
    let plain = word.trim_end_matches(',');
    if plain.contains(char::is_alphabetic) && plain.split('.').all(is_initial) {
        return word.replace('.', "");
    }
    word.strip_suffix('.').filter(|rest| rest.ends_with(char::is_alphabetic)).unwrap_or(word).into()
}

fn polarity(text: &str) -> Option<usize> {
    let text = text.to_lowercase();
    OPPOSITES.iter().position(|words| words.split(' ').any(|word| word == text))
}

/// Whether two phrases surely differ: one says yes and the other no, or each has a number that the
/// other lacks.
pub(super) fn contradict(a: &str, b: &str) -> bool {
    let numbers = |text: &str| -> Vec<String> {
        let runs = text.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty());
        runs.map(|run| run.trim_start_matches('0').into()).collect()
    };
    let (of_a, of_b) = (numbers(a), numbers(b));
    let has_more = |these: &[String], those: &[String]| these.iter().any(|n| !those.contains(n));
    let opening = |text: &str| polarity(text.split([',', ';']).next().unwrap_or(text));
    has_more(&of_a, &of_b) && has_more(&of_b, &of_a)
        || opening(a).zip(opening(b)).is_some_and(|(a, b)| a != b)
}

/// Whether two phrases look like one answer: they differ in a few letters, or one is a part of
/// the other or its initials.
pub(super) fn resemble(a: &str, b: &str) -> bool {
    const MIN_SIMILARITY: f64 = 0.75;
    let (a, b) = (a.to_lowercase(), b.to_lowercase());
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_alphanumeric());
        words.filter(|word| !word.is_empty()).map(Into::into).collect()
    };
    let (of_a, of_b) = (words(&a), words(&b));
    let shortens = |short: &[String], long: &[String]| {
        let initials: String = long.iter().filter_map(|word| word.chars().next()).collect();
        short.iter().all(|word| long.contains(word)) || long.len() > 1 && short == [initials]
    };
    shortens(&of_a, &of_b)
        || shortens(&of_b, &of_a)
        || strsim::normalized_damerau_levenshtein(&a, &b) >= MIN_SIMILARITY
}
