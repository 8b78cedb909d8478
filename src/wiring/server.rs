//! Turns the config into the settings of the HTTP server and of Slack.

use anyhow::Result;
use ghostswarm_net::Secret;
use ghostswarm_server::{keyring::KeySettings, settings::ServerSettings};

use super::speech::uses_whisper;
use crate::{
    config::{ADMIN, Config, Key},
    data_dir::DataDir,
};

pub fn settings(config: &Config) -> ServerSettings {
    ServerSettings {
        max_body: config.server.max_body.0,
        cors_origins: config.server.cors_origins.iter().map(|origin| origin.0.clone()).collect(),
        public_url: config.server.public_url.clone().map(|url| url.0),
        link_lifetime: config.server.link_lifetime.0,
        keep_runs: config.server.keep_runs.0,
        agents: config.agents.clone(),
        max_steps: config.agent.max_steps.0,
        verify: config.agent.verify,
        samples: config.swarm.samples.0,
        chat_time: config.swarm.chat_time.0,
        memory_enabled: config.memory.enabled,
        self_play: config.circadian.self_play,
        allow_hosts: config.web.allow_hosts.clone(),
        max_audio_duration: config.speech.max_duration.0,
        uses_whisper: uses_whisper(config),
        exports_traces: config.traces.is_some(),
        slack: config.slack.clone(),
    }
}

pub fn key(Key { secret, table }: Key) -> KeySettings {
    KeySettings {
        secret,
        name: table.name,
        admin: table.admin,
        require_user: table.require_user,
        personal: table.personal,
        memory: table.memory.unwrap_or(true),
        requests_per_minute: table.requests_per_minute.map(|count| count.0),
    }
}

/// Returns the keys that are accepted: those of the config, the stored admin key unless the config
/// defines `admin`, and `local_key`. A temporary server accepts only `local_key`.
pub fn keys(
    config: &Config,
    data_dir: &DataDir,
    local_key: &Secret,
    is_server: bool,
) -> Result<Vec<KeySettings>> {
    let mut local = Key::admin(local_key.clone());
    if !is_server {
        local.table.name =
            config.keys.first().map_or(local.table.name, |key| key.table.name.clone());
        return Ok(vec![key(local)]);
    }
    let mut keys = config.keys.clone();
    match config.key(ADMIN) {
        Some(admin) => local.table.admin = admin.table.admin,
        None => keys.extend(data_dir.stored_key()?.map(Key::admin)),
    }
    if keys.is_empty() {
        keys.push(Key::admin(data_dir.make_key()?));
    }
    keys.push(local);
    for key in keys.iter_mut().filter(|key| key.table.name == ADMIN) {
        key.table.personal |= config.personal_admin;
    }
    Ok(keys.into_iter().map(key).collect())
}
