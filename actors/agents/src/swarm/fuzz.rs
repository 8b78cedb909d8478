//! The fuzz target for the functions with which a swarm parses a reply. `scripts/fuzz` runs it.

use ghostswarm_protocol::structured::finding::json_in;

use super::{answer::Answer, parsing};

/// Asserts that an answer with no box is a substring of its reply, and that any JSON found is valid. Returns
/// the short answer.
pub fn answers(reply: &str) -> Option<String> {
    parsing::list_items(reply);
    parsing::after_label(reply, &["score", "verdict"]);
    parsing::last_code_block(reply);
    Answer::of_json("", reply, &serde_json::Value::Null, &["a".into(), "b.c".into()]);
    let [_, whole] = [true, false].map(|truncated| {
        for found in json_in(reply, truncated) {
            assert_eq!(found.value.ok(), serde_json::from_str(found.text).ok());
        }
        let answer = Answer::to_task(reply, reply, truncated)?;
        answer.form();
        assert!(reply.contains(&answer.spelling) || reply.contains("\\boxed{"));
        Some(answer.spelling)
    });
    whole
}

#[test]
fn the_seed_reaches_its_answer() {
    let answer = answers(include_str!("../../../../tests/fuzz/seeds/answers/prose"));
    assert_eq!(answer.as_deref(), Some(r"\frac{1}{2}"));
}
