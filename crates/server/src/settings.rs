//! The part of the config that request handlers and the Slack app read.

use std::time::Duration;

use ghostswarm_protocol::{NamedAgent, Verify};

use crate::{keyring::Keyring, slack::SlackSettings};

pub struct ServerSettings {
    /// The largest request body, in bytes.
    pub max_body: usize,
    /// The origins of the web pages that may call the API. `*` allows any.
    pub cors_origins: Vec<String>,
    /// The start of a link to a file. `None` takes it from each request.
    pub public_url: Option<String>,
    pub link_lifetime: Duration,
    /// How long a run is kept after its end. `None` keeps it forever.
    pub keep_runs: Option<Duration>,
    /// The named agents, which clients select as the model `ghost:<name>`.
    pub agents: Vec<NamedAgent>,
    /// The maximum number of steps for each worker of a job.
    pub max_steps: u32,
    /// Which answers are verified when a request does not say.
    pub verify: Verify,
    /// How many samples a job takes when its request does not say.
    pub samples: u32,
    /// The time budget of a swarm that answers a chat.
    pub chat_time: Duration,
    pub memory_enabled: bool,
    /// Whether a sleep includes self-play when its request does not say.
    pub self_play: bool,
    /// The private hosts that a webhook may point to.
    pub allow_hosts: Vec<String>,
    pub max_audio_duration: Duration,
    /// Whether the built-in Whisper model transcribes. If so, the server itself must be able to
    /// decode each recording.
    pub uses_whisper: bool,
    pub exports_traces: bool,
    pub slack: Option<SlackSettings>,
}

/// The settings and keys that are in force. A reload replaces both at once, and each request keeps
/// the snapshot that it started with.
pub struct ConfigSnapshot {
    pub settings: ServerSettings,
    pub keyring: Keyring,
}
