//! The port to a container engine, such as Docker.

use futures_util::future::LocalBoxFuture;
use tokio::sync::mpsc;

/// Runs the sandbox's containers. Every call ends within a bounded time, if only with an error.
pub trait ContainerEngine: Send + Sync {
    fn has_image<'a>(&'a self, image: &'a str) -> EngineReply<'a, bool>;

    /// Downloads an image, and calls `progress` with the bytes received so far and the known total.
    fn pull<'a>(&'a self, image: &'a str, progress: &'a dyn Fn(u64, u64)) -> EngineReply<'a, ()>;

    /// Builds an image from a Dockerfile that copies no files, and calls `progress` with each line
    /// of the build's output.
    fn build<'a>(
        &'a self,
        image: &'a str,
        dockerfile: &'a str,
        progress: &'a dyn Fn(&str),
    ) -> EngineReply<'a, ()>;

    /// Starts a container with no capabilities, no new privileges and a read-only root. The
    /// caller names it, so that it can be removed even if the answer is lost.
    fn start<'a>(&'a self, name: &'a str, spec: &'a ContainerSpec) -> EngineReply<'a, Pipes>;

    /// Whether the kernel killed a process of this container because it ran out of memory.
    fn ran_out_of_memory<'a>(&'a self, name: &'a str) -> EngineReply<'a, bool>;

    /// Kills and removes a container. One that does not exist counts as removed.
    fn remove<'a>(&'a self, name: &'a str) -> EngineReply<'a, ()>;

    /// The names of an instance's containers, running or not.
    fn list<'a>(&'a self, instance: &'a str) -> EngineReply<'a, Vec<String>>;
}

pub type EngineReply<'a, T> = LocalBoxFuture<'a, Result<T, EngineError>>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EngineError {
    /// No engine answered. The text says how to fix that.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerSpec {
    pub instance: String,
    pub image: String,
    /// The command runs as process 1, in place of the image's entry point.
    pub command: Vec<String>,
    /// Environment variables, each as `NAME=value`.
    pub environment: Vec<String>,
    /// The id of the user, and of the group.
    pub user: u32,
    pub memory: u64,
    pub cpus: f64,
    pub processes: u32,
    pub network: bool,
    /// The only folders that are writable.
    pub folders: Vec<TmpfsMount>,
}

/// A folder that lives in the container's memory, and belongs to its user.
#[derive(Clone, Debug, PartialEq)]
pub struct TmpfsMount {
    pub path: &'static str,
    pub bytes: u64,
    pub entries: usize,
}

/// The standard input and output of process 1. Both close when it ends or the engine goes away,
/// and dropping `output` closes its input.
pub struct Pipes {
    pub input: mpsc::Sender<Vec<u8>>,
    pub output: mpsc::Receiver<Vec<u8>>,
}
