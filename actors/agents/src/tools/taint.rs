//! Which tools taint a run, and what a tainted run may still do with each tool.

use ghostswarm_protocol::ToolResult;
use ghostswarm_runs::{
    run::{Run, is_web_url},
    sandbox::Workspace,
};
use serde_json::Value;

use super::{Context, OpensUrls, TextSource, Tool};

/// The field by which the server tells a remote worker that a call has tainted its run.
pub(crate) const TAINTED_FIELD: &str = "tainted";
const NOT_ALLOWED: &str = "this run has read text from outside, so it may open only a URL that the \
    user gave or that a result held, exactly as it was written. Use one of those, search for the \
    page, or ask the user for its URL";

/// Allows the URLs in a call that was written before the run was tainted, or that a person
/// approved.
pub(crate) fn allow_arguments(run: &Run, arguments: &Value) {
    let strings = strings_in(arguments);
    strings.iter().filter(|text| is_web_url(text)).for_each(|url| run.allow_url(url));
    run.allow_urls(&strings.join("\n"));
}

/// Calls the tool under the taint rules. Reading a tainted file or outside text taints the run, and
/// the files that a tainted run writes are marked as tainted.
pub(super) async fn guarded_call(
    tool: &dyn Tool,
    context: &Context<'_>,
    arguments: Value,
) -> ToolResult {
    let Context { run, workspace, .. } = context;
    let reads_file = tool.spec().safety.text.is_file();
    let reads_tainted_file = match arguments["path"].as_str().filter(|_| reads_file) {
        Some(path) => workspace.is_tainted(path).await.unwrap_or(true),
        None => false,
    };
    if reads_tainted_file {
        run.taint();
    }
    let result = call_with_url_rules(tool, context, arguments, reads_tainted_file).await;
    if run.is_tainted()
        && !result.changed.is_empty()
        && let Err(error) = workspace.mark_tainted(result.changed.clone()).await
    {
        tracing::warn!("the files that a tainted run wrote could not be marked: {error}");
    }
    result
}

/// Refuses a call that would open a URL which the run may not open. Otherwise it makes the call,
/// and records which URLs of the result the run may open later.
async fn call_with_url_rules(
    tool: &dyn Tool,
    context: &Context<'_>,
    arguments: Value,
    reads_tainted_file: bool,
) -> ToolResult {
    let (run, safety) = (context.run, tool.spec().safety);
    if !run.is_tainted() {
        let result = tool.call(context, arguments).await;
        if safety.text.is_outside() {
            run.taint();
        }
        // If this call tainted the run, a tainted model may have written the result, as it does for
        // a delegated task or a research tool. The URLs in such a result are not allowed.
        if !run.is_tainted() || safety.text.is_verbatim() {
            run.allow_urls(&result.output);
        }
        return result;
    }

    let strings = strings_in(&arguments);
    let opened = match safety.opens {
        OpensUrls::Never => Vec::new(),
        OpensUrls::Argument(name) => arguments[name].as_str().into_iter().collect(),
        OpensUrls::AnyArgument => strings.iter().copied().filter(|text| is_web_url(text)).collect(),
    };
    if !opened.iter().all(|url| run.may_fetch(url)) {
        return ToolResult::failure(NOT_ALLOWED);
    }
    let (text, path) = (strings.join("\n"), arguments["path"].as_str().map(String::from));
    let result = tool.call(context, arguments).await;
    let holds_urls = match path.filter(|_| safety.text == TextSource::File) {
        Some(path) => !reads_tainted_file && predates_taint(context, &path).await,
        None => safety.text.is_verbatim(),
    };
    if result.ok && holds_urls {
        run.allow_found(&result.output, &run.model_arguments(&text));
    }
    if safety.opens == OpensUrls::AnyArgument {
        run.deny_urls(&text);
    }
    if safety.text.is_outside() {
        run.taint();
    }
    result
}

/// Whether the file was last written before outside text was read, and so not under its influence.
async fn predates_taint(Context { run, workspace, .. }: &Context<'_>, path: &str) -> bool {
    let files = workspace.list_only(Workspace::normal_path(path).ok()).await.unwrap_or_default();
    files.first().zip(run.tainted_since()).is_some_and(|(file, since)| file.modified < since)
}

fn strings_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| [vec![&**key], strings_in(field)])
            .flatten()
            .collect(),
        _ => Vec::new(),
    }
}
