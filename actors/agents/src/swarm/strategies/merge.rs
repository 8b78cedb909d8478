//! `merge`: workers do the parts of a task side by side, and their results become one reply.
//! With a team, each part is the whole task, done by the agent whose name it bears.
//!
//! Results that do not fit one window are condensed in groups, level by level. Whatever goes
//! wrong with that, nothing is lost: the reply is then the results, one after another.

use std::collections::HashMap;

use ghostswarm_protocol::{
    COPIES_BYTES, ErrorCode, Message, MissingPart, Prompt, Role, RunError, RunId, StopReason,
    Tokens,
};
use ghostswarm_runs::llm::tokens;

use super::{Strategy, auto::questions};
use crate::swarm::{
    answer::Answer,
    crew::{Outcome, SwarmState, WorkerResult},
    reading::list,
    wording::{extended, informal, quoted, shortened},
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
/// Of a split of our own. A job's `parts` are all done.
const MOST_PARTS: u32 = 16;
/// Each holds a copy of the task.
const PARTS_AT_ONCE: usize = 128;
const ATTEMPTS: u32 = 3;
const MOST_LEVELS: u32 = 10;
const FRUITLESS_LEVELS: u32 = 2;
const LEAST_WINDOW: Tokens = 512;
/// What the instructions and a result's tags take.
const INSTRUCTION_TOKENS: Tokens = 100;
const TAG_TOKENS: Tokens = 10;
const TITLE_CHARS: usize = 120;

struct Part {
    task: String,
    attempts: u32,
    worker: Option<RunId>,
    /// Until there is a result, why not.
    result: Result<String, String>,
    /// The last reply that was cut off. It stands in for a result that never comes.
    beginning: Option<String>,
}

/// One level of merging.
struct Level {
    /// The groups of results, each replaced by its merged text when that comes.
    groups: Vec<Vec<String>>,
    awaited: HashMap<RunId, usize>,
    is_last: bool,
    /// Some group has shrunk, or the next level will be grouped differently.
    helped: bool,
}

pub(super) struct Merge {
    splitter: Option<RunId>,
    /// `PART`, or `ANGLE` for a task that does not split.
    instructions: &'static str,
    parts: Vec<Part>,
    level: Option<Level>,
    levels: u32,
    fruitless_levels: u32,
    /// Lowered when a node shows that it has less.
    window: Tokens,
    merged: Option<String>,
    /// Why the last call that was to write the reply did not.
    failure: Option<RunError>,
}

impl Merge {
    pub fn new(crew: &mut SwarmState) -> Self {
        let mut merge = Self {
            splitter: None,
            instructions: PART,
            parts: Vec::new(),
            level: None,
            levels: 0,
            fruitless_levels: 0,
            window: crew.window,
            merged: None,
            failure: None,
        };
        let questions = questions(ghostswarm_memory::without_recall(&crew.job.prompt.question()));
        if crew.job.is_team() {
            merge.assign(crew.job.agents.iter().map(|agent| agent.name.clone()).collect(), crew);
        } else if !crew.job.parts.is_empty() {
            merge.assign(crew.job.parts.clone(), crew);
        } else if !questions.is_empty() || crew.job.samples == 1 {
            merge.take_split(questions, crew);
        } else {
            crew.tell("Splitting the task.");
            merge.splitter = Some(crew.consult(extended(informal(&crew.job.prompt), [SPLIT])));
        }
        merge
    }

    fn take_split(&mut self, parts: Vec<String>, crew: &mut SwarmState) {
        let most = crew.job.samples.min(MOST_PARTS) as usize;
        if parts.len() < 2 {
            self.instructions = ANGLE;
            return self.assign(ANGLES.lines().take(most).map(Into::into).collect(), crew);
        }
        // Where there are too many, a worker does several.
        let shares = parts.chunks(parts.len().div_ceil(most));
        self.assign(shares.map(|share| share.join("\n")).collect(), crew);
    }

    fn assign(&mut self, tasks: Vec<String>, crew: &mut SwarmState) {
        crew.tell(match self.instructions {
            _ if crew.job.is_team() => format!("The task goes to: {}.", tasks.join(", ")),
            ANGLE => format!("The task does not split, so it is seen from {} angles.", tasks.len()),
            _ => format!("The task has {} parts.", tasks.len()),
        });
        let part = |task| Part {
            task,
            attempts: 0,
            worker: None,
            result: Err("time ran out".into()),
            beginning: None,
        };
        self.parts = tasks.into_iter().map(part).collect();
    }

    fn order(&mut self, index: usize, crew: &mut SwarmState) {
        let part = &mut self.parts[index];
        let shorter = if part.beginning.is_some() { SHORTER } else { "" };
        let prompt = informal(&crew.job.prompt);
        part.worker = Some(if crew.job.is_team() {
            crew.ask_agent(index, extended(prompt, [shorter]))
        } else {
            let tag = if self.instructions == ANGLE { "angle" } else { "part" };
            crew.sample(extended(prompt, [&*quoted(tag, &part.task), self.instructions, shorter]))
        });
        part.attempts += 1;
    }

    fn take_part(
        &mut self,
        index: usize,
        report: Result<WorkerResult, RunError>,
        crew: &mut SwarmState,
    ) {
        let would_recur = report.as_ref().is_err_and(|error| {
            matches!(error.code, ErrorCode::InvalidRequest | ErrorCode::ContextLengthExceeded)
        });
        let result = match report {
            Ok(report) if report.text.trim().is_empty() => Err("the reply was empty".into()),
            Ok(WorkerResult { text, truncated: true, .. }) => {
                self.parts[index].beginning = Some(text + "\n[This result was cut off.]");
                Err("the result is incomplete: the reply ran out of output tokens".into())
            }
            Ok(report) => Ok(report.text),
            Err(error) => Err(error.message),
        };
        let may_retry = self.parts[index].attempts < ATTEMPTS
            && !would_recur
            && !crew.is_spent()
            && (crew.samples_left() > 0 || !crew.job.parts.is_empty() || crew.job.is_team());
        let state = match result {
            Ok(_) => "is done",
            Err(_) if may_retry => {
                self.order(index, crew);
                "is tried again"
            }
            Err(_) if self.parts[index].beginning.is_some() => "is incomplete",
            Err(_) => "is missing",
        };
        crew.tell(match crew.job.is_team() {
            true => format!("Agent {} {state}.", self.parts[index].task),
            false => format!("Part {} of {} {state}.", index + 1, self.parts.len()),
        });
        self.parts[index].result = result;
    }

    /// Each part's result, under its title.
    fn results(&self) -> Vec<String> {
        let titled = |(index, Part { task, result, beginning, .. }): (usize, &Part)| {
            let text = result.as_ref().ok().or(beginning.as_ref())?;
            Some(format!("## {}\n\n{}", title(index, task), text.trim()))
        };
        self.parts.iter().enumerate().filter_map(titled).collect()
    }

    fn missing_titles(&self) -> Vec<String> {
        let titled = |(index, part): (usize, &Part)| {
            let note = if part.beginning.is_some() { " (incomplete)" } else { "" };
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

    /// The task, or where that would crowd out the results, the ends of it.
    fn context(&self, crew: &SwarmState) -> Prompt {
        let (task, most) = (&crew.job.prompt, self.window / 5);
        if tokens::likely(task) <= most {
            return task.clone();
        }
        let system = task.messages.first().filter(|first| first.role == Role::System);
        let system = system.map(|system| (Role::System, system.content.text()));
        let messages = system.into_iter().chain([(Role::User, task.question())]);
        let short = messages.map(|(role, text)| Message::new(role, shortened(&text, most / 2)));
        task.with_messages(short.collect())
    }

    fn open_level(&mut self, results: Vec<String>, crew: &mut SwarmState) {
        self.levels += 1;
        let context = self.context(crew);
        let missing = self.missing_titles();
        let missing = match missing.is_empty() {
            true => String::new(),
            false => quoted("missing", &shortened(&missing.join("\n"), self.window / 20)),
        };
        let (merge, naming) =
            if crew.job.is_team() { (MERGE_TEAM, CONDENSE_TEAM) } else { (MERGE, "") };
        let wishes = crew.job.merge_instructions.clone().unwrap_or_default();
        let taken = tokens::likely(&context)
            + tokens::of_text(&missing)
            + tokens::of_text(&wishes)
            + INSTRUCTION_TOKENS;
        let room = (self.window * 2 / 3).saturating_sub(taken).max(LEAST_WINDOW / 4);
        let (count, groups) = (results.len(), grouped(results, room));
        let is_last = groups.len() == 1;
        crew.tell(match groups.len() {
            1 => format!("Merging {count} results."),
            many => format!("{count} results exceed the window, so {many} groups are condensed."),
        });
        let order = |(index, group): (usize, &Vec<String>)| {
            let results: String = group.iter().map(|result| quoted("result", result)).collect();
            let prompt = match is_last {
                true => extended(context.clone(), [&*results, &missing, merge, &wishes]),
                false => extended(informal(&context), [&*results, CONDENSE, naming]),
            };
            (crew.consult_verbatim(prompt), index)
        };
        let awaited = groups.iter().enumerate().map(order).collect();
        self.level = Some(Level { groups, awaited, is_last, helped: false });
    }

    fn take_merged(
        &mut self,
        worker: &RunId,
        report: Result<WorkerResult, RunError>,
        crew: &SwarmState,
    ) {
        let Some(level) = &mut self.level else { return };
        let Some(index) = level.awaited.remove(worker) else { return };
        let size: Tokens = level.groups[index].iter().map(|result| size(result)).sum();
        let may_be_cut = level.is_last && crew.job.prompt.max_tokens.is_some();
        self.failure = report.as_ref().err().cloned();
        match report {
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
                    (level.groups[index], level.helped) = (vec![text], true);
                }
            }
            Err(error)
                if error.code == ErrorCode::ContextLengthExceeded && self.window > LEAST_WINDOW =>
            {
                self.window = self.window.min(size).max(LEAST_WINDOW);
                level.helped = true;
            }
            _ => {}
        }
    }
}

impl Strategy for Merge {
    fn advance(&mut self, crew: &mut SwarmState) -> Option<StopReason> {
        // Each part has its own copy of the prompt.
        let at_once = (COPIES_BYTES / crew.job.prompt.footprint().max(1)).clamp(1, PARTS_AT_ONCE);
        while (crew.in_flight as usize) < at_once
            && let Some(index) = self.parts.iter().position(|part| part.attempts == 0)
        {
            self.order(index, crew);
        }
        if crew.in_flight > 0 {
            return None;
        }
        let job = &crew.job;
        if job.agents.len() == 1
            && job.merge_instructions.is_none()
            && !job.prompt.sampling.structured()
            && self.level.is_none()
        {
            // A lone agent's reply needs no merging.
            let Part { result, beginning, .. } = &self.parts[0];
            self.merged = result.clone().ok().or(beginning.clone());
        }
        if self.merged.is_some() {
            return Some(crew.unless_spent(StopReason::Merged));
        }
        let results = match self.level.take() {
            Some(Level { groups, helped, .. }) => {
                self.fruitless_levels += u32::from(!helped);
                groups.concat()
            }
            None => self.results(),
        };
        if results.is_empty()
            || self.levels == MOST_LEVELS
            || self.fruitless_levels == FRUITLESS_LEVELS
        {
            crew.tell("The results could not be merged.");
            return Some(crew.unless_spent(StopReason::Undecided));
        }
        self.open_level(results, crew);
        None
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        report: Result<WorkerResult, RunError>,
        crew: &mut SwarmState,
    ) {
        if self.splitter.as_ref() == Some(worker) {
            // A list that was cut off would leave out some of the task.
            let whole = report.ok().filter(|report| !report.truncated);
            self.take_split(whole.map(|report| list(&report.text)).unwrap_or_default(), crew);
        } else if let Some(index) =
            self.parts.iter().position(|part| part.worker.as_ref() == Some(worker))
        {
            self.take_part(index, report, crew);
        } else {
            self.take_merged(worker, report, crew);
        }
    }

    fn conclude(&self, reason: StopReason, crew: &SwarmState) -> Result<Outcome, RunError> {
        let (results, missing) = (self.results(), self.missing());
        if results.is_empty() {
            return Err(crew.why_no_answer());
        }
        let structured = crew.job.prompt.sampling.structured();
        if structured && self.merged.is_none() {
            // The results one after another would not be the JSON that was asked for.
            let cause = self.failure.clone().unwrap_or_else(|| crew.why_no_answer());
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
        let mut output = crew.output(answer, text, reason);
        output.missing = missing;
        let done = self.parts.iter().filter(|part| part.result.is_ok());
        Ok(Outcome { output, authors: done.filter_map(|part| part.worker.clone()).collect() })
    }
}

/// Long parts often differ only at one end, or in between.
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

/// The results in order, in groups that fit `room`. One that is too long alone is cut in pieces.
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
    use ghostswarm_protocol::{Job, StrategyName};
    use proptest::prelude::*;

    use super::*;
    use crate::swarm::strategies::rehearsal::{job, play};

    #[test]
    fn a_part_is_tried_again_only_where_that_can_help() {
        for (reply, calls, title) in
            [("!", 5, "- odd"), ("?", 3, "- odd"), ("Half~", 5, "- odd (incomplete)")]
        {
            let job =
                Job { parts: vec!["fine".into(), "odd".into()], ..job(StrategyName::Merge, 9) };
            let (result, started) = play(job, |work| {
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
