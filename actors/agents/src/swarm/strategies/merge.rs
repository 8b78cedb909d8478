//! The `merge` strategy: workers do the parts of a task in parallel, and their results are merged
//! into one reply. With a team, each agent does the whole task, and its part is named after it.
//!
//! Results that do not fit one window are condensed in groups, level by level. If merging fails,
//! nothing is lost: the reply is then the results, one after another.

use std::collections::HashMap;

use ghostswarm_protocol::{
    COPIES_BYTES, Division, ErrorCode, MergeSpec, Message, MissingPart, Prompt, Role, RunError,
    RunId, StopReason, Tokens,
};
use ghostswarm_runs::llm::tokens;

use super::strategy::Strategy;
use crate::swarm::{
    answer::Answer,
    parsing::{list_items, questions},
    prompts::{extended, quoted, shortened, without_reply_limits},
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    worker_result::WorkerResult,
};

const SPLIT: &str = include_str!("../../../../prompts/split.md");
const PART: &str = include_str!("../../../../prompts/part.md");
const ANGLE: &str = include_str!("../../../../prompts/angle.md");
const ANGLES: &str = include_str!("../../../../prompts/angles.md");
const SHORTER: &str = include_str!("../../../../prompts/shorter.md");
const MERGE: &str = include_str!("../../../../prompts/merge.md");
const CONDENSE: &str = include_str!("../../../../prompts/condense.md");
const MERGE_TEAM: &str = include_str!("../../../../prompts/merge_team.md");
const CONDENSE_TEAM: &str = include_str!("../../../../prompts/condense_team.md");
/// The most parts of an automatic split. The `parts` that a job gives are all done.
const MAX_PARTS: u32 = 16;
/// The most parts in flight. It is limited because each holds a copy of the task.
const MAX_CONCURRENT_PARTS: usize = 128;
const MAX_ATTEMPTS: u32 = 3;
const MAX_LEVELS: u32 = 10;
const MAX_STALLED_LEVELS: u32 = 2;
const MIN_WINDOW: Tokens = 512;
/// The tokens that are set aside for the instructions, and for the tags around each result.
const INSTRUCTION_TOKENS: Tokens = 100;
const TAG_TOKENS: Tokens = 10;
const TITLE_CHARS: usize = 120;

struct Part {
    task: String,
    attempts: u32,
    worker: Option<RunId>,
    /// The part's result, or the reason why it has none yet.
    result: Result<String, String>,
    /// The last reply that ran out of output tokens. It is used if no complete result comes.
    truncated_reply: Option<String>,
}

/// One level of merging.
struct Level {
    /// The groups of results. Each is replaced by its merged text when that arrives.
    groups: Vec<Vec<String>>,
    awaited: HashMap<RunId, usize>,
    is_last: bool,
    /// Whether some group has shrunk, or the next level will be grouped differently.
    made_progress: bool,
}

pub(super) struct Merge {
    spec: MergeSpec,
    /// The worker that splits the task, if a model has to.
    splitter: Option<RunId>,
    /// The instructions for each part: `PART`, or `ANGLE` for a task that does not split.
    instructions: &'static str,
    parts: Vec<Part>,
    level: Option<Level>,
    levels: u32,
    stalled_levels: u32,
    /// The context window. It is lowered when a node refuses a prompt as too long.
    window: Tokens,
    merged: Option<String>,
    /// Why the last merging call failed, if it did.
    failure: Option<RunError>,
}

impl Merge {
    pub fn new(spec: MergeSpec, state: &mut SwarmState) -> Self {
        let mut merge = Self {
            spec,
            splitter: None,
            instructions: PART,
            parts: Vec::new(),
            level: None,
            levels: 0,
            stalled_levels: 0,
            window: state.window,
            merged: None,
            failure: None,
        };
        match &merge.spec.division {
            Division::Team(agents) => {
                let names = agents.iter().map(|agent| agent.name.clone()).collect();
                merge.set_parts(names, state);
            }
            Division::Parts(parts) => merge.set_parts(parts.clone(), state),
            Division::Automatic => merge.split(state),
        }
        merge
    }

    fn is_team(&self) -> bool {
        matches!(self.spec.division, Division::Team(_))
    }

    /// Splits a list of questions directly, and asks a model to split any other task.
    fn split(&mut self, state: &mut SwarmState) {
        let questions = questions(ghostswarm_memory::without_recall(&state.job.prompt.question()));
        if !questions.is_empty() || state.job.samples == 1 {
            self.on_split(questions, state);
        } else {
            state.progress("Splitting the task.");
            let prompt = extended(without_reply_limits(&state.job.prompt), [SPLIT]);
            self.splitter = Some(state.auxiliary_call(prompt));
        }
    }

    fn on_split(&mut self, parts: Vec<String>, state: &mut SwarmState) {
        let limit = state.job.samples.min(MAX_PARTS) as usize;
        if parts.len() < 2 {
            self.instructions = ANGLE;
            return self.set_parts(ANGLES.lines().take(limit).map(Into::into).collect(), state);
        }
        // If there are too many parts, each worker does several.
        let chunks = parts.chunks(parts.len().div_ceil(limit));
        self.set_parts(chunks.map(|chunk| chunk.join("\n")).collect(), state);
    }

    fn set_parts(&mut self, tasks: Vec<String>, state: &mut SwarmState) {
        state.progress(match self.instructions {
            _ if self.is_team() => format!("The task goes to: {}.", tasks.join(", ")),
            ANGLE => format!("The task does not split, so it is seen from {} angles.", tasks.len()),
            _ => format!("The task has {} parts.", tasks.len()),
        });
        let part = |task| Part {
            task,
            attempts: 0,
            worker: None,
            result: Err("time ran out".into()),
            truncated_reply: None,
        };
        self.parts = tasks.into_iter().map(part).collect();
    }

    fn request_part(&mut self, index: usize, state: &mut SwarmState) {
        let is_team = self.is_team();
        let part = &mut self.parts[index];
        let shorter = if part.truncated_reply.is_some() { SHORTER } else { "" };
        let prompt = without_reply_limits(&state.job.prompt);
        part.worker = Some(if is_team {
            state.ask_agent(index, extended(prompt, [shorter]))
        } else {
            let tag = if self.instructions == ANGLE { "angle" } else { "part" };
            state.sample(extended(prompt, [&*quoted(tag, &part.task), self.instructions, shorter]))
        });
        part.attempts += 1;
    }

    fn on_part_result(
        &mut self,
        index: usize,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        // A retry would meet the same error, or repeat the side effect of a worker that could not
        // resume.
        let is_final = result.as_ref().is_err_and(|error| {
            matches!(
                error.code,
                ErrorCode::InvalidRequest
                    | ErrorCode::ContextLengthExceeded
                    | ErrorCode::CannotResume
            )
        });
        let result = match result {
            Ok(result) if result.text.trim().is_empty() => Err("the reply was empty".into()),
            Ok(WorkerResult { text, truncated: true, .. }) => {
                self.parts[index].truncated_reply = Some(text + "\n[This result was cut off.]");
                Err("the result is incomplete: the reply ran out of output tokens".into())
            }
            Ok(result) => Ok(result.text),
            Err(error) => Err(error.message),
        };
        let may_retry = self.parts[index].attempts < MAX_ATTEMPTS
            && !is_final
            && !state.is_out_of_budget()
            && (state.samples_left() > 0 || self.spec.division != Division::Automatic);
        let status = match result {
            Ok(_) => "is done",
            Err(_) if may_retry => {
                self.request_part(index, state);
                "is tried again"
            }
            Err(_) if self.parts[index].truncated_reply.is_some() => "is incomplete",
            Err(_) => "is missing",
        };
        state.progress(match self.is_team() {
            true => format!("Agent {} {status}.", self.parts[index].task),
            false => format!("Part {} of {} {status}.", index + 1, self.parts.len()),
        });
        self.parts[index].result = result;
    }

    /// Returns each part's result, under its title.
    fn results(&self) -> Vec<String> {
        let titled = |(index, Part { task, result, truncated_reply, .. }): (usize, &Part)| {
            let text = result.as_ref().ok().or(truncated_reply.as_ref())?;
            Some(format!("## {}\n\n{}", title(index, task), text.trim()))
        };
        self.parts.iter().enumerate().filter_map(titled).collect()
    }

    fn missing_titles(&self) -> Vec<String> {
        let titled = |(index, part): (usize, &Part)| {
            let note = if part.truncated_reply.is_some() { " (incomplete)" } else { "" };
            part.result.is_err().then(|| title(index, &part.task) + note)
        };
        self.parts.iter().enumerate().filter_map(titled).collect()
    }

    fn missing(&self) -> Vec<MissingPart> {
        let missing = |Part { task, result, .. }: &Part| {
            Some(MissingPart { part: task.clone(), reason: result.clone().err()? })
        };
        self.parts.iter().filter_map(missing).collect()
    }

    /// Returns the task, or only its start and end if it would leave too little room for the
    /// results.
    fn context(&self, state: &SwarmState) -> Prompt {
        let (task, limit) = (&state.job.prompt, self.window / 5);
        if tokens::estimate(task) <= limit {
            return task.clone();
        }
        let system = task.messages.first().filter(|first| first.role == Role::System);
        let system = system.map(|system| (Role::System, system.content.text()));
        let messages = system.into_iter().chain([(Role::User, task.question())]);
        let short = messages.map(|(role, text)| Message::new(role, shortened(&text, limit / 2)));
        task.with_messages(short.collect())
    }

    fn open_level(&mut self, results: Vec<String>, state: &mut SwarmState) {
        self.levels += 1;
        let context = self.context(state);
        let missing = self.missing_titles();
        let missing = match missing.is_empty() {
            true => String::new(),
            false => quoted("missing", &shortened(&missing.join("\n"), self.window / 20)),
        };
        let (merge, naming) =
            if self.is_team() { (MERGE_TEAM, CONDENSE_TEAM) } else { (MERGE, "") };
        let user_instructions = self.spec.instructions.clone().unwrap_or_default();
        let taken = tokens::estimate(&context)
            + tokens::of_text(&missing)
            + tokens::of_text(&user_instructions)
            + INSTRUCTION_TOKENS;
        let room = (self.window * 2 / 3).saturating_sub(taken).max(MIN_WINDOW / 4);
        let (count, groups) = (results.len(), grouped(results, room));
        let is_last = groups.len() == 1;
        state.progress(match groups.len() {
            1 => format!("Merging {count} results."),
            many => format!("{count} results exceed the window, so {many} groups are condensed."),
        });
        let request = |(index, group): (usize, &Vec<String>)| {
            let results: String = group.iter().map(|result| quoted("result", result)).collect();
            let prompt = match is_last {
                true => extended(context.clone(), [&*results, &missing, merge, &user_instructions]),
                false => extended(without_reply_limits(&context), [&*results, CONDENSE, naming]),
            };
            (state.verbatim_auxiliary_call(prompt), index)
        };
        let awaited = groups.iter().enumerate().map(request).collect();
        self.level = Some(Level { groups, awaited, is_last, made_progress: false });
    }

    fn on_merge_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &SwarmState,
    ) {
        let Some(level) = &mut self.level else { return };
        let Some(index) = level.awaited.remove(worker) else { return };
        let size: Tokens = level.groups[index].iter().map(|result| size(result)).sum();
        let may_be_cut = level.is_last && state.job.prompt.max_tokens.is_some();
        self.failure = result.as_ref().err().cloned();
        match result {
            Ok(WorkerResult { invalid: Some(why), .. }) => {
                let why = format!("the reply does not meet `response_format`: {why}");
                self.failure = Some(RunError::new(ErrorCode::NoAnswer, why));
            }
            Ok(WorkerResult { text, truncated, .. })
                if !text.trim().is_empty() && (may_be_cut || !truncated) =>
            {
                if level.is_last {
                    self.merged = Some(text);
                } else if tokens::of_text(&text) < size * 9 / 10 {
                    (level.groups[index], level.made_progress) = (vec![text], true);
                }
            }
            Err(error)
                if error.code == ErrorCode::ContextLengthExceeded && self.window > MIN_WINDOW =>
            {
                self.window = self.window.min(size).max(MIN_WINDOW);
                level.made_progress = true;
            }
            _ => {}
        }
    }
}

impl Strategy for Merge {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        // Each part has its own copy of the prompt.
        let concurrency =
            (COPIES_BYTES / state.job.prompt.footprint().max(1)).clamp(1, MAX_CONCURRENT_PARTS);
        while (state.in_flight() as usize) < concurrency
            && let Some(index) = self.parts.iter().position(|part| part.attempts == 0)
        {
            self.request_part(index, state);
        }
        if state.in_flight() > 0 {
            return None;
        }
        if self.is_team()
            && self.parts.len() == 1
            && self.spec.instructions.is_none()
            && !state.job.prompt.sampling.structured()
            && self.level.is_none()
        {
            // A lone agent's reply needs no merging.
            let Part { result, truncated_reply, .. } = &self.parts[0];
            self.merged = result.clone().ok().or(truncated_reply.clone());
        }
        if self.merged.is_some() {
            return Some(state.budget_or(StopReason::Merged));
        }
        let results = match self.level.take() {
            Some(Level { groups, made_progress, .. }) => {
                self.stalled_levels += u32::from(!made_progress);
                groups.concat()
            }
            None => self.results(),
        };
        if results.is_empty()
            || self.levels == MAX_LEVELS
            || self.stalled_levels == MAX_STALLED_LEVELS
        {
            state.progress("The results could not be merged.");
            return Some(state.budget_or(StopReason::Undecided));
        }
        self.open_level(results, state);
        None
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        if self.splitter.as_ref() == Some(worker) {
            // A truncated list would leave out some of the task.
            let whole = result.ok().filter(|result| !result.truncated);
            self.on_split(whole.map(|result| list_items(&result.text)).unwrap_or_default(), state);
        } else if let Some(index) =
            self.parts.iter().position(|part| part.worker.as_ref() == Some(worker))
        {
            self.on_part_result(index, result, state);
        } else {
            self.on_merge_result(worker, result, state);
        }
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        let (results, missing) = (self.results(), self.missing());
        if results.is_empty() {
            return Err(builder.no_answer_error());
        }
        let structured = builder.job.prompt.sampling.structured();
        if structured && self.merged.is_none() {
            // The results one after another would not be the JSON that was asked for.
            let cause = self.failure.clone().unwrap_or_else(|| builder.no_answer_error());
            let message = format!("the results could not be merged: {cause}");
            return Err(RunError { message, ..cause });
        }
        let prose = self.merged.as_ref().filter(|_| !structured);
        let marked = prose.and_then(|text| Answer::marked(text, false));
        let mut text = self.merged.clone().unwrap_or_else(|| results.join("\n\n"));
        if !missing.is_empty() && !structured {
            text += "\n\nMissing from this answer:";
            text.extend(self.missing_titles().iter().map(|title| format!("\n- {title}")));
        }
        let answer = marked.map_or_else(|| text.trim().to_owned(), |answer| answer.spelling);
        let mut output = builder.output(answer, text);
        output.missing = missing;
        let done = self.parts.iter().filter(|part| part.result.is_ok());
        Ok(Outcome { output, authors: done.filter_map(|part| part.worker.clone()).collect() })
    }
}

/// Returns a part's title. A long part keeps both ends and gets its number, since long parts often
/// differ only at one end, or in the middle.
fn title(index: usize, task: &str) -> String {
    let letters: Vec<_> = task.trim().replace('\n', " ").chars().collect();
    if letters.len() <= TITLE_CHARS {
        return String::from_iter(letters);
    }
    let ends = [&letters[..TITLE_CHARS / 2], &letters[letters.len() - TITLE_CHARS / 2..]];
    format!("Part {}: {}", index + 1, ends.map(String::from_iter).join("…"))
}

fn size(result: &str) -> Tokens {
    tokens::of_text(result) + TAG_TOKENS
}

/// Puts the results, in order, into groups that fit `room`. A result that is too long by itself is
/// cut into pieces.
fn grouped(results: Vec<String>, room: Tokens) -> Vec<Vec<String>> {
    let (mut groups, mut left) = (Vec::<Vec<String>>::new(), 0);
    let mut rest: Vec<_> = results.into_iter().rev().collect();
    while let Some(mut result) = rest.pop() {
        let size = size(&result);
        if size > room {
            let middle = result.floor_char_boundary(result.len() / 2);
            let gap = result[..middle].rfind(['\n', ' ']).filter(|gap| *gap > middle / 2);
            let second = result.split_off(gap.unwrap_or(middle));
            rest.extend([second, result]);
            continue;
        }
        match groups.last_mut().filter(|_| size <= left) {
            Some(group) => group.push(result),
            None => {
                groups.push(vec![result]);
                left = room;
            }
        }
        left -= size;
    }
    groups
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{Job, StrategyFields, StrategyName};
    use proptest::prelude::*;

    use super::*;
    use crate::swarm::strategies::simulation::{job, job_with, quotations, simulate};

    fn job_with_parts(parts: [&str; 2]) -> Job {
        let (strategy, parts) = (StrategyName::Merge, parts.map(String::from).to_vec());
        job_with(StrategyFields { strategy, parts, ..StrategyFields::default() }, 9)
    }

    #[test]
    fn a_task_that_does_not_split_is_answered_from_different_angles() {
        let (result, _) = simulate(job(StrategyName::Merge, 40), |work| {
            quotations(work, "angle").pop().unwrap_or_else(|| {
                let views = std::collections::HashSet::<_>::from_iter(quotations(work, "result"));
                format!("From {} views", views.len())
            })
        });
        let output = result.unwrap();
        assert_eq!((&*output.text, output.samples_used), ("From 3 views", 3));
    }

    #[test]
    fn results_that_cannot_be_merged_are_given_as_they_are() {
        for failure in ["?", "!", "", "Half~"] {
            let (result, _) = simulate(job_with_parts(["a", "b"]), |work| {
                quotations(work, "part").pop().map_or(failure.into(), |part| part.to_uppercase())
            });
            let output = result.unwrap();
            assert_eq!(output.text, "## a\n\nA\n\n## b\n\nB", "{failure}");
            assert_eq!(output.stop_reason, StopReason::Undecided, "{failure}");
        }
    }

    #[test]
    fn a_part_is_tried_again_only_where_that_can_help() {
        for (reply, calls, title) in
            [("!", 5, "- odd"), ("?", 3, "- odd"), ("Half~", 5, "- odd (incomplete)")]
        {
            let (result, started) = simulate(job_with_parts(["fine", "odd"]), |work| {
                if work.prompt.question().contains("<part>\nodd") { reply } else { "Done" }.into()
            });
            let output = result.unwrap();
            assert!(output.text.ends_with(title), "{}", output.text);
            assert_eq!((&*output.missing[0].part, started), ("odd", calls));
        }
    }

    #[test]
    fn a_long_title_has_its_number_and_both_ends() {
        let title = title(1, &format!("Read {} of ACME", "é".repeat(200)));
        assert!(title.starts_with("Part 2: Read é") && title.ends_with("é of ACME"), "{title}");
    }

    proptest! {
        #[test]
        fn grouping_loses_nothing_and_every_group_fits(
            results in prop::collection::vec("[a1é \n]{1,900}", 1..9),
            room in 128..600u64,
        ) {
            let groups = grouped(results.clone(), room);
            prop_assert_eq!(groups.concat().concat(), results.concat());
            for group in groups {
                prop_assert!(group.iter().map(|result| size(result)).sum::<Tokens>() <= room);
            }
        }
    }
}
