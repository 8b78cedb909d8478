//! Decides whether an answer is the expected one, by the rules with which a vote compares answers.

pub use crate::swarm::final_answer as short;
use crate::swarm::same_answer;

pub fn is_right(task: &str, answer: &str, expected: &[String]) -> bool {
    expected.iter().any(|expected| same_answer(task, answer, expected))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_forgiven_and_another_value_is_not() {
        let right = |answer, expected: &str| is_right("", answer, &[expected.to_owned()]);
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
