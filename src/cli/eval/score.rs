//! Whether an answer is the expected one.

use ghostswarm_actors::swarm::{final_answer, same_answer};

/// GSM8K writes its answer after this, and some models have learned to.
const GSM8K_MARK: &str = "####";
const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '\\'];
const MOST_UNIT_WORDS: usize = 3;
/// After a number, these change what it says.
const NO_UNITS: &str = "hundred thousand lakh crore million billion trillion bn mn dozen percent \
    half third quarter fourth fifth tenth hundredth pi squared cubed factorial root or and to not \
    plus minus is isn";

/// The short answer in a worked solution, or all of a text that marks none.
pub fn short(text: &str) -> Option<String> {
    let last_line = text.trim().lines().next_back().unwrap_or_default();
    final_answer(last_line.rsplit_once(GSM8K_MARK).map_or(text, |(_, answer)| answer))
}

pub fn is_right(answer: &str, expected: &[String]) -> bool {
    let amount = amount(answer);
    expected.iter().any(|expected| {
        same_answer(answer, expected)
            || amount.is_some_and(|amount| same_answer(amount, expected))
            // Where both have a unit, it must be the same.
            || self::amount(expected).is_some_and(|amount| same_answer(answer, amount))
    })
}

/// The number in `$18` or `18 eggs a day`.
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
            && !NO_UNITS.split_whitespace().any(changes)
    };
    let units: Vec<_> = words.collect();
    (is_number && units.len() <= MOST_UNIT_WORDS && units.iter().all(is_unit)).then_some(number)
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
    }

    #[test]
    fn a_worked_solution_gives_its_last_mark() {
        assert_eq!(short("The answer is 9 * 2.\n#### 1,800\n").as_deref(), Some("1,800"));
        assert_eq!(short("#### Steps\nAdd.\nFinal answer: 7").as_deref(), Some("7"));
        assert_eq!(short("Add.\n####"), None);
    }
}
