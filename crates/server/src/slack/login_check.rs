//! The check of Slack's tokens and scopes that `doctor` runs.

use anyhow::ensure;

use super::{api::Api, settings::SlackLogin};

/// The scopes that the app needs. They must match `deploy/slack-manifest.json`.
const SCOPES: [&str; 9] = [
    "app_mentions:read",
    "channels:history",
    "chat:write",
    "commands",
    "files:read",
    "files:write",
    "groups:history",
    "im:history",
    "mpim:history",
];

/// Checks both tokens and the app's scopes. It opens no socket, because that would take events away
/// from a running server.
pub async fn check_login(login: &SlackLogin) -> anyhow::Result<String> {
    let api = Api::new(login.clone());
    let identity = api.identity().await?;
    api.socket_url().await?;
    let is_granted = |scope: &&str| {
        identity.scopes.as_ref().is_none_or(|all| all.split(',').any(|one| one.trim() == *scope))
    };
    let missing: Vec<_> = SCOPES.into_iter().filter(|scope| !is_granted(scope)).collect();
    ensure!(
        missing.is_empty(),
        "the app lacks the scopes {}; add them, and install it again",
        missing.join(", ")
    );
    Ok(format!("both tokens work, for @{} in {}", identity.user, identity.team))
}
