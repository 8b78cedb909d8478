//! Turns the config into the settings of the HTTP server and of Slack.

use ghostswarm_server::{keyring::KeySettings, settings::ServerSettings};

use super::speech::uses_whisper;
use crate::config::{Config, Key};

pub fn settings(config: &Config) -> ServerSettings {
    ServerSettings {
        max_body: config.server.max_body.0,
        cors_origins: config.server.cors_origins.iter().map(|origin| origin.0.clone()).collect(),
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
