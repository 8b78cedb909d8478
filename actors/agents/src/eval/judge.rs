//! Builds the job of an evaluation's row, and reads a judge's verdict.

use std::cmp::Ordering;

use ghostswarm_protocol::{Eval, EvalJudge, Job, Trial, quoted};

const PAIR_INSTRUCTIONS: &str = include_str!("../../../prompts/eval_pair.md");
const SCORE_INSTRUCTIONS: &str = include_str!("../../../prompts/eval_score.md");
const MAX_SCORE: f64 = 10.0;

/// Returns a row's job. `replies` are those of the rows that it judges.
pub fn job_for(eval: &Eval, row_index: u32, replies: &[String]) -> Option<Job> {
    let (task, trial) = eval.row(row_index);
    let task = &eval.tasks.get(task)?.text;
    Some(match trial {
        Trial::Answer(arm) => eval.arms[arm].job.asking(task.clone()),
        _ => eval.judge.as_ref().map(|judge| judge.job.asking(prompt(judge, task, replies)))?,
    })
}

fn prompt(judge: &EvalJudge, task: &str, replies: &[String]) -> String {
    let system = judge.system.as_ref().map(|system| format!("{system}\n\n")).unwrap_or_default();
    let mut prompt = quoted("task", &(system + task));
    for (number, reply) in (1..).zip(replies) {
        prompt += &quoted(&format!("reply number=\"{number}\""), reply);
    }
    prompt.extend(judge.rubric.as_ref().map(|rubric| quoted("rubric", rubric)));
    prompt + if replies.len() == 1 { SCORE_INSTRUCTIONS } else { PAIR_INSTRUCTIONS }.trim_end()
}

/// Returns the words after the last `label:` that starts a line, in lower case.
fn words_after(label: &str, verdict: &str) -> Option<Vec<String>> {
    verdict.lines().rev().find_map(|line| {
        let line = line.to_lowercase().replace(['*', '#', '`', '"', '[', ']', '_'], "");
        let (before, value) = line.rsplit_once([':', '：'])?;
        let words = value.split_whitespace().map(|word| word.trim_end_matches(['.', ',']).into());
        before.trim_end().ends_with(label).then(|| words.collect())
    })
}

/// Returns how the first reply compares with the second.
pub fn preference(verdict: &str) -> Option<Ordering> {
    let mut words = words_after("better", verdict)?;
    words.retain(|word| word != "reply");
    match &*words.join(" ") {
        "1" => Some(Ordering::Greater),
        "2" => Some(Ordering::Less),
        "tie" => Some(Ordering::Equal),
        _ => None,
    }
}

pub fn score(verdict: &str) -> Option<f64> {
    let value = words_after("score", verdict)?.concat();
    let number = value.strip_suffix("/10").or(value.strip_suffix("outof10")).unwrap_or(&value);
    number.parse().ok().filter(|score| (1.0..=MAX_SCORE).contains(score))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_clear_verdict_counts() {
        for (verdict, expected) in [
            ("Reply 2 says\nBetter: 2\nbut it is wrong.\n**Better:** 1.", Some(Ordering::Greater)),
            ("It is shorter. Better: Reply 2", Some(Ordering::Less)),
            ("better: TIE\n", Some(Ordering::Equal)),
            ("Better: 1 or 2", None),
            ("Better: 12", None),
            ("I like the first.", None),
        ] {
            assert_eq!(preference(verdict), expected, "{verdict}");
        }
        let scores = ["Score: 7", "Score: 7 / 10", "Score: 4/5", "Score: 11", "Score: nan", "7"];
        assert_eq!(scores.map(score), [Some(7.0), Some(7.0), None, None, None, None]);
    }
}
