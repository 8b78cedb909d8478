//! `hypothesis`: name likely causes, have a worker test each, and answer from those that survive.

use ghostswarm_protocol::{Hypothesis, RunError, RunId, StopReason, Verdict, excerpt};

use super::Strategy;
use crate::swarm::{
    answer::Answer,
    crew::{Outcome, SwarmState, WorkerResult},
    reading::{first_line, labelled, list, words},
    wording::{extended, informal, quoted, share, shortened},
};

const CAUSES: &str = include_str!("../../../../prompts/causes.md");
const USUAL_CAUSES: &str = include_str!("../../../../prompts/usual_causes.md");
const TEST: &str = include_str!("../../../../prompts/test_cause.md");
const DIAGNOSE: &str = include_str!("../../../../prompts/diagnose.md");
const FEWEST_CAUSES: usize = 3;
const MOST_CAUSES: usize = 5;
/// New causes are asked for once, if all of the first are refuted.
const ROUNDS: u32 = 2;
const ATTEMPTS: u32 = 2;

struct Lead {
    found: Hypothesis,
    /// One of the usual causes, which is too vague to be the answer.
    is_vague: bool,
    attempts: u32,
}

#[derive(Default)]
pub(super) struct Inquiry {
    leads: Vec<Lead>,
    round: u32,
    proposer: Option<RunId>,
    writer: Option<RunId>,
    diagnosis: Option<WorkerResult>,
}

impl Inquiry {
    fn propose(&mut self, crew: &mut SwarmState) {
        self.round += 1;
        if self.round == 1 && crew.job.tools.is_empty() {
            crew.tell("The job names no `tools`, so causes are tested by reasoning alone.");
        }
        crew.tell(if self.round == 1 { "Listing likely causes." } else { "Listing other causes." });
        let refuted: String =
            self.leads.iter().map(|lead| quoted("refuted", &lead.found.cause)).collect();
        let prompt = extended(informal(&crew.job.prompt), [&*refuted, CAUSES]);
        self.proposer = Some(crew.consult(prompt));
    }

    fn take_causes(&mut self, reply: &str, crew: &mut SwarmState) {
        let mut causes = list(reply);
        let lines =
            reply.lines().map(str::trim).filter(|line| !line.is_empty() && !line.ends_with(':'));
        if causes.is_empty()
            && (FEWEST_CAUSES..=MOST_CAUSES).contains(&lines.clone().count())
            && Answer::marked(reply, false).is_none()
        {
            causes = lines.map(Into::into).collect();
        }
        causes.retain(|cause| self.leads.iter().all(|lead| lead.found.cause != *cause));
        causes.truncate(MOST_CAUSES);
        let lacking = if self.round == 1 { FEWEST_CAUSES.saturating_sub(causes.len()) } else { 0 };
        let usual = USUAL_CAUSES.lines().take(lacking).map(|cause| (cause.to_owned(), true));
        for (cause, is_vague) in causes.into_iter().map(|cause| (cause, false)).chain(usual) {
            if crew.samples_left() == 0 || crew.is_spent() {
                break;
            }
            crew.tell(format!("Testing: {}", excerpt(&cause, 200)));
            let (run_id, verdict) = (test(&cause, crew), Verdict::Uncertain);
            let found = Hypothesis { cause, verdict, evidence: String::new(), run_id };
            self.leads.push(Lead { found, is_vague, attempts: 1 });
        }
    }

    /// The confirmed, or failing those the tested that were not refuted.
    fn survivors(&self) -> Vec<&Lead> {
        let with = |verdict| {
            let is_such =
                |lead: &&Lead| lead.found.verdict == verdict && !lead.found.evidence.is_empty();
            self.leads.iter().filter(is_such).collect::<Vec<_>>()
        };
        Some(with(Verdict::Confirmed))
            .filter(|confirmed| !confirmed.is_empty())
            .unwrap_or_else(|| with(Verdict::Uncertain))
    }

    fn is_confirmed(&self) -> bool {
        self.leads.iter().any(|lead| lead.found.verdict == Verdict::Confirmed)
    }
}

fn test(cause: &str, crew: &mut SwarmState) -> RunId {
    crew.sample(extended(informal(&crew.job.prompt), [&*quoted("possible_cause", cause), TEST]))
}

fn finding(Hypothesis { cause, verdict, .. }: &Hypothesis, evidence: &str) -> String {
    format!("{cause} ({})\n{}", verdict.as_str(), evidence.trim())
}

impl Strategy for Inquiry {
    fn advance(&mut self, crew: &mut SwarmState) -> Option<StopReason> {
        if crew.in_flight > 0 {
            return None;
        }
        let all_refuted = self.leads.iter().all(|lead| lead.found.verdict == Verdict::Refuted);
        if all_refuted && self.round < ROUNDS && crew.exhausted().is_none() {
            self.propose(crew);
            return None;
        }
        let survivors = self.survivors();
        let speaks_for_itself = match survivors[..] {
            [] => true,
            [only] => !only.is_vague,
            _ => false,
        };
        if speaks_for_itself || self.writer.is_some() || crew.is_spent() {
            let reason =
                if self.is_confirmed() { StopReason::Decided } else { StopReason::Undecided };
            return Some(crew.unless_spent(reason));
        }
        let most = share(&crew.job.prompt, crew.window, survivors.len());
        let quote = |Lead { found, .. }: &Lead| {
            quoted("report", &finding(found, &shortened(&found.evidence, most)))
        };
        let reports: String = survivors.into_iter().map(quote).collect();
        crew.tell("Weighing the evidence.");
        self.writer = Some(crew.consult(extended(crew.job.prompt.clone(), [&*reports, DIAGNOSE])));
        None
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        report: Result<WorkerResult, RunError>,
        crew: &mut SwarmState,
    ) {
        let report = report.ok().filter(|report| !report.text.trim().is_empty());
        if self.proposer.as_ref() == Some(worker) {
            self.take_causes(&report.map(|report| report.text).unwrap_or_default(), crew);
        } else if self.writer.as_ref() == Some(worker) {
            self.diagnosis = report.filter(|report| !report.truncated);
        } else if let Some(lead) = self.leads.iter_mut().find(|lead| lead.found.run_id == *worker) {
            let found = &mut lead.found;
            if let Some(WorkerResult { text, truncated, .. }) = report {
                (found.verdict, found.evidence) = (verdict(&text, truncated), text);
            } else if lead.attempts < ATTEMPTS && crew.samples_left() > 0 && !crew.is_spent() {
                (found.run_id, lead.attempts) = (test(&found.cause, crew), lead.attempts + 1);
                return;
            }
            crew.tell(format!("{}: {}.", excerpt(&found.cause, 200), found.verdict.as_str()));
        }
    }

    fn conclude(&self, reason: StopReason, crew: &SwarmState) -> Result<Outcome, RunError> {
        if self.leads.iter().all(|lead| lead.found.evidence.is_empty()) {
            return Err(crew.why_no_answer());
        }
        let survivors = self.survivors();
        let written = self.diagnosis.as_ref().map(|report| report.text.trim());
        let stated = written.and_then(|text| Answer::marked(text, false));
        let named = survivors.iter().find(|lead| !lead.is_vague).map(|lead| &*lead.found.cause);
        let confirmed = survivors.first().filter(|_| self.is_confirmed());
        let likeliest =
            named.or(confirmed.map(|lead| written.unwrap_or(lead.found.evidence.trim())));
        let answer = stated.map(|answer| answer.spelling).or(likeliest.map(Into::into));

        let mut paragraphs = Vec::new();
        if !self.is_confirmed() {
            paragraphs.push("No cause was confirmed.".to_owned());
        }
        paragraphs.extend(written.map(Into::into));
        let shown = if survivors.is_empty() { self.leads.iter().collect() } else { survivors };
        paragraphs.extend(shown.iter().map(|Lead { found, .. }| {
            let evidence = if found.evidence.is_empty() { "Not tested." } else { &found.evidence };
            format!("Cause: {}", finding(found, evidence))
        }));
        let answer = answer.unwrap_or_else(|| "No cause was found".into());
        let mut output = crew.output(answer, paragraphs.join("\n\n"), reason);
        output.hypotheses = self.leads.iter().map(|lead| lead.found.clone()).collect();
        let authors = self.survivors().iter().map(|lead| lead.found.run_id.clone()).collect();
        Ok(Outcome { output, authors })
    }
}

/// The report's `Verdict:`, or else what its last line or its first word says.
fn verdict(report: &str, truncated: bool) -> Verdict {
    let said = |text: &str| {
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
    // What follows the word itself, as in "Confirmed: it is not set", does not negate it.
    let opening = |text: &str| {
        let line = first_line(text);
        let runs_on = [" confirmed that ", " not the cause ", " isn't the cause "]
            .iter()
            .any(|phrase| words(line).contains(phrase));
        said(text.split_whitespace().next()?).filter(|_| !runs_on).or_else(|| said(line))
    };
    let unlabelled = || {
        let last = report.trim_end().lines().next_back()?;
        let first = report.trim_start();
        opening(last).or_else(|| said(first.split_whitespace().next()?).and(opening(first)))
    };
    let casts_doubt = |line: &str| {
        let Some(rest) = labelled(line, &["verdict"]) else { return false };
        let lead_in = line[..line.len() - rest.len()].rsplit(['.', '!', '?', ',']).next();
        opening(rest) == Some(Verdict::Refuted) || is_negated(&words(lead_in.unwrap_or_default()))
    };
    let labels = ["verdict", "final answer"];
    let labelled = labels.iter().find_map(|label| labelled(report, &[label]).and_then(opening));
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
    use crate::swarm::strategies::rehearsal::{job, play};

    #[test]
    fn a_usual_cause_is_never_the_answer() {
        let output = play(job(StrategyName::Hypothesis, 9), |_| "Hm".into()).0.unwrap();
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
