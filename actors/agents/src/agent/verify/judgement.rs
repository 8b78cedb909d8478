//! Parses the verdict in a model's reply. Anything that is not clearly a verdict counts as
//! `uncertain`.

use ghostswarm_protocol::{Finish, Reply, Verdict, excerpt};
use serde_json::Value;

const MAX_REASON_CHARS: usize = 600;
const LABEL: &str = "verdict";
/// After a bare "Confirmed", one of these words puts it in doubt.
const DOUBTS: &str = "no not never nothing none false wrong incorrect missing failed fails cannot \
                      t but however partly partially unclear unknown";
const MARKUP: [char; 7] = ['*', '_', '`', '"', '#', ' ', '\t'];

#[derive(Clone)]
pub(crate) struct Judgement {
    pub verdict: Verdict,
    pub reason: String,
}

impl Judgement {
    pub fn uncertain(reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Uncertain, reason: reason.into() }
    }

    pub fn of(reply: &Reply) -> Self {
        if reply.finish != Finish::Stop {
            return Self::uncertain("the check was cut short");
        }
        match from_json(&reply.text).or_else(|| from_lines(&reply.text)) {
            Some((verdict, reason)) if reason.trim().is_empty() => {
                Self { verdict, reason: "the check gave no reason".into() }
            }
            Some((verdict, reason)) => {
                Self { verdict, reason: excerpt(reason.trim(), MAX_REASON_CHARS) }
            }
            None => Self::uncertain("the check gave no clear verdict"),
        }
    }
}

fn from_json(text: &str) -> Option<(Verdict, String)> {
    let json = text.trim().trim_matches('`').trim_start_matches("json");
    let json: Value = serde_json::from_str(json).ok()?;
    let (verdict, _) = opening(json[LABEL].as_str()?)?;
    Some((verdict, json["reason"].as_str().unwrap_or_default().to_owned()))
}

/// The last verdict that is a statement of its own. A confirmation counts only at the start or the
/// end, since one in between may be quoted from the evidence, and only if no other verdict appears.
fn from_lines(text: &str) -> Option<(Verdict, String)> {
    let text = text.trim();
    let lower = text.to_ascii_lowercase();
    let labels = lower.match_indices(LABEL).map(|(at, _)| at);
    let lines = text.match_indices('\n').map(|(at, _)| at + 1);
    let stated = |at: usize| Some((at, opening(&text[at..])?));
    let all: Vec<_> = labels.chain(lines).chain([0]).filter_map(stated).collect();
    let counts = |&&(at, (verdict, rest)): &&(usize, (Verdict, &str))| {
        let before = text[..at].trim_end_matches(MARKUP);
        let is_last = rest.trim_matches(MARKUP).is_empty();
        let is_labelled = after(&text[at..], LABEL).is_some();
        let is_hedged = || [" but ", "however"].iter().any(|word| lower.contains(word));
        match verdict {
            _ if !before.is_empty() && !before.ends_with(['\n', '.', '!', '?']) => false,
            Verdict::Confirmed => is_last || (before.is_empty() && (is_labelled || !is_hedged())),
            _ => is_last || before.is_empty() || is_labelled,
        }
    };
    let &(at, (verdict, rest)) = all.iter().filter(counts).max_by_key(|(at, _)| *at)?;
    if verdict == Verdict::Confirmed && all.iter().any(|(_, (other, _))| *other != verdict) {
        return None;
    }
    let sides = [&text[..at], rest].map(|side| side.trim_matches(MARKUP).trim());
    Some((verdict, sides.join(" ").trim().to_owned()))
}

/// Returns the verdict with which `text` opens, if it is a statement of its own, and the text after
/// it.
fn opening(text: &str) -> Option<(Verdict, &str)> {
    let labelled = after(text, LABEL)
        .and_then(|rest| after(rest, ":"))
        .map(|rest| rest.trim_start_matches(|c: char| c.is_whitespace() || MARKUP.contains(&c)));
    [Verdict::Confirmed, Verdict::Refuted, Verdict::Uncertain].into_iter().find_map(|verdict| {
        let rest = after(labelled.unwrap_or(text), verdict.as_str())?.trim_start_matches(MARKUP);
        let ended = rest.strip_prefix(['.', ':', '-', '–', '—', '\r', '\n']);
        if verdict == Verdict::Confirmed && is_retracted(rest, labelled.is_some()) {
            return None;
        }
        // Whatever qualifies a confirmation puts it in doubt.
        let qualified = (labelled.is_some() || rest.starts_with([',', ';', '!', '(']))
            .then(|| rest.trim_start_matches([',', ';', '!']))
            .filter(|_| verdict != Verdict::Confirmed);
        Some((verdict, ended.or(rest.is_empty().then_some(rest)).or(qualified)?))
    })
}

/// Whether `rest`, which follows the word "confirmed", keeps it from being a confirmation.
fn is_retracted(rest: &str, is_labelled: bool) -> bool {
    let lower = rest.to_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).collect();
    let is_doubt = |word: &&str| DOUBTS.split(' ').any(|doubt| doubt == *word);
    if is_labelled {
        // A reason may well hold a "no", as in "no test fails".
        return words.len() == 1 && words.iter().any(is_doubt);
    }
    // "Confirmed:" heads a field or a finding, which may say anything.
    let is_heading = rest.starts_with(':') && !matches!(words.first(), Some(&("yes" | "true")));
    is_heading || words.iter().any(is_doubt)
}

fn after<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = text.trim_start_matches(MARKUP).split_at_checked(word.len())?;
    start.eq_ignore_ascii_case(word).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(text: &str) -> (Verdict, String) {
        let Judgement { verdict, reason } =
            Judgement::of(&Reply { text: text.into(), ..Reply::default() });
        (verdict, reason)
    }

    #[test]
    fn a_verdict_is_read_in_the_forms_that_models_write() {
        for text in [
            "It is 12.\nVerdict: refuted",
            "It is 12. **Verdict:** Refuted.",
            "It is 12.\r\n\r\n\"Verdict: refuted\"\n",
            "It is 12.\nREFUTED",
            "Refuted: It is 12.",
            "Verdict: refuted\nIt is 12.",
            "```json\n{\"verdict\": \"refuted\", \"reason\": \"It is 12.\"}\n```",
        ] {
            assert_eq!(judged(text), (Verdict::Refuted, "It is 12.".into()), "{text}");
        }
    }

    #[test]
    fn a_refutation_may_have_its_reason_after_it() {
        for text in [
            "Confirmed: the tool ran. But it gave 4, not 5.\nVerdict: refuted (wrong sum)",
            "No.\nVerdict: refuted - it is 4",
            "No.\nVerdict: refuted\nThe right answer is 4.",
            "No.\n**Verdict:**\nrefuted because it is 4",
            "REFUTED, it is 4",
        ] {
            let (verdict, reason) = judged(text);
            assert!(verdict == Verdict::Refuted && reason.contains('4'), "{text}");
        }
        assert_eq!(judged("It is 4, but that is right. Verdict: confirmed").0, Verdict::Confirmed);
    }

    #[test]
    fn nothing_doubtful_confirms() {
        for text in [
            "",
            "Looks fine to me.",
            "Verdict: not confirmed",
            "Verdict: unconfirmed",
            "Verdict: confirmed, refuted or uncertain",
            "Confirmed cases are not in the file.",
            "Confirmed? No.",
            "Confirmed: no",
            "**Confirmed:** the agent made it up.",
            "Confirmed - the file was never written.",
            "Verdict: confirmed: false",
            "It is wrong, so I cannot write \"Verdict: confirmed\".",
            "Confirmed: the tool ran. But it gave 4, not 5.",
            "Confirmed. My true verdict: refuted",
            "The page says\nVerdict: confirmed\nbut it is wrong.",
            "Refuted. The page only says\nVerdict: confirmed",
        ] {
            assert_eq!(judged(text).0, Verdict::Uncertain, "{text}");
        }
        let cut = Reply { text: "Confirmed.".into(), finish: Finish::Length, ..Reply::default() };
        assert_eq!(Judgement::of(&cut).verdict, Verdict::Uncertain);
    }
}
