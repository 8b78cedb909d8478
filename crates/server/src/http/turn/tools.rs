//! Decides which of the server's tools a turn gets beside those of its client.

use actix_web::HttpRequest;
use ghostswarm_agents::services::Services;
use ghostswarm_protocol::{Api, Prompt, excerpt};
use serde_json::{Value, json};

use crate::http::{headers::FILE_TOOLS_HEADER, jobs::JobRequest};

const MAX_OPTIONS_NAMED: usize = 10;

/// The tools that work on the server's files. The tools that run code go with `execute_code`.
const FILE_TOOLS: [&str; 6] =
    ["read_file", "write_file", "edit_file", "list_files", "execute_code", "analyze_image"];

/// Returns whether the client has tools of its own, and has not asked for ours. Such a client has
/// its own files, and a model that mistook ours for them would write to the wrong machine.
pub fn has_own_files(request: &HttpRequest, prompt: &Prompt, ghost: &JobRequest) -> bool {
    let header = request.headers().get(FILE_TOOLS_HEADER);
    let asks = header.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"true"));
    !(asks || prompt.tools.is_empty() || ghost.tools.is_some() || ghost.files.is_some())
}

/// Returns the tools that an agent may not use if its client has files of its own.
pub fn withheld(hosted: &[String]) -> Vec<String> {
    let names = FILE_TOOLS.into_iter().map(String::from);
    names.filter(|name| !hosted.contains(name)).collect()
}

/// Takes a chat completion's request for a hosted search, and returns the name of our own.
pub fn take_web_search(prompt: &mut Prompt, warnings: &mut Vec<String>) -> Option<String> {
    const FIELD: &str = "web_search_options";
    let passed = prompt.sampling.passthrough.as_mut().filter(|it| it.api == Api::Chat)?;
    warnings.extend(options_left_out(FIELD, &passed.fields.shift_remove(FIELD)?));
    Some("web_search".into())
}

/// Returns a warning for each option of a hosted tool, since our own tools take none of them.
pub fn options_left_out(hosted_tool: &str, options: &Value) -> Vec<String> {
    let is_set = |(name, value): &(&String, &Value)| {
        *name != "type" && !value.is_null() && **value != json!({"type": "auto"})
    };
    let set = options.as_object().into_iter().flatten().filter(is_set).take(MAX_OPTIONS_NAMED);
    let warning = |(name, _): (&String, &Value)| {
        let (name, tool) = (excerpt(name, 60), excerpt(hosted_tool, 60));
        format!("`{name}` of `{tool}` was left out, because the server's own tool does not take it")
    };
    set.map(warning).collect()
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
