//! The sandbox's health: whether code can run now, and if not, why.

use serde::Serialize;
use utoipa::ToSchema;

use super::SandboxSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SandboxState {
    Off,
    /// The engine has not answered yet. Calls wait for it.
    Connecting,
    Pulling,
    Building,
    Down,
    Ready,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SandboxStatus {
    pub state: SandboxState,
    /// Why code cannot run now, and how to fix that.
    pub reason: Option<String>,
    pub image: String,
    /// Why code runs in another image than the configured one.
    pub warning: Option<String>,
    /// The number of containers, including those that are starting or being removed.
    pub containers: usize,
    /// The number of containers that are ready and have not been used.
    pub warm: usize,
    /// The number of containers that wait for their workspace's next call.
    pub idle: usize,
    pub busy: usize,
    /// The number of calls that wait for a container.
    pub waiting: usize,
    pub max_containers: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Health {
    Off,
    Connecting,
    Pulling {
        image: String,
        received: u64,
        total: u64,
    },
    /// The default image is being built. This holds the last line of the output.
    Building(String),
    Down(String),
    Ready,
    Closed,
}

impl Health {
    pub fn at_start(enabled: bool) -> Self {
        if enabled { Self::Connecting } else { Self::Off }
    }

    /// Returns the status of a pool with this health and no containers.
    pub fn status(&self, settings: &SandboxSettings) -> SandboxStatus {
        SandboxStatus {
            state: self.state(),
            reason: self.reason(),
            image: settings.image.clone(),
            warning: None,
            containers: 0,
            warm: 0,
            idle: 0,
            busy: 0,
            waiting: 0,
            max_containers: settings.max_containers,
        }
    }

    fn state(&self) -> SandboxState {
        match self {
            Self::Off | Self::Closed => SandboxState::Off,
            Self::Connecting => SandboxState::Connecting,
            Self::Pulling { .. } => SandboxState::Pulling,
            Self::Building(_) => SandboxState::Building,
            Self::Down(_) => SandboxState::Down,
            Self::Ready => SandboxState::Ready,
        }
    }

    pub fn reason(&self) -> Option<String> {
        const MB: u64 = 1_000_000;
        Some(match self {
            Self::Off => "the sandbox is off; set `sandbox.enabled = true`".into(),
            Self::Connecting => "the container engine has not answered yet".into(),
            Self::Pulling { image, received, total } => format!(
                "the image {image} is being pulled ({} of {} MB)",
                received / MB,
                total.div_ceil(MB)
            ),
            Self::Building(line) => format!("the image is being built: {line}"),
            Self::Down(reason) => reason.clone(),
            Self::Closed => "the server is shutting down".into(),
            Self::Ready => return None,
        })
    }

    /// Whether the image is on its way.
    pub fn is_preparing(&self) -> bool {
        matches!(self, Self::Building(_) | Self::Pulling { .. })
    }

    /// Returns why calls are refused, or `None` if they may wait for a container.
    pub fn refusal(&self) -> Option<String> {
        self.reason().filter(|_| *self != Self::Connecting && !self.is_preparing())
    }
}
