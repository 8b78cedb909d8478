use proptest::prelude::*;
use serde_json::json;

use super::*;

fn spelling(reply: &str, truncated: bool) -> Option<String> {
    Answer::of(reply, truncated).map(|answer| answer.spelling)
}

#[test]
fn the_last_marked_answer_wins_then_a_stated_one_then_the_whole_reply() {
    for (reply, answer) in [
        ("Final answer: 3\nNo, wait.\nFinal answer: 4\nThanks!", "4"),
        ("Final answer: The sum is $\\boxed{\\frac{1}{2}}$.", "\\frac{1}{2}"),
        ("**Final Answer**\nWe add them.\n\nSo we get\n\\[\n\\boxed{5}\n\\]", "5"),
        ("\\boxed{3}\n**Final Answer:** **Paris**.", "Paris"),
        ("**Final answer: Paris**", "Paris"),
        ("FINAL ANSWER:\n\n$x^2$", "x^2"),
        ("Final answer: {\n  \"a\": 1\n}\nDone.", "{\n  \"a\": 1\n}"),
        ("Final answer: 7\nThe answer is 8.", "7"),
        ("Answer: 1\nSo the answer is Lyon. It lies on the Rhône.", "Lyon"),
        ("The answer is St. Louis", "St. Louis"),
        ("The answer is 42. I checked it.", "42"),
        ("The answer is B. It fits.", "B"),
        ("The answer is John F. Kennedy. He won.", "John F. Kennedy"),
        (r#"{"why": "the answer is 4"}"#, r#"{"why": "the answer is 4"}"#),
        ("*Final answer:* __Paris__", "Paris"),
        ("\"Final answer: Paris\"", "Paris"),
        ("Final answer: Paris\nThat is my final answer:", "Paris"),
        ("So.\n### Final Answer\n42", "42"),
        ("So.\n**Final Answer**\n42", "42"),
        ("Final answer: 42\n\nNote on the final answer: it is even.", "42"),
        ("Final answer: 3\nThat is wrong. So my final answer: 4", "4"),
        ("Final answer: `__init__`", "__init__"),
        ("**The answer is 42**. I checked it.", "42"),
        ("My answer isn't ready", "My answer isn't ready"),
        ("  Paris.\n", "Paris"),
    ] {
        assert_eq!(spelling(reply, false).as_deref(), Some(answer), "{reply:?}");
    }
}

#[test]
fn an_answer_is_never_cut_short() {
    for answer in [
        "\n1. Paris\n\n2. Rome",
        " 1. Paris\n2. Rome",
        " The primes are:\n\n2, 3, 5",
        "\nx = 1\ny = 2",
        " x = 1\ny = 2",
        "\nThe Sea\n\nIt is wide\nand deep\n\nIt is cold\nand old",
        " __init__",
        " char **",
        " cd .",
        " 1. Paris",
        " No. 5",
        " Acme Inc. of Ohio",
    ] {
        for label in ["Final answer:", "**Final answer:**", "Answer:"] {
            let reply = format!("So.\n{label}{answer}\n\nThanks!");
            assert_eq!(spelling(&reply, false).as_deref(), Some(answer.trim()), "{reply:?}");
        }
    }
    assert_eq!(spelling("Final answer:\n1. Paris\n2. Ro", true), None);
}

#[test]
fn empty_and_unfinished_answers_do_not_vote() {
    for reply in ["", " \n", "Thinking.\nFinal answer: ", "\\boxed{}"] {
        assert_eq!(spelling(reply, false), None, "{reply:?}");
    }
    for reply in ["The answer is 4, unless\nwe", "So.\nFinal answer: 12", "\\boxed{12"] {
        assert_eq!(spelling(reply, true), None, "{reply:?}");
    }
    for reply in ["Final answer: 12\nTo see why", "\\boxed{12}, since"] {
        assert_eq!(spelling(reply, true).as_deref(), Some("12"), "{reply:?}");
    }
}

#[test]
fn a_long_formula_is_not_prose_and_a_sentence_without_spaces_is() {
    for (reply, form) in [
        ("x^3 + 3 x^2 - \\frac{1}{2} x + \\sqrt{2}", Form::Exact),
        ("New York", Form::Phrase),
        ("The sea is wide and very deep", Form::Prose),
        ("海很宽也很深而且我们今天都想去那里看一看日落的样子", Form::Prose),
    ] {
        assert_eq!(Answer::of(reply, false).unwrap().form(), form, "{reply}");
    }
}

#[test]
fn all_of_an_answers_line_counts_and_a_later_label_beats_a_box() {
    for (reply, answer) in [
        ("Final answer: \\boxed{2} and \\boxed{9}", "2 and 9"),
        ("Final answer: $\\boxed{5}$ million", "5 million"),
        ("Final answer: at least \\boxed{5}", "at least 5"),
        ("Final answer:\n- \\boxed{1}\n- \\boxed{2}", "- 1\n- 2"),
        ("Final answer: 5\nCheck: \\boxed{3} + 2", "5"),
        ("So the roots are $\\boxed{2}$ and $\\boxed{9}$.", "2 and 9"),
        ("First \\boxed{2}. Then we get \\boxed{9}.", "9"),
        (
            "It has \\(\\boxed{5}\\) billion people living there now.",
            "5 billion people living there now",
        ),
        ("She walks \\boxed{7} km on her way to school.", "7 km"),
        ("So \\boxed{7} is the answer.", "7"),
        ("The total is \\$\\boxed{18}.", "18"),
        ("It is more than \\boxed{7}.", "more than 7"),
        ("So x is -\\boxed{7}.", "-7"),
        ("So \\boxed{E = 2}.\n**Answer: D**", "D"),
        ("So \\boxed{E = 2}. The correct answer is (D).", "(D)"),
        ("So \\boxed{2}. The answer is correct.", "2"),
        ("Answer: Let us add.\nWe get \\boxed{2}.", "2"),
    ] {
        assert_eq!(spelling(reply, false).as_deref(), Some(answer), "{reply:?}");
    }
}

#[test]
fn a_label_is_read_in_any_language() {
    for ending in [
        "Réponse finale : 17",
        "**RÉPONSE FINALE\u{a0}:** 17",
        "Antwort: 17",
        "Die Antwort ist 17.",
        "Respuesta final: 17.",
        "Ответ: 17",
        "最终答案：17",
        "所以答案是17。",
        "الإجابة النهائية: 17",
        "Jibu la mwisho: 17",
        "**Galutinis atsakymas:** 17",
        "#### 17",
        "答えは17です。",
        "Final answer - 17",
        "Final Answer: The final answer is $17$. I hope it is correct.",
        "<answer>17</answer>",
    ] {
        let reply = format!("9 + 8 = 17.\n{ending}\n");
        assert_eq!(spelling(&reply, false).as_deref(), Some("17"), "{ending}");
    }
    for whole in ["Name: Ann\nAge: 17", "Please call me.\nPhone: 17"] {
        assert_eq!(spelling(whole, false).as_deref(), Some(whole));
    }
}

#[test]
fn an_answer_that_points_to_its_reply_is_that_reply() {
    for pointer in [
        "[see above]",
        "See the email above.",
        "the note above",
        "Note provided above",
        "siehe oben",
    ] {
        let answer = Answer::of(&format!("Hi Bo!\n\n**Final answer:** {pointer}"), false).unwrap();
        assert_eq!((&*answer.spelling, answer.form()), ("Hi Bo!", Form::Prose), "{pointer}");
    }
    assert!(!points_to_reply("None of the above") && !points_to_reply("above"));
}

#[test]
fn a_worker_abstains_by_the_mark_or_in_words_unless_the_task_offers_those_words() {
    let abstains = |task, reply| Answer::to_task(task, reply, false).unwrap().abstains();
    for reply in ["Sijui.\nFinal answer: [Cannot tell]", "It cannot be determined.", "无法确定"]
    {
        assert!(abstains("", reply), "{reply}");
    }
    assert!(abstains("How many rows?", "Unknown") && !abstains("", "The Unknown Soldier"));
    assert!(!abstains("Is the sender male, female or unknown?", "Unknown"));
}

#[test]
fn no_pair_is_merged_falsely_and_most_equal_pairs_need_no_judge() {
    let (mut task, mut pairs, mut equal, mut merged) = (String::new(), 0, 0, 0);
    let mut wrong = Vec::new();
    let lines = include_str!("pairs.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(text) = line.strip_prefix("task:") {
            task = text.replace(" ¦ ", "\n");
            continue;
        }
        let (label, (a, b)) = (&line[..1], line[2..].split_once(" ¦ ").unwrap());
        let likeness = compare_answers(&task, a, b);
        let allowed = match likeness {
            Likeness::Same => "=~",
            Likeness::Close => "~?",
            Likeness::Different => "!?",
        };
        let answers = [a, b].map(|text| Answer::spelled(text, &Task::of(&task)));
        let is_grouped = Answer::groups(answers.iter()) == [0, 0];
        if !allowed.contains(label)
            || compare_answers(&task, b, a) != likeness
            || is_grouped != (likeness == Likeness::Same)
        {
            wrong.push(format!("{line}: {likeness:?}, {:?}", answers.map(|answer| answer.key)));
        }
        pairs += 1;
        equal += u32::from("=~".contains(label));
        merged += u32::from(is_grouped);
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    println!("{pairs} pairs, {equal} equal, {merged} merged");
    assert!(pairs >= 200 && merged * 10 >= equal * 9, "{merged} of {equal}, in {pairs} pairs");
}

#[test]
fn a_bare_value_joins_fuller_answers_only_if_they_agree() {
    for (spellings, groups) in [
        (&["36", "36 apples", "x = 36", "40"][..], &[0, 0, 0, 3][..]),
        (&["7", "7 km", "7 m"], &[0, 1, 2]),
        (&["B", "Mercury", "(B) Mercury"], &[0, 0, 0]),
        (&["14", "(A) 14", "(B) 14"], &[0, 1, 2]),
    ] {
        let answers: Vec<_> = spellings.iter().flat_map(|text| Answer::of(text, false)).collect();
        assert_eq!(Answer::groups(answers.iter()), groups, "{spellings:?}");
    }
}

#[test]
fn code_keeps_its_indentation() {
    assert!(!same_answer("", "```py\nif a:\n  b\nc\n```", "```py\nif a:\n  b\n  c\n```"));
    assert!(same_answer("", "```json\n{\"b\":[2],\"a\":1}\n```", r#"{"a":1,"b":[2]}"#));
}

#[test]
fn the_schema_says_which_fields_are_compared_exactly() {
    let schema = json!({
        "properties": {
            "kind": {"anyOf": [{"$ref": "#/$defs/kind"}, {"type": "null"}]},
            "tags": {"type": "array", "uniqueItems": true},
        },
        "$defs": {"kind": {"enum": ["Bug", "bug"]}},
    });
    for (a, b, likeness) in [
        (
            json!({"city": "St. Louis", "n": 1}),
            json!({"n": 1.0, "city": "ST LOUIS"}),
            Likeness::Same,
        ),
        (json!({"day": "20 July 1969"}), json!({"day": "1969-07-20"}), Likeness::Same),
        (json!({"tags": ["x", "y"]}), json!({"tags": ["y", "x"]}), Likeness::Same),
        (json!({"city": "NYC"}), json!({"city": "New York"}), Likeness::Close),
        (json!({"id": "0110"}), json!({"id": "110"}), Likeness::Close),
        (json!({"kind": "Bug"}), json!({"kind": "bug"}), Likeness::Different),
        (json!({"steps": ["1", "2"]}), json!({"steps": ["2", "1"]}), Likeness::Different),
        (json!({"n": 1}), json!({"n": "1"}), Likeness::Different),
    ] {
        let read = |value: &Value| Answer::of_json("", &value.to_string(), &schema, &[]).unwrap();
        assert_eq!(read(&a).likeness(&read(&b)), likeness, "{a} and {b}");
    }
}

proptest! {
    #[test]
    fn what_is_found_is_part_of_the_reply(reply in r#"(Final answer|the answer is|答案|####|\\boxed\{|[:：{}*$`"é.\n 1İ]|```){0,14}"#, truncated: bool) {
        prop_assert!(finding::find(&reply, truncated).is_none_or(|found| reply.contains(found)));
        prop_assert!(reply.starts_with(without_ballot(&reply)));
    }

    #[test]
    fn fractions_match_exactly_when_their_values_do(a in 0..30, b in 1..30, c in 0..30, d in 1..30) {
        let (one, other) = (format!("\\frac{{{a}}}{{{b}}}"), format!("\\dfrac{{{c}}}{{{d}}}"));
        prop_assert_eq!(same_answer("", &one, &other), a * d == b * c);
    }

    #[test]
    fn any_text_matches_itself_as_an_answer_to_any_task(
        [task, text] in prop::array::uniform2(r"(\\frac|\\text\{|\\sqrt|```|\(A\)|B\. |May|ten| or |km|[(){}^_/%$é√²½月 01.,:=e-]){0,12}"),
    ) {
        let padded = format!(" {text}\n");
        prop_assert!(same_answer(&task, &text, &padded));
    }
}
