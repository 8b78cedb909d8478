//! The settings of the Slack app.

use std::time::Duration;

use ghostswarm_net::Secret;
use reqwest::Url;

const WILDCARD: &str = "*";

#[derive(Clone, Debug)]
pub struct SlackSettings {
    pub login: SlackLogin,
    /// The name of the API key that owns the runs started from Slack.
    pub spend_as: String,
    pub users: AllowList,
    pub channels: AllowList,
    pub agent: Option<String>,
    pub max_file: usize,
    pub approval_time: Duration,
}

/// The credentials for Slack. A reload that does not change them keeps the connection open.
#[derive(Clone, Debug, PartialEq)]
pub struct SlackLogin {
    /// The base URL of the Web API, which ends with a slash.
    pub api_url: Url,
    pub bot_token: Secret,
    pub app_token: Secret,
}

#[derive(Clone, Debug)]
pub struct AllowList(Vec<String>);

impl AllowList {
    /// Validates the ids under the config key `key`. A Slack id starts with a letter that gives its
    /// kind, and `kinds` lists the allowed letters.
    pub fn new(key: &str, ids: Vec<String>, kinds: [char; 2]) -> Result<Self, String> {
        let is_id = |id: &str| {
            id.starts_with(kinds)
                && id.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        };
        match ids.iter().find(|id| *id != WILDCARD && !is_id(id)) {
            Some(bad) => Err(format!(
                "`slack.{key}` takes ids like \"{}0123ABCD\", or \"{WILDCARD}\" for all, and not a name like {bad:?}",
                kinds[0]
            )),
            None => Ok(Self(ids)),
        }
    }

    pub fn allows(&self, id: &str) -> bool {
        self.0.iter().any(|allowed| allowed == WILDCARD || allowed == id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
