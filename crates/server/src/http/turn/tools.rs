//! Decides which of the server's tools a turn gets beside those of its client.

use ghostswarm_agents::services::Services;
use ghostswarm_protocol::Prompt;

use crate::http::jobs::JobRequest;

/// The tools that work on the server's files. The tools that run code go with `execute_code`.
const FILE_TOOLS: [&str; 6] =
    ["read_file", "write_file", "edit_file", "list_files", "execute_code", "analyze_image"];

/// Returns the tools that an agent may not use. A client with tools of its own has its own files,
/// and a model that mistook ours for them would write to the wrong machine.
pub fn withheld(prompt: &Prompt, ghost: &JobRequest, hosted: &[String]) -> Vec<String> {
    if prompt.tools.is_empty() || ghost.tools.is_some() || ghost.files.is_some() {
        return Vec::new();
    }
    let names = FILE_TOOLS.into_iter().map(String::from);
    names.filter(|name| !hosted.contains(name)).collect()
}

/// Removes the stand-ins for hosted tools that cannot work now, and returns a warning for each.
pub async fn keep_available(hosted: &mut Vec<String>, services: &Services) -> Vec<String> {
    if !hosted.is_empty() {
        services.until_ready().await;
    }
    let mut warnings = Vec::new();
    hosted.retain(|name| {
        let why = match services.tools().find(name) {
            Some(tool) => services.tools().unavailable(&*tool),
            None => Some("there is none of that name".into()),
        };
        warnings.extend(why.as_ref().map(|why| left_out(name, why)));
        why.is_none()
    });
    warnings
}

pub fn left_out(hosted_tool: &str, why: &str) -> String {
    format!("a hosted tool is left out, since `{hosted_tool}` cannot stand in for it: {why}")
}
