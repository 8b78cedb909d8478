//! The sandbox's limits, and the container that they describe.

use std::time::Duration;

use ghostswarm_protocol::ports::{ContainerSpec, TmpfsMount};

use super::{execution::MAX_CODE_BYTES, image::DEFAULT_IMAGE, workspace::MAX_ENTRIES};

const RUNNER: &str = include_str!("runner.py");
const NOBODY: u32 = 65534;
/// A folder in memory rounds each file's size up to a multiple of this.
const PAGE_BYTES: u64 = 4096;
const TEMPORARY_ENTRIES: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct SandboxSettings {
    pub enabled: bool,
    /// The image must hold `python3` (3.9 or later) and `bash`.
    pub image: String,
    /// The number of unused containers to keep ready.
    pub warm: usize,
    pub max_containers: usize,
    /// The longest that code may run.
    pub timeout: Duration,
    /// The memory limit of one container in bytes, which includes its files.
    pub memory: u64,
    pub network: bool,
    pub cpus: f64,
    /// The limit on processes and threads in one container.
    pub processes: u32,
    pub workspace_bytes: u64,
    /// How long a used container waits for its workspace's next call.
    pub idle_after: Duration,
    /// How much of a call's output is kept: half from its start and half from its end.
    pub output_bytes: usize,
    /// The longest that a call waits for a container.
    pub queue_timeout: Duration,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            image: DEFAULT_IMAGE.into(),
            warm: 2,
            max_containers: 16,
            timeout: Duration::from_secs(60),
            memory: 1_000_000_000,
            network: false,
            cpus: 1.0,
            processes: 128,
            workspace_bytes: 256_000_000,
            idle_after: Duration::from_secs(300),
            output_bytes: 32_000,
            queue_timeout: Duration::from_secs(300),
        }
    }
}

impl SandboxSettings {
    pub(super) fn spec(&self, instance: &str) -> ContainerSpec {
        let folder = |path, bytes: u64, entries| {
            // A size of zero would mean no limit.
            TmpfsMount { path, bytes: bytes.max(PAGE_BYTES), entries }
        };
        let rounding = MAX_ENTRIES as u64 * PAGE_BYTES;
        ContainerSpec {
            instance: instance.into(),
            image: self.image.clone(),
            command: ["python3", "-I", "-S", "-X", "utf8", "-c", RUNNER].map(Into::into).into(),
            environment: vec![
                "HOME=/tmp".into(),
                "LANG=C.UTF-8".into(),
                "PYTHONDONTWRITEBYTECODE=1".into(),
                // Buffered output would be lost when the code is killed at its time-out.
                "PYTHONUNBUFFERED=1".into(),
                // Numeric libraries would start a thread for each of the host's cores.
                format!("OMP_NUM_THREADS={}", self.cpus.ceil().max(1.0)),
            ],
            user: NOBODY,
            memory: self.memory,
            cpus: self.cpus,
            processes: self.processes,
            network: self.network,
            folders: vec![
                folder(
                    "/workspace",
                    self.workspace_bytes.saturating_add(rounding),
                    2 * MAX_ENTRIES,
                ),
                folder("/tmp", self.memory / 4, TEMPORARY_ENTRIES),
                folder("/dev/shm", self.memory / 8, MAX_ENTRIES),
                // The code has a folder of its own, so that a full `/tmp` cannot block the next
                // call.
                folder("/code", 2 * MAX_CODE_BYTES as u64 + 2 * PAGE_BYTES, MAX_ENTRIES),
            ],
        }
    }
}
