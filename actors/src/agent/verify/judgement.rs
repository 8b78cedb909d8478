//! Reading a verdict out of a model's reply. Whatever is not plainly one is `uncertain`.

use serde_json::Value;

use crate::{
    excerpt,
    protocol::{Finish, Reply, Verdict},
};

const LONGEST_REASON: usize = 600;
const LABEL: &str = "verdict";
const MARKUP: [char; 7] = ['*', '_', '`', '"', '#', ' ', '\t'];

#[derive(Clone)]
pub(super) struct Judgement {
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
                Self { verdict, reason: excerpt(reason.trim(), LONGEST_REASON) }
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

/// Only the start and the end count: a verdict in between may be quoted from the evidence.
fn from_lines(text: &str) -> Option<(Verdict, String)> {
    let text = text.trim();
    let label = text.to_ascii_lowercase().rfind(LABEL);
    let last = label.into_iter().chain(text.rfind('\n').map(|at| at + 1)).find_map(|at| {
        let (verdict, rest) = opening(&text[at..])?;
        rest.trim_matches(MARKUP).is_empty().then(|| (verdict, text[..at].trim_end_matches(MARKUP)))
    });
    match (opening(text), last) {
        (Some((first, _)), Some((last, _))) if first != last => None,
        (first, last) => last.or(first).map(|(verdict, reason)| (verdict, reason.to_owned())),
    }
}

/// The verdict that `text` opens with as a statement of its own, and what follows it.
fn opening(text: &str) -> Option<(Verdict, &str)> {
    let text = after(text, LABEL).and_then(|rest| after(rest, ":")).unwrap_or(text);
    [Verdict::Confirmed, Verdict::Refuted, Verdict::Uncertain].into_iter().find_map(|verdict| {
        let rest = after(text, verdict.as_str())?.trim_start_matches(MARKUP);
        let ended = rest.strip_prefix(['.', ':', '-', '–', '—', '\r', '\n']);
        Some((verdict, ended.or(rest.is_empty().then_some(rest))?))
    })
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
    fn nothing_doubtful_confirms() {
        for text in [
            "",
            "Looks fine to me.",
            "Verdict: not confirmed",
            "Verdict: unconfirmed",
            "Verdict: confirmed, refuted or uncertain",
            "Confirmed cases are not in the file.",
            "Confirmed? No.",
            "The page says\nVerdict: confirmed\nbut it is wrong.",
            "Refuted. The page only says\nVerdict: confirmed",
        ] {
            assert_eq!(judged(text).0, Verdict::Uncertain, "{text}");
        }
        let cut = Reply { text: "Confirmed.".into(), finish: Finish::Length, ..Reply::default() };
        assert_eq!(Judgement::of(&cut).verdict, Verdict::Uncertain);
    }
}
