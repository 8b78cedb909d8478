//! Which tools taint a run, and what a tainted run may still do with each tool.

use ghostswarm_protocol::ToolResult;
use ghostswarm_runs::{
    run::{Run, is_web_url},
    sandbox::Workspace,
};
use serde_json::Value;

use super::{
    Context, Tool, Typed,
    files::{EditFile, ReadFile},
    memory::{Forget, KnowledgeBase, Recall, Remember, Scratchpad, UpdateProfile},
    projects::{ManageProjects, ManageTasks},
    research::{DeepResearch, FactCheck},
    schedules::ManageSchedules,
    scripts::CreateSkill,
    skills::LearnSkill,
    sleep::SelfPlay,
    web::{FetchPage, WebSearch},
};

/// The field by which the server tells a remote worker that a call has tainted its run.
pub(crate) const TAINTED_FIELD: &str = "tainted";
const NOT_ALLOWED: &str = "this run has read text from outside, so it may open only a URL that the \
    user gave or that a result held, exactly as it was written. Use one of those, search for the \
    page, or ask the user for its URL";

/// Whether the call changes what later runs will believe or do: memory, skills, schedules or
/// projects. A tainted run needs a person's approval for that.
pub(crate) fn changes_later_runs(tool: &dyn Tool, arguments: &Value) -> bool {
    let action = &arguments["action"];
    let only_reads = matches!(action.as_str(), Some("list" | "get" | "show" | "search"));
    match tool.spec().name() {
        Remember::NAME | Forget::NAME | UpdateProfile::NAME => true,
        LearnSkill::NAME | CreateSkill::NAME | SelfPlay::NAME => true,
        Scratchpad::NAME | ManageSchedules::NAME => !only_reads,
        ManageProjects::NAME | ManageTasks::NAME => !only_reads,
        KnowledgeBase::NAME => !only_reads && !action.is_null(),
        _ => false,
    }
}

/// Whether the tool's result, or even its error, holds outside text.
pub(crate) fn reads_outside_text(tool: &dyn Tool) -> bool {
    let web = [WebSearch::NAME, FetchPage::NAME, DeepResearch::NAME, FactCheck::NAME];
    tool.is_mcp() || web.contains(&tool.spec().name())
}

/// Allows the URLs in a call that was written before the run was tainted, or that a person approved.
pub(crate) fn allow_arguments(run: &Run, arguments: &Value) {
    let strings = strings_in(arguments);
    strings.iter().filter(|text| is_web_url(text)).for_each(|url| run.allow_url(url));
    run.allow_urls(&strings.join("\n"));
}

/// Makes the call unless it would open a URL that the run may not open, and updates the run's taint
/// from what it read.
pub(super) async fn guarded_call(
    tool: &dyn Tool,
    context: &Context<'_>,
    arguments: Value,
) -> ToolResult {
    let Context { run, workspace, .. } = context;
    // An edit counts as a read, since the version that it saves keeps the rest of the text.
    let reads_file = [ReadFile::NAME, EditFile::NAME].contains(&tool.spec().name());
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

async fn call_with_url_rules(
    tool: &dyn Tool,
    context: &Context<'_>,
    arguments: Value,
    reads_tainted_file: bool,
) -> ToolResult {
    let (run, name, was_tainted) = (context.run, tool.spec().name(), context.run.is_tainted());
    if !was_tainted {
        let result = tool.call(context, arguments).await;
        if reads_outside_text(tool) {
            run.taint();
        }
        // A delegate's report and a research tool's answer may be a tainted model's own words.
        if !run.is_tainted() || is_source(tool) {
            run.allow_urls(&result.output);
        }
        return result;
    }

    let strings = strings_in(&arguments);
    let opened = match name {
        FetchPage::NAME => arguments["url"].as_str().into_iter().collect(),
        // An MCP server may open any argument that is a URL.
        _ if tool.is_mcp() => strings.iter().copied().filter(|text| is_web_url(text)).collect(),
        _ => Vec::new(),
    };
    if !opened.iter().all(|url| run.may_fetch(url)) {
        return ToolResult::failure(NOT_ALLOWED);
    }
    let (text, path) = (strings.join("\n"), arguments["path"].as_str().map(String::from));
    let result = tool.call(context, arguments).await;
    let holds_urls = match path.filter(|_| name == ReadFile::NAME) {
        Some(path) => !reads_tainted_file && predates_taint(context, &path).await,
        None => is_source(tool),
    };
    if result.ok && holds_urls {
        run.allow_found(&result.output, &run.model_arguments(&text));
    }
    if tool.is_mcp() {
        run.deny_urls(&text);
    }
    if reads_outside_text(tool) {
        run.taint();
    }
    result
}

/// Whether the tool returns text that this run's model did not write. Memory counts, because it
/// holds nothing from a tainted run that a person has not approved.
fn is_source(tool: &dyn Tool) -> bool {
    let sources = [WebSearch::NAME, FetchPage::NAME, Recall::NAME, KnowledgeBase::NAME];
    tool.is_mcp() || sources.contains(&tool.spec().name())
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
