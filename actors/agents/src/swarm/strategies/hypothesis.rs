//! The `hypothesis` strategy: a model lists likely causes, a worker tests each, and the answer
//! comes from those that are not refuted.

use ghostswarm_protocol::{Hypothesis, RunError, RunId, StopReason, Verdict, excerpt};

use super::strategy::Strategy;
use crate::swarm::{
    answer::Answer,
    parsing::{after_label, first_line, list_items, words},
    prompts::{extended, quoted, shortened, tokens_per_quotation, without_reply_limits},
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    worker_result::WorkerResult,
};

const CAUSES: &str = include_str!("../../../../prompts/causes.md");
const USUAL_CAUSES: &str = include_str!("../../../../prompts/usual_causes.md");
const TEST: &str = include_str!("../../../../prompts/test_cause.md");
const DIAGNOSE: &str = include_str!("../../../../prompts/diagnose.md");
const MIN_CAUSES: usize = 3;
const MAX_CAUSES: usize = 5;
/// The strategy asks for new causes once, if all of the first ones are refuted.
const MAX_ROUNDS: u32 = 2;
const MAX_ATTEMPTS: u32 = 2;

struct Cause {
    hypothesis: Hypothesis,
    /// Whether this is one of the generic `USUAL_CAUSES`, which are too vague to be the answer.
    is_vague: bool,
    attempts: u32,
}

#[derive(Default)]
pub(super) struct HypothesisSearch {
    causes: Vec<Cause>,
    round: u32,
    proposer: Option<RunId>,
    writer: Option<RunId>,
    diagnosis: Option<WorkerResult>,
}

impl HypothesisSearch {
    fn propose(&mut self, state: &mut SwarmState) {
        self.round += 1;
        if self.round == 1 && state.job.tools.is_empty() {
            state.progress("The job names no `tools`, so causes are tested by reasoning alone.");
        }
        state.progress(if self.round == 1 {
            "Listing likely causes."
        } else {
            "Listing other causes."
        });
        let refuted: String =
            self.causes.iter().map(|cause| quoted("refuted", &cause.hypothesis.cause)).collect();
        let prompt = extended(without_reply_limits(&state.job.prompt), [&*refuted, CAUSES]);
        self.proposer = Some(state.auxiliary_call(prompt));
    }

    fn on_causes(&mut self, reply: &str, state: &mut SwarmState) {
        let mut causes = list_items(reply);
        let lines =
            reply.lines().map(str::trim).filter(|line| !line.is_empty() && !line.ends_with(':'));
        if causes.is_empty()
            && (MIN_CAUSES..=MAX_CAUSES).contains(&lines.clone().count())
            && Answer::marked(reply, false).is_none()
        {
            causes = lines.map(Into::into).collect();
        }
        causes.retain(|new| self.causes.iter().all(|known| known.hypothesis.cause != *new));
        causes.truncate(MAX_CAUSES);
        let lacking = if self.round == 1 { MIN_CAUSES.saturating_sub(causes.len()) } else { 0 };
        let usual = USUAL_CAUSES.lines().take(lacking).map(|cause| (cause.to_owned(), true));
        for (cause, is_vague) in causes.into_iter().map(|cause| (cause, false)).chain(usual) {
            if state.samples_left() == 0 || state.is_out_of_budget() {
                break;
            }
            state.progress(format!("Testing: {}", excerpt(&cause, 200)));
            let (run_id, verdict) = (request_test(&cause, state), Verdict::Uncertain);
            let hypothesis = Hypothesis { cause, verdict, evidence: String::new(), run_id };
            self.causes.push(Cause { hypothesis, is_vague, attempts: 1 });
        }
    }

    /// Returns the confirmed causes. If there are none, it returns those that were tested and not
    /// refuted.
    fn remaining(&self) -> Vec<&Cause> {
        let with = |verdict| {
            let is_such = |cause: &&Cause| {
                cause.hypothesis.verdict == verdict && !cause.hypothesis.evidence.is_empty()
            };
            self.causes.iter().filter(is_such).collect::<Vec<_>>()
        };
        Some(with(Verdict::Confirmed))
            .filter(|confirmed| !confirmed.is_empty())
            .unwrap_or_else(|| with(Verdict::Uncertain))
    }

    fn is_confirmed(&self) -> bool {
        self.causes.iter().any(|cause| cause.hypothesis.verdict == Verdict::Confirmed)
    }
}

fn request_test(cause: &str, state: &mut SwarmState) -> RunId {
    state.sample(extended(
        without_reply_limits(&state.job.prompt),
        [&*quoted("possible_cause", cause), TEST],
    ))
}

fn finding(Hypothesis { cause, verdict, .. }: &Hypothesis, evidence: &str) -> String {
    format!("{cause} ({})\n{}", verdict.as_str(), evidence.trim())
}

/// Describes a cause to the user, without the line in which its report gives the verdict.
fn described(Cause { hypothesis, is_vague, .. }: &Cause) -> String {
    let is_verdict = |line: &&str| words(line).starts_with(" verdict ");
    let lines: Vec<_> = hypothesis.evidence.lines().filter(|line| !is_verdict(line)).collect();
    let (report, cause) = (lines.join("\n"), &hypothesis.cause);
    let heading = match hypothesis.verdict {
        _ if hypothesis.evidence.is_empty() => "Not tested",
        Verdict::Confirmed if *is_vague && !report.trim().is_empty() => return report,
        Verdict::Confirmed => "The cause",
        Verdict::Refuted => "Ruled out",
        Verdict::Uncertain => "Possible",
    };
    format!("**{heading}:** {cause}\n\n{}", report.trim()).trim_end().to_owned()
}

impl Strategy for HypothesisSearch {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if state.in_flight() > 0 {
            return None;
        }
        let all_refuted =
            self.causes.iter().all(|cause| cause.hypothesis.verdict == Verdict::Refuted);
        if all_refuted && self.round < MAX_ROUNDS && state.exhausted().is_none() {
            self.propose(state);
            return None;
        }
        let remaining = self.remaining();
        let needs_no_diagnosis = match remaining[..] {
            [] => true,
            [only] => !only.is_vague,
            _ => false,
        };
        if needs_no_diagnosis || self.writer.is_some() || state.is_out_of_budget() {
            let reason =
                if self.is_confirmed() { StopReason::Decided } else { StopReason::Undecided };
            return Some(state.budget_or(reason));
        }
        let max_tokens = tokens_per_quotation(&state.job.prompt, state.window, remaining.len());
        let quote = |Cause { hypothesis, .. }: &Cause| {
            quoted("report", &finding(hypothesis, &shortened(&hypothesis.evidence, max_tokens)))
        };
        let reports: String = remaining.into_iter().map(quote).collect();
        state.progress("Weighing the evidence.");
        self.writer =
            Some(state.auxiliary_call(extended(state.job.prompt.clone(), [&*reports, DIAGNOSE])));
        None
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        let result = result.ok().filter(|result| !result.text.trim().is_empty());
        if self.proposer.as_ref() == Some(worker) {
            self.on_causes(&result.map(|result| result.text).unwrap_or_default(), state);
        } else if self.writer.as_ref() == Some(worker) {
            self.diagnosis = result.filter(|result| !result.truncated);
        } else if let Some(cause) =
            self.causes.iter_mut().find(|cause| cause.hypothesis.run_id == *worker)
        {
            let hypothesis = &mut cause.hypothesis;
            if let Some(WorkerResult { text, truncated, .. }) = result {
                (hypothesis.verdict, hypothesis.evidence) = (verdict(&text, truncated), text);
            } else if cause.attempts < MAX_ATTEMPTS
                && state.samples_left() > 0
                && !state.is_out_of_budget()
            {
                (hypothesis.run_id, cause.attempts) =
                    (request_test(&hypothesis.cause, state), cause.attempts + 1);
                return;
            }
            state.progress(format!(
                "{}: {}.",
                excerpt(&hypothesis.cause, 200),
                hypothesis.verdict.as_str()
            ));
        }
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        if self.causes.iter().all(|cause| cause.hypothesis.evidence.is_empty()) {
            return Err(builder.no_answer_error());
        }
        let remaining = self.remaining();
        let written = self.diagnosis.as_ref().map(|report| report.text.trim());
        let stated = written.and_then(|text| Answer::marked(text, false));
        let named =
            remaining.iter().find(|cause| !cause.is_vague).map(|cause| &*cause.hypothesis.cause);
        let confirmed = remaining.first().filter(|_| self.is_confirmed());
        let likeliest =
            named.or(confirmed.map(|cause| written.unwrap_or(cause.hypothesis.evidence.trim())));
        let answer = stated.map(|answer| answer.spelling).or(likeliest.map(Into::into));

        let mut paragraphs = Vec::new();
        if !self.is_confirmed() {
            paragraphs.push("No cause was confirmed.".to_owned());
        }
        match (written, &remaining[..]) {
            (Some(diagnosis), _) => paragraphs.push(diagnosis.into()),
            (None, []) => paragraphs.extend(self.causes.iter().map(described)),
            (None, remaining) => paragraphs.extend(remaining.iter().copied().map(described)),
        }
        let answer = answer.unwrap_or_else(|| "No cause was found".into());
        let mut output = builder.output(answer, paragraphs.join("\n\n"));
        output.hypotheses = self.causes.iter().map(|cause| cause.hypothesis.clone()).collect();
        let authors =
            self.remaining().iter().map(|cause| cause.hypothesis.run_id.clone()).collect();
        Ok(Outcome { output, authors })
    }
}

/// Reads a report's verdict from its `Verdict:` label, or else from its last line or its first
/// word.
fn verdict(report: &str, truncated: bool) -> Verdict {
    let verdict_in = |text: &str| {
        let words = words(text);
        let any =
            |phrases: &[&str]| phrases.iter().any(|each| words.contains(&format!(" {each} ")));
        let refuted = any(&["refuted", "rejected", "disproved", "ruled out"]);
        let confirmed = any(&["confirmed", "supported", "is the cause"]);

        if any(&["uncertain", "unclear", "inconclusive"]) {
            Some(Verdict::Uncertain)
        } else if any(&["not the cause", "isn't the cause"]) {
            Some(Verdict::Refuted)
        } else if !refuted && !confirmed {
            None
        } else if is_negated(&words) || refuted == confirmed {
            Some(Verdict::Uncertain)
        } else {
            Some(if refuted { Verdict::Refuted } else { Verdict::Confirmed })
        }
    };
    // A negation after the opening word, as in "Confirmed: it is not set", does not negate that
    // word.
    let opening = |text: &str| {
        let line = first_line(text);
        let continues = [" confirmed that ", " not the cause ", " isn't the cause "]
            .iter()
            .any(|phrase| words(line).contains(phrase));
        verdict_in(text.split_whitespace().next()?)
            .filter(|_| !continues)
            .or_else(|| verdict_in(line))
    };
    let unlabelled = || {
        let last = report.trim_end().lines().next_back()?;
        let first = report.trim_start();
        opening(last).or_else(|| verdict_in(first.split_whitespace().next()?).and(opening(first)))
    };
    let casts_doubt = |line: &str| {
        let Some(rest) = after_label(line, &["verdict"]) else { return false };
        let lead_in = line[..line.len() - rest.len()].rsplit(['.', '!', '?', ',']).next();
        opening(rest) == Some(Verdict::Refuted) || is_negated(&words(lead_in.unwrap_or_default()))
    };
    let labels = ["verdict", "final answer"];
    let labelled = labels.iter().find_map(|label| after_label(report, &[label]).and_then(opening));
    labelled
        .or_else(|| unlabelled().filter(|_| !truncated))
        .filter(|verdict| *verdict != Verdict::Confirmed || !report.lines().any(casts_doubt))
        .unwrap_or(Verdict::Uncertain)
}

fn is_negated(words: &str) -> bool {
    [" not ", " cannot ", " neither ", " never ", " nothing ", "n't "]
        .iter()
        .any(|word| words.contains(word))
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::StrategyName;

    use super::*;
    use crate::swarm::strategies::simulation::{job, simulate};

    #[test]
    fn a_usual_cause_is_never_the_answer() {
        let output = simulate(job(StrategyName::Hypothesis, 9), |_| "Hm".into()).0.unwrap();
        assert_eq!((&*output.answer, output.hypotheses.len()), ("No cause was found", 3));
    }

    #[test]
    fn only_a_clear_word_confirms_or_refutes() {
        for (report, expected) in [
            ("The other was refuted.\n**Verdict:** Confirmed, it is not set.", Verdict::Confirmed),
            (r#"{"verdict": "supported", "why": "x"}"#, Verdict::Confirmed),
            ("CONFIRMED. See the log.\nIt is there.", Verdict::Confirmed),
            ("The disk has room.\nFinal answer: refuted", Verdict::Refuted),
            ("So this is not the cause.", Verdict::Refuted),
            ("Verdict: not confirmed", Verdict::Uncertain),
            ("It couldn't be ruled out.", Verdict::Uncertain),
            ("Final answer: 42", Verdict::Uncertain),
            ("Verdict: confirmed that this is not the cause", Verdict::Refuted),
            ("Verdict: refuted\nThe final answer: confirmed elsewhere", Verdict::Refuted),
            ("Verdict: refuted\nVerdict: confirmed", Verdict::Uncertain),
            ("So I cannot write \"Verdict: confirmed\".", Verdict::Uncertain),
            ("It is not set. Verdict: confirmed", Verdict::Confirmed),
        ] {
            assert_eq!(verdict(report, false), expected, "{report}");
        }
        assert_eq!(verdict("It would be confirmed", true), Verdict::Uncertain);
    }
}
