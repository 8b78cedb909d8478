//! Tells which of several jobs' answers to one task are the same, and which are right.

use ghostswarm_protocol::{Job, SwarmOutput};

use super::{
    answer::{Answer, same_answer},
    worker_result::{structured_answer, task_text},
};

pub(crate) struct Grade {
    /// A number that equal answers share. It is `None` where there is no answer.
    pub number: Option<usize>,
    pub is_right: bool,
}

/// Returns the part of a job's result from which [`grade`] reads its answer.
pub(crate) fn graded_text(output: SwarmOutput) -> String {
    if output.output.is_some() { output.text } else { output.answer }
}

/// Grades answers to the task of `job`. Any of `expected` is right.
pub(crate) fn grade(job: &Job, texts: &[Option<&str>], expected: &[String]) -> Vec<Grade> {
    let (task, is_structured) = (task_text(&job.prompt), job.prompt.sampling.structured());
    let read = |text: &str| match is_structured {
        true => structured_answer(job, text),
        false => Some(Answer::of_spelling(&task, text)),
    };
    // The label of a structured answer is a whole reply, or else the value of the voted field.
    let is_whole = |label: &&String| label.starts_with('{') || job.strategy.vote_on().is_empty();
    let wholes = expected.iter().filter(|_| is_structured).filter(is_whole);
    let wholes: Vec<_> = wholes.filter_map(|label| structured_answer(job, label)).collect();
    let is_right = |answer: &Answer| {
        wholes.iter().any(|whole| whole.is_same(answer))
            || expected.iter().any(|label| same_answer(&task, &answer.spelling, label))
    };
    let answers: Vec<_> = texts.iter().map(|text| text.and_then(read)).collect();
    let answers: Vec<_> = answers.iter().map(Option::as_ref).collect();
    let grade = |(answer, number): (&Option<&Answer>, Option<usize>)| Grade {
        number,
        is_right: number.is_some() && answer.is_some_and(is_right),
    };
    answers.iter().zip(answer_numbers(&answers)).map(grade).collect()
}

/// Numbers the answers so that equal ones share a number. "I cannot tell" is no answer.
pub(super) fn answer_numbers(answers: &[Option<&Answer>]) -> Vec<Option<usize>> {
    let given: Vec<_> = answers.iter().map(|it| it.filter(|answer| !answer.abstains())).collect();
    let mut numbers = Answer::groups(given.iter().flatten().copied()).into_iter();
    given.iter().map(|answer| answer.and_then(|_| numbers.next())).collect()
}
