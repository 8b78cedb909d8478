//! The tools that a swarm's workers have in a chat that names none.

use ghostswarm_protocol::Job;

use crate::services::Services;

const FILE_TOOLS: [&str; 2] = ["read_file", "list_files"];
const CODE_TOOL: &str = "execute_code";

/// Returns the sets of tools that a chat's workers could have, the largest first.
///
/// Every worker makes its own calls, so these are only tools whose effects stay in the worker's copy
/// of the files, and about which no person has to be asked.
pub(crate) async fn default_tools(job: &Job, services: &Services) -> Vec<Vec<String>> {
    // Many servers cannot keep to a format and allow calls at once, and a team or a check states
    // what its workers get.
    if job.prompt.sampling.structured() || job.is_team() || job.strategy.check().is_some() {
        return Vec::new();
    }
    services.until_sandbox_ready().await;
    let tools = services.tools();
    let is_usable = |name: &&str| {
        let tool = tools.find(name);
        tool.is_some_and(|it| tools.unavailable(&*it).is_none() && !tools.needs_approval(&*it))
    };
    let for_files: Vec<_> = FILE_TOOLS.into_iter().filter(is_usable).map(String::from).collect();
    let with_code = (is_usable(&CODE_TOOL) && !services.sandbox.has_network())
        .then(|| [&for_files[..], &[CODE_TOOL.to_owned()]].concat());
    with_code.into_iter().chain([for_files]).collect()
}
