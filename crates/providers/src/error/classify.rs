//! Decides whose fault an error is. Codes come first, then the status, and the wording only where
//! those leave it open.

use ghostswarm_protocol::{
    excerpt,
    ports::{ModelError, ModelErrorKind},
};

use super::{response::ErrorResponse, tables::*};

const QUOTED_CHARS: usize = 400;
const KEY_WORDS: [&str; 6] = ["key", "apikey", "api_key", "token", "credential", "credentials"];

impl ErrorResponse {
    /// Whether the server calls the request invalid, for a reason other than its size or the node.
    pub fn is_invalid(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 422) && self.is_refusal()
    }

    /// Whether the server may accept the request in another form. Some servers report a field that
    /// they cannot honour with 403, 404 or 500.
    pub fn is_refusal(&self) -> bool {
        let is_final = self.cause_in_codes().is_some()
            || self.says(&CACHE_FULL_PHRASES)
            || self.overflow().is_some();
        matches!(self.status.as_u16(), 400 | 403 | 404 | 422 | 500 | 501) && !is_final
    }

    /// Whether the server rejected the request because of `param`.
    pub fn is_about(&self, param: &str) -> bool {
        self.position_of(param).is_some() && self.is_invalid()
    }

    /// Whether the server does not support `param` at all, as opposed to this value of it.
    pub fn rejects_param(&self, param: &str) -> bool {
        self.is_about(param) && (self.says_unsupported() || !self.says(&BAD_VALUE_PHRASES))
    }

    pub fn says_unsupported(&self) -> bool {
        UNSUPPORTED_PHRASES.iter().any(|phrase| self.mentions(phrase))
    }

    /// Whether the server objects to the request with any of these phrases, in lower case.
    pub fn complains_of(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.mentions(phrase)) && self.is_refusal()
    }

    pub fn kind(&self, sent_tools: bool) -> ModelErrorKind {
        let retry_after = self.retry_after;
        match self.cause(sent_tools) {
            Cause::Key | Cause::Credit | Cause::Model | Cause::Access => {
                ModelErrorKind::Misconfigured
            }
            Cause::RateLimit => ModelErrorKind::RateLimited { retry_after },
            Cause::Busy => ModelErrorKind::Busy { retry_after },
            Cause::Down => ModelErrorKind::Unavailable { retry_after },
            // The model behind the gateway may still write the reply, and bill it.
            Cause::GatewayTimeout => ModelErrorKind::TimedOut,
            Cause::CacheFull => ModelErrorKind::CacheFull,
            Cause::MalformedCall => ModelErrorKind::MalformedCall,
            Cause::Overflow => self.overflow().unwrap_or(ModelErrorKind::ContextOverflow {
                window: self.over_rate_limit().map(|(allowed, _)| allowed),
                prompt: None,
            }),
            Cause::NoTools => ModelErrorKind::ToolsUnsupported,
            Cause::Flagged | Cause::Request => {
                ModelErrorKind::Rejected { param: self.refused_param() }
            }
            Cause::Unclear => ModelErrorKind::Unclear { param: self.refused_param() },
            Cause::BadReply => ModelErrorKind::BadReply,
        }
    }

    pub fn into_error(self, model: &str, sent_tools: bool) -> ModelError {
        let (status, kind) = (self.status, self.kind(sent_tools));
        let opening = if status.is_success() {
            "sent no reply but".to_owned()
        } else {
            format!("answered {status}")
        };
        let advice = match self.cause(sent_tools) {
            // The server's message is left out, because it may quote part of the key.
            Cause::Key => {
                let advice = "check its key (`key_env`, or GHOST_UPSTREAM_KEY)";
                return ModelError::new(kind, format!("answered {status}; {advice}"));
            }
            Cause::Credit => "; its quota or credit is spent".to_owned(),
            Cause::Model => format!("; check its `url`, and that it serves the model `{model}`"),
            Cause::Access => "; check what its key and account may use".to_owned(),
            Cause::Overflow => "; shorten the messages".to_owned(),
            _ => String::new(),
        };
        let message = excerpt(&self.message, QUOTED_CHARS);
        ModelError::new(kind, format!("{opening}: {}{advice}", message.trim_end_matches('.')))
    }

    /// Converts the error of a request that held no client input, such as a request for the list of
    /// models.
    pub fn into_listing_error(self) -> ModelError {
        let is_explained = matches!(self.cause(false), Cause::Key | Cause::Credit | Cause::Access);
        if is_explained || matches!(self.status.as_u16(), 429 | 500 | 502..) {
            return self.into_error("", false);
        }
        let message = format!("answered {}; check its `url`", self.status);
        ModelError::new(ModelErrorKind::Misconfigured, message)
    }

    fn cause(&self, sent_tools: bool) -> Cause {
        if let Some(cause) = self.cause_in_codes() {
            return cause;
        }
        let in_words =
            NODE_PHRASES.iter().find(|(_, phrases)| self.says(phrases)).map(|(cause, _)| *cause);
        match self.reported_status() {
            401 => Cause::Key,
            402 => Cause::Credit,
            _ if self.over_rate_limit().is_some() => Cause::Overflow,
            // A limit that lifts by itself may come with advice to buy credit.
            429 if in_words == Some(Cause::Credit) && self.retry_after.is_none() => Cause::Credit,
            429 => Cause::RateLimit,
            504 | 524 => Cause::GatewayTimeout,
            // A prompt that is too long by itself gets 400 from llama.cpp, with the sizes.
            _ if self.says(&CACHE_FULL_PHRASES) && self.error["n_ctx"].is_null() => {
                Cause::CacheFull
            }
            _ if self.overflow().is_some() => Cause::Overflow,
            498 | 503 | 529 => Cause::Busy,
            300..400 | 405 | 410 => Cause::Model,
            _ if sent_tools && self.refuses_tools() => Cause::NoTools,
            400 | 403 | 422 | 451 if self.is_flagged() => Cause::Flagged,
            404 | 500 if self.says(&NO_FEATURE_PHRASES) => Cause::Unclear,
            403 | 404 if self.says(&MISSING_ITEM_PHRASES) && !self.is_html => Cause::Request,
            404 => Cause::Model,
            403 if self.has_word(&KEY_WORDS) => in_words.unwrap_or(Cause::Key),
            403 | 451 => in_words.unwrap_or(Cause::Access),
            200..300 | 500 if self.says(&MALFORMED_CALL_PHRASES) => Cause::MalformedCall,
            200..300 => in_words.unwrap_or(Cause::BadReply),
            _ if self.is_html => Cause::Down,
            400 | 413 | 415 | 422 => self.cause_of_invalid(in_words),
            // The server had accepted the call, so it may bill it.
            _ if self.status.is_success() => Cause::BadReply,
            _ => Cause::Down,
        }
    }

    fn cause_in_codes(&self) -> Option<Cause> {
        CODES.iter().find(|(_, codes)| self.has_code(codes)).map(|(cause, _)| *cause)
    }

    /// Returns the status. For an error in a reply, it is the one that the error's codes stand for.
    fn reported_status(&self) -> u16 {
        if !self.status.is_success() {
            return self.status.as_u16();
        }
        let mut numbers = self.codes.iter().filter_map(|code| code.parse().ok());
        let named =
            STATUSES.iter().find(|(_, codes)| self.has_code(codes)).map(|(status, _)| *status);
        numbers.find(|number| (400..600).contains(number)).or(named).unwrap_or(200)
    }

    /// Decides about a status that blames the request, as servers also do for faults of their own.
    fn cause_of_invalid(&self, in_words: Option<Cause>) -> Cause {
        let names_model = self.text.split_whitespace().take(3).any(|word| word.contains("model"));
        let in_other_words = NODE_WORDS
            .iter()
            .find(|(_, subjects, faults)| self.has_word(subjects) && self.says(faults));
        // An error about a schema may quote any word of it.
        let is_about_schema = self.says(&["schema", "tools"]);
        let in_other_words = in_other_words.filter(|_| !is_about_schema);
        let names_account = !is_about_schema && self.has_word(&ACCOUNT_WORDS);
        match (self.param(), in_words.or(in_other_words.map(|(cause, ..)| *cause))) {
            (Some("model"), _) => Cause::Model,
            (Some(_), _) => Cause::Request,
            (None, Some(cause)) => cause,
            _ if names_model && self.says(&MISSING_PHRASES) => Cause::Model,
            _ if self.says(&MALFORMED_CALL_PHRASES[..4]) => Cause::MalformedCall,
            _ if self.reported_status() == 413 || self.refused_param().is_some() => Cause::Request,
            _ if self.says(&REQUEST_PARTS) && !names_account => Cause::Request,
            _ => Cause::Unclear,
        }
    }

    fn is_flagged(&self) -> bool {
        !self.error["metadata"]["flagged_input"].is_null() || self.says(&FLAGGED_PHRASES)
    }

    fn refused_param(&self) -> Option<String> {
        let named = || CLIENT_PARAMS.into_iter().find(|param| self.is_about(param));
        self.param().or_else(named).map(|param| excerpt(param, 80))
    }

    /// Whether the server supports no tools at all. An error about one tool is the client's to fix.
    fn refuses_tools(&self) -> bool {
        let is_about_detail = ["tools[", "tools.", "schema", "strict", "tool_choice", "reasoning"]
            .iter()
            .any(|phrase| self.mentions(phrase));
        // A gateway answers 404 when none of a model's servers has what the request needs.
        let has_no_server = self.status == 404
            && self.has_word(&["tool", "tools", "function", "functions"])
            && self.says(&["support", "capable"]);
        self.says(&NO_TOOLS_PHRASES)
            || ((has_no_server || self.rejects_param("tools")) && !is_about_detail)
    }
}
