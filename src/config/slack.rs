//! The table `[slack]`.

use std::time::Duration;

use ghostswarm_net::{Secret, web_url};
use ghostswarm_protocol::NamedAgent;
use ghostswarm_server::slack::{AllowList, SlackLogin, SlackSettings};
use serde::Deserialize;

use super::{
    keys::{ADMIN, Key},
    secrets::resolve_secret,
    values::{PositiveDuration, Size},
};

const API_URL: &str = "https://slack.com/api";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SlackTable {
    bot_token: Option<Secret>,
    bot_token_env: Option<String>,
    app_token: Option<Secret>,
    app_token_env: Option<String>,
    spend_as: String,
    #[serde(default)]
    users: Vec<String>,
    #[serde(default)]
    channels: Vec<String>,
    agent: Option<String>,
    max_file: Option<Size>,
    approval_time: Option<PositiveDuration>,
    api_url: Option<String>,
}

impl SlackTable {
    pub fn settings(self, keys: &[Key], agents: &[NamedAgent]) -> Result<SlackSettings, String> {
        let Self { spend_as, agent, .. } = self;
        if spend_as != ADMIN && keys.iter().all(|key| key.table.name != spend_as) {
            return Err(format!(
                "`slack.spend_as` must be the `name` of one of the [[keys]], or \"{ADMIN}\""
            ));
        }
        let is_known = |name: &&String| agents.iter().any(|agent| agent.name == **name);
        if let Some(name) = agent.as_ref().filter(|name| !is_known(name)) {
            return Err(format!("`slack.agent`: none of the [[agents]] is named `{name}`"));
        }
        let written = self.api_url.as_deref().unwrap_or(API_URL).trim().trim_end_matches('/');
        let api_url = web_url(&format!("{written}/"))
            .ok_or(format!("`slack.api_url` must be a URL like {API_URL}"))?;
        Ok(SlackSettings {
            login: SlackLogin {
                api_url,
                bot_token: token("bot_token", "xoxb-", self.bot_token, self.bot_token_env)?,
                app_token: token("app_token", "xapp-", self.app_token, self.app_token_env)?,
            },
            spend_as,
            users: AllowList::new("users", self.users, ['U', 'W'])?,
            channels: AllowList::new("channels", self.channels, ['C', 'G'])?,
            agent,
            max_file: self.max_file.map_or(16_000_000, |size| size.0),
            approval_time: self
                .approval_time
                .map_or(Duration::from_secs(3600), |duration| duration.0),
        })
    }
}

fn token(
    key: &str,
    prefix: &str,
    given: Option<Secret>,
    variable: Option<String>,
) -> Result<Secret, String> {
    let token = resolve_secret(given, variable.as_deref())
        .map_err(|why| why.replace("`key", &format!("`{key}")))?
        .ok_or(format!("`[slack]` needs `{key}` or `{key}_env`"))?;
    if !token.expose().starts_with(prefix) {
        return Err(format!("`slack.{key}` must be the token that starts with {prefix}"));
    }
    Ok(token)
}

#[cfg(test)]
mod tests {
    use crate::config::ConfigSources;

    #[test]
    fn a_mistake_is_named_and_no_token_is_quoted() {
        let (bot, app) = ("bot_token = 'xoxb-271828'\n", "app_token = 'xapp-271828'\n");
        let whole = format!("{bot}{app}spend_as = 'admin'\n");
        for (text, expected) in [
            (format!("{bot}{app}"), "`spend_as`"),
            (format!("{bot}{app}spend_as = 'gsk_271828'"), "one of the [[keys]]"),
            (format!("{bot}spend_as = 'admin'"), "`app_token` or `app_token_env`"),
            (format!("{app}spend_as = 'admin'\nbot_token = 'xapp-271828'"), "starts with xoxb-"),
            (format!("{app}spend_as = 'admin'\nbot_token_env = 'xoxb-271828'"), "is not set"),
            (format!("{whole}bot_token_env = 'T'"), "`bot_token` or `bot_token_env`, not both"),
            (format!("{whole}users = ['Ursula']"), "ids like \"U0123ABCD\""),
            (format!("{whole}channels = ['#general']"), "ids like \"C0123ABCD\""),
            (format!("{whole}agent = 'nobody'"), "is named `nobody`"),
            (format!("{whole}api_url = 'slack.com'"), "must be a URL"),
            (format!("{whole}user = []"), "The nearest is `users`"),
        ] {
            let text = format!("[slack]\n{text}");
            let error = ConfigSources::default().parse(text.as_bytes()).unwrap_err().0;
            assert!(error.contains(expected) && !error.contains("271828"), "{error}");
        }
    }
}
