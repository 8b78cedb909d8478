//! Reads the limits on tokens that errors state: context windows, output limits and rates.

use ghostswarm_protocol::{Tokens, ports::ModelErrorKind};

use super::response::{ErrorResponse, LIMIT_FIELDS};

/// A smaller number in a message is not a limit on tokens.
const MIN_TOKEN_LIMIT: Tokens = 128;
/// The output limits to try on a server that calls one too large, and does not name its own.
const USUAL_OUTPUT_CAPS: [Tokens; 3] = [16_384, 8192, 4096];

const OVERFLOW_CODES: [&str; 6] = [
    "context_length_exceeded",
    "exceed_context_size_error",
    "context_window_exceeded",
    "model_max_prompt_tokens_exceeded",
    "prompt_too_long",
    "tokens_limit_reached",
];
const OVERFLOW_PHRASES: [&str; 24] = [
    "conversation is too long",
    "conversation too long",
    "messages are too long",
    "input too long",
    "prompt is too large",
    "too many input tokens",
    "context_length",
    "context length",
    "context_size",
    "context size",
    "context window",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input token count",
    "maximum prompt length",
    "max_model_len",
    "maximum model length",
    "model token limit",
    "tokens + `max_new_tokens`",
    "range of input length",
    "reduce the length of the messages",
    "prompt exceeds max length",
];
/// An error in other words is an overflow if it has a word from each of these three lists.
const OVERFLOW_WORDS: [&[&str]; 3] = [
    &["prompt", "input", "context", "messages", "conversation", "sequence", "request", "total"],
    &[
        "too long",
        "too large",
        "too big",
        "too many tokens",
        "exceed",
        "longer than",
        "over the",
        "not fit",
        "overflow",
    ],
    &[" token", "context", "prompt length", "input length", "sequence length"],
];
/// So is an error that gives a size in tokens and a limit, with one of these words.
const COMPARISONS: [&str; 7] = [" than ", "only", "at most", "max", "limit", "up to", "allow"];
/// These are the other things that servers limit in tokens.
const OTHER_SIZES: [&str; 7] =
    ["output", "completion", "budget", "cache", "image", "schema", "logit"];
/// The window is the number that follows one of these.
const BEFORE_WINDOW: [&str; 14] = [
    "context length is",
    "context length of",
    "context length",
    "context size",
    "context window of",
    "context window is",
    "maximum prompt length is",
    "tokens allowed",
    "model length of",
    "token limit",
    "limit of",
    "limit is",
    "<=",
    ">",
];
/// Or it is the number before one of these.
const AFTER_WINDOW: [&str; 2] = ["maximum context length", "token limit"];
const BEFORE_PROMPT_SIZE: [&str; 8] = [
    "prompt contains",
    "prompt is too long",
    "request has",
    "request contains",
    "resulted in",
    "input token count",
    "context limit",
    "given",
];
/// An error with these words quotes the name of a client's field, which may be `context_length`.
const UNKNOWN_FIELD_PHRASES: [&str; 5] =
    ["unrecognized request", "unknown parameter", "unknown name", "unknown field", "extra inputs"];
const RATE_PHRASES: [&str; 7] =
    ["per min", "minute", "/min", "per day", "per hour", "tpm", "rate limit"];
const TOO_LARGE: [&str; 11] = [
    "too large",
    "too high",
    "too big",
    "too many",
    "exceed",
    "range",
    "smaller",
    "lower",
    "reduce",
    "invalid max",
    "invalid value",
];

impl ErrorResponse {
    /// Returns the overflow that the error reports, if it reports one.
    pub(super) fn overflow(&self) -> Option<ModelErrorKind> {
        let counts: Vec<_> = counts(&self.text).collect();
        let compares_sizes = counts.len() == 2
            && self.says(OVERFLOW_WORDS[0])
            && self.has_word(&["tokens"])
            && self.says(&COMPARISONS)
            && !self.says(&LIMIT_FIELDS)
            && !self.says(&["max tokens"])
            && !self.says(&OTHER_SIZES);
        let is_in_other_words = (compares_sizes || OVERFLOW_WORDS.iter().all(|words| self.says(words)))
            && !self.says(&["quota", "credit"])
            // "The requested max_tokens exceeds 8192 tokens" is about the output alone.
            && (!self.says(&LIMIT_FIELDS) && !self.says(&["output token"])
                || self.says(&["prompt", "input", "context"]));
        let is_in_words = (self.says(&OVERFLOW_PHRASES) || is_in_other_words)
            && !self.says(&RATE_PHRASES)
            && !self.says(&UNKNOWN_FIELD_PHRASES);
        if !self.has_code(&OVERFLOW_CODES) && !is_in_words {
            return None;
        }
        // Of a size and a limit that it exceeds, the limit is the smaller.
        let smaller = if let [first, second] = counts[..] { Some(first.min(second)) } else { None };
        let window =
            self.count_after(&BEFORE_WINDOW).or(self.count_before(&AFTER_WINDOW)).or(smaller);
        let prompt = self.count_before(&["in the messages", "in your prompt", "of text input"]);
        Some(ModelErrorKind::ContextOverflow {
            window: self.error["n_ctx"].as_u64().or(window).filter(|it| *it >= MIN_TOKEN_LIMIT),
            prompt: self.error["n_prompt_tokens"]
                .as_u64()
                .or(prompt)
                .or(self.count_after(&BEFORE_PROMPT_SIZE)),
        })
    }

    /// Returns the model's maximum output, if the error says that `limit` exceeds it.
    pub fn output_cap(&self, limit: Tokens) -> Option<Tokens> {
        let names_limit = LIMIT_FIELDS.iter().any(|name| self.position_of(name).is_some())
            || self.says(&["output tokens", "completion tokens", "max tokens"]);
        if !names_limit || !matches!(self.status.as_u16(), 400 | 422) || self.overflow().is_some() {
            return None;
        }
        let exclusive = Tokens::from(self.says(&["(exclusive)"]));
        let stated =
            counts(&self.text).filter(|count| (MIN_TOKEN_LIMIT..limit).contains(count)).max();
        let usual = USUAL_OUTPUT_CAPS.into_iter().find(|cap| *cap < limit);
        stated.map(|count| count - exclusive).or(usual.filter(|_| self.says(&TOO_LARGE)))
    }

    /// Returns a lower output limit, if `limit` made the call larger than the server allows in a
    /// whole minute, or than the account's credit covers.
    pub fn output_within_rate_limit(&self, limit: Tokens) -> Option<Tokens> {
        let lower = match self.over_rate_limit() {
            Some((allowed, requested)) => limit.checked_sub(requested - allowed + allowed / 50),
            // The error does not say by how much the call was too large.
            None if self.status == 413 && self.says(&RATE_PHRASES) => {
                Some(counts(&self.text).fold(limit, Tokens::min) / 2)
            }
            None => self.count_after(&["can only afford"]),
        };
        lower.filter(|lower| (MIN_TOKEN_LIMIT..limit).contains(lower))
    }

    /// Returns the tokens that are allowed in a minute and those of the call, if the call alone has
    /// more. Waiting cannot help such a call.
    pub(super) fn over_rate_limit(&self) -> Option<(Tokens, Tokens)> {
        // With 413 the call is too large by itself, so the larger of two counts is the call's.
        let unlabelled = || match counts(&self.text).collect::<Vec<_>>()[..] {
            [first, second] if self.status == 413 => Some((first.min(second), first.max(second))),
            _ => None,
        };
        let labelled = self.count_after(&["limit"]).zip(self.count_after(&["requested"]));
        let (allowed, requested) = labelled.or_else(unlabelled)?;
        (self.says(&RATE_PHRASES) && self.says(&["token"]) && requested > allowed)
            .then_some((allowed, requested))
    }

    fn count_after(&self, phrases: &[&str]) -> Option<Tokens> {
        let rests = phrases.iter().flat_map(|phrase| self.text.split(phrase).skip(1));
        rests.filter_map(|rest| count(words(rest).next()?)).next()
    }

    fn count_before(&self, phrases: &[&str]) -> Option<Tokens> {
        phrases.iter().find_map(|phrase| count(words(self.text.split_once(phrase)?.0).next_back()?))
    }
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && !"-,_".contains(it))
        .filter(|word| !word.is_empty())
}

fn count(word: &str) -> Option<Tokens> {
    word.replace(',', "").parse::<u32>().ok().map(Tokens::from)
}

/// Returns the numbers in a message that may be counts of tokens. Codes and ids are not.
fn counts(text: &str) -> impl Iterator<Item = Tokens> {
    let before = std::iter::once("").chain(words(text));
    let is_label = |word: &str| ["code", "status", "error", "id", "http"].contains(&word);
    let numbers = before.zip(words(text)).filter(move |(before, _)| !is_label(before));
    numbers.filter_map(|(_, word)| count(word)).filter(|count| *count >= MIN_TOKEN_LIMIT)
}
