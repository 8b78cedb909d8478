//! Slack destinations written as webhook URLs: `slack:USER`, `slack:CHANNEL` or
//! `slack:CHANNEL/USER`.

use std::fmt;

use super::settings::SlackSettings;
use crate::keyring::Access;

const SCHEME: &str = "slack:";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address<'a> {
    /// The id of a channel, or of a user for a direct message.
    pub target: &'a str,
    /// The only user who may press the approval buttons.
    pub asker: Option<&'a str>,
}

impl<'a> Address<'a> {
    /// Parses a `slack:` URL. Returns `None` for any other webhook.
    pub fn parse(webhook: &'a str) -> Option<Self> {
        let rest = webhook.trim().strip_prefix(SCHEME)?;
        Some(match rest.split_once('/') {
            Some((target, _)) if is_user(target) => Self { target: rest, asker: None },
            Some((target, asker)) => Self { target, asker: Some(asker) },
            None => Self { target: rest, asker: Some(rest).filter(|id| is_user(id)) },
        })
    }

    pub fn is_private(&self) -> bool {
        is_user(self.target)
    }

    /// Returns the end user that owns the conversation. A channel counts as its own end user, so
    /// that no tool called from it can reach a person's data.
    pub fn end_user(&self) -> String {
        format!("{SCHEME}{}", self.target)
    }

    /// Checks that a key may have its runs report to this address.
    pub fn authorize(
        &self,
        settings: Option<&SlackSettings>,
        access: &Access,
    ) -> Result<(), String> {
        let settings = settings.ok_or("the config has no `[slack]`")?;
        if !access.admin && *access.name != *settings.spend_as {
            return Err("only an admin, or the key in `slack.spend_as`, may post to Slack".into());
        }
        self.check(settings)
    }

    /// Checks that the address is well formed and that the allow-lists include it.
    pub fn check(&self, settings: &SlackSettings) -> Result<(), String> {
        let is_channel = is_id(self.target, ['C', 'G']);
        if !(is_channel || self.is_private()) || self.asker.is_some_and(|id| !is_user(id)) {
            return Err(format!(
                "name a channel or a user by its id, like {SCHEME}C0123ABCD or {SCHEME}U0123ABCD"
            ));
        }
        if let Some(user) = self.asker.filter(|user| !settings.users.allows(user)) {
            return Err(format!("the user {user} is not in `slack.users`"));
        }
        if is_channel && !settings.channels.allows(self.target) {
            return Err(format!("the channel {} is not in `slack.channels`", self.target));
        }
        Ok(())
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.asker.filter(|_| !self.is_private()) {
            Some(asker) => write!(f, "{SCHEME}{}/{asker}", self.target),
            None => write!(f, "{SCHEME}{}", self.target),
        }
    }
}

pub fn is_user(id: &str) -> bool {
    is_id(id, ['U', 'W'])
}

fn is_id(id: &str, kinds: [char; 2]) -> bool {
    id.starts_with(kinds)
        && (2..=32).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
}
