//! Decides whether an answer is the expected one.

use ghostswarm_agents::swarm::{final_answer, same_answer};

/// GSM8K writes its answer after this, and some models have learned to.
const GSM8K_MARK: &str = "####";
const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '\\'];
const MAX_UNIT_WORDS: usize = 3;
/// These words change the value of the number before them, so they cannot be dropped as units.
const NON_UNIT_WORDS: &str = "hundred thousand lakh crore million billion trillion bn mn dozen percent \
    half third quarter fourth fifth tenth hundredth pi squared cubed factorial root or and to not \
    plus minus is isn am pm noon bc bce ad ce below negative january february march april may june \
    july august september october november december jan feb mar apr jun jul aug sep sept oct nov dec";

/// Returns the final answer of a worked solution, or all of a text that marks none.
pub fn short(text: &str) -> Option<String> {
    let last_line = text.trim().lines().next_back().unwrap_or_default();
    final_answer(last_line.rsplit_once(GSM8K_MARK).map_or(text, |(_, answer)| answer))
}

pub fn is_right(answer: &str, expected: &[String]) -> bool {
    // Where both have a unit, a name or a choice's text, it must be the same.
    expected.iter().any(|expected| {
        same_answer(answer, expected)
            || variants(answer).any(|variant| same_answer(variant, expected))
            || variants(expected).any(|variant| same_answer(answer, variant))
    })
}

/// Returns the shorter forms of an answer, without its variable name, its unit or the text of its
/// choice.
fn variants(answer: &str) -> impl Iterator<Item = &str> {
    let value = value(answer);
    [value, amount(value.unwrap_or(answer)), letter(answer)].into_iter().flatten()
}

/// Returns the right side of an answer like `x = 42`.
fn value(answer: &str) -> Option<&str> {
    let (name, value) = answer.split_once('=')?;
    let is_name = name.starts_with(char::is_alphabetic)
        && name.trim_end().chars().all(|character| character.is_alphanumeric() || character == '_');
    (is_name && !value.contains('=')).then(|| value.trim())
}

/// Returns the letter of an answer like `(B) Paris` or `B. Paris`, unless another choice follows.
fn letter(answer: &str) -> Option<&str> {
    fn marked(word: &str) -> Option<&str> {
        let letter = word.trim_start_matches('(').strip_suffix([')', '.', ':'])?;
        matches!(letter.as_bytes(), [b'A'..=b'J']).then_some(letter)
    }
    let mut words = answer.split_whitespace();
    let letter = marked(words.next()?)?;
    let is_alone = !matches!(words.clone().next(), Some("or" | "and"));
    (is_alone && words.all(|word| marked(word).is_none())).then_some(letter)
}

/// Returns the number in an answer like `$18` or `18 eggs a day`.
fn amount(answer: &str) -> Option<&str> {
    let mut words = answer.split_whitespace();
    let number = words.next()?.trim_matches(CURRENCIES);
    let is_number = number.contains(|character: char| character.is_ascii_digit())
        && number.chars().all(|character| character.is_ascii_digit() || "-.,/".contains(character));
    let is_unit = |word: &&str| {
        let word = word.to_lowercase();
        let is_word = word.chars().count() > 1 && word.chars().all(char::is_alphabetic);
        let changes = |other| word == other || word.strip_suffix('s') == Some(other);
        (is_word || word == "a" || word.trim_matches(CURRENCIES).is_empty())
            && !NON_UNIT_WORDS.split_whitespace().any(changes)
    };
    let units: Vec<_> = words.collect();
    (is_number && units.len() <= MAX_UNIT_WORDS && units.iter().all(is_unit)).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_forgiven_and_another_value_is_not() {
        let right = |answer, expected: &str| is_right(answer, &[expected.to_owned()]);
        for answer in ["1800", "1,800.00", "$1,800", "\\$1800", "1800 €", "1800 eggs a day"] {
            assert!(right(answer, "1800"), "{answer}");
        }
        for answer in
            ["180", "-18", "18 million", "18 or 19", "not 18", "18 k", "18 thirds", "x^18"]
        {
            assert!(!right(answer, "18"), "{answer}");
        }
        assert!(right("18", "18 km") && !right("18 miles", "18 km"));
        for (answer, expected) in [("x = 42", "42"), ("42", "x=42"), ("(B) Paris", "B")] {
            assert!(right(answer, expected), "{answer}");
        }
        for (answer, expected) in [
            ("3 March", "3"),
            ("10", "10 pm"),
            ("y = 4", "x = 4"),
            ("2x = 4", "4"),
            ("(B) or (C)", "B"),
        ] {
            assert!(!right(answer, expected), "{answer}");
        }
    }

    #[test]
    fn a_worked_solution_gives_its_last_mark() {
        assert_eq!(short("The answer is 9 * 2.\n#### 1,800\n").as_deref(), Some("1,800"));
        assert_eq!(short("#### Steps\nAdd.\nFinal answer: 7").as_deref(), Some("7"));
        assert_eq!(short("Add.\n####"), None);
    }
}
