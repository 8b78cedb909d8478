//! What a route asks of a turn.

use ghostswarm_protocol::{Prompt, RunId};

use crate::http::jobs::JobRequest;

/// A client's request, in a form that belongs to no API.
#[derive(Default)]
pub struct TurnRequest {
    pub model: String,
    /// ghostswarm's own options, with the end user that the body names.
    pub ghost: JobRequest,
    /// The client's prompt, with its system messages where the client put them.
    pub prompt: Prompt,
    /// The turn that the client says it continues.
    pub previous: Option<RunId>,
    pub streaming: bool,
    /// Whether to store only the run's status and usage.
    pub unstored: bool,
    /// The names of the server's tools that stand in for the hosted tools that the client asked
    /// for. Each is offered, even beside the client's own tools, or else named in a warning.
    pub hosted_tools: Vec<String>,
    /// What the route left out of the request or changed in it, in words for the client.
    pub warnings: Vec<String>,
}
