//! The list of built-in tools. Add a new tool here.

use std::sync::{Arc, LazyLock};

use super::{
    Tool, code, delegate, delegate_agent, files, find, goal_control, images, memory, projects,
    read_file, research, schedules, scripts, skills, sleep, system_info, think, tool::TypedTool,
    web,
};

/// The built-in tools, in the order in which a model is offered them.
pub(super) fn built_in() -> &'static [Arc<dyn Tool>] {
    static TOOLS: LazyLock<Vec<Arc<dyn Tool>>> = LazyLock::new(|| {
        vec![
            Arc::new(TypedTool::<read_file::ReadFile>::new()),
            Arc::new(TypedTool::<files::WriteFile>::new()),
            Arc::new(TypedTool::<files::EditFile>::new()),
            Arc::new(TypedTool::<files::ListFiles>::new()),
            Arc::new(TypedTool::<code::ExecuteCode>::new()),
            Arc::new(TypedTool::<web::WebSearch>::new()),
            Arc::new(TypedTool::<web::FetchPage>::new()),
            Arc::new(TypedTool::<images::AnalyzeImage>::new()),
            Arc::new(TypedTool::<images::GenerateImage>::new()),
            Arc::new(TypedTool::<research::DeepResearch>::new()),
            Arc::new(TypedTool::<research::FactCheck>::new()),
            Arc::new(TypedTool::<delegate::DelegateToSwarm>::new()),
            Arc::new(TypedTool::<delegate_agent::DelegateToAgent>::new()),
            Arc::new(TypedTool::<memory::Recall>::new()),
            Arc::new(TypedTool::<memory::Remember>::new()),
            Arc::new(TypedTool::<memory::Forget>::new()),
            Arc::new(TypedTool::<memory::UpdateProfile>::new()),
            Arc::new(TypedTool::<memory::Scratchpad>::new()),
            Arc::new(TypedTool::<memory::KnowledgeBase>::new()),
            Arc::new(TypedTool::<skills::LearnSkill>::new()),
            Arc::new(TypedTool::<skills::ListSkills>::new()),
            Arc::new(TypedTool::<skills::RunSkill>::new()),
            Arc::new(TypedTool::<scripts::CreateSkill>::new()),
            Arc::new(TypedTool::<sleep::Dream>::new()),
            Arc::new(TypedTool::<sleep::SelfPlay>::new()),
            Arc::new(TypedTool::<projects::ManageProjects>::new()),
            Arc::new(TypedTool::<projects::ManageTasks>::new()),
            Arc::new(TypedTool::<schedules::ManageSchedules>::new()),
            Arc::new(TypedTool::<goal_control::Complete>::new()),
            Arc::new(TypedTool::<goal_control::Replan>::new()),
            Arc::new(TypedTool::<goal_control::AbortAttempt>::new()),
            Arc::new(TypedTool::<think::Think>::new()),
            Arc::new(TypedTool::<system_info::SystemInfo>::new()),
            Arc::new(TypedTool::<find::FindTools>::new()),
        ]
    });
    &TOOLS
}

pub fn is_built_in(name: &str) -> bool {
    built_in().iter().any(|tool| tool.spec().answers_to(name))
}

/// Whether the built-in tool of this name reads or changes memory.
pub(crate) fn is_memory_tool(name: &str) -> bool {
    built_in().iter().any(|tool| tool.spec().name() == name && tool.spec().uses_memory())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tools::{OpensUrls, Safety, Spec, TextSource, UserData};

    /// Each tool with the rules that apply to it, in the words of `rules_of`.
    const RULES: &[(&str, &str)] = &[
        ("read_file", "file file_urls remote"),
        ("write_file", "remote"),
        ("edit_file", "file remote"),
        ("list_files", "remote"),
        ("execute_code", "remote"),
        ("web_search", "outside verbatim"),
        ("fetch_page", "outside verbatim url"),
        ("analyze_image", ""),
        ("generate_image", ""),
        ("deep_research", "outside"),
        ("fact_check", "outside"),
        ("delegate_to_swarm", ""),
        ("delegate_to_agent", ""),
        ("recall", "verbatim memory user"),
        ("remember", "memory user on_list on_none on_add"),
        ("forget", "memory user on_list on_none on_add"),
        ("update_profile", "memory user on_list on_none on_add"),
        ("scratchpad", "memory user on_none on_add"),
        ("knowledge_base", "verbatim memory user on_add"),
        ("learn_skill", "memory user on_list on_none on_add"),
        ("list_skills", "memory user"),
        ("run_skill", "memory user"),
        ("create_skill", "memory user on_list on_none on_add"),
        ("dream", "memory user"),
        ("self_play", "memory user on_list on_none on_add"),
        ("manage_projects", "user on_none on_add"),
        ("manage_tasks", "user on_none on_add"),
        ("manage_schedules", "user on_none on_add"),
        ("complete", ""),
        ("replan", ""),
        ("abort_attempt", ""),
        ("think", "remote"),
        ("system_info", ""),
        ("find_tools", ""),
    ];

    fn rules_of(spec: &Spec) -> String {
        let Safety { text, opens, user_data, lasting_change } = spec.safety;
        let rules = [
            ("outside", text.is_outside()),
            ("verbatim", text.is_verbatim()),
            ("file", text.is_file()),
            ("file_urls", text == TextSource::File),
            ("url", opens == OpensUrls::Argument("url")),
            ("other_urls", !matches!(opens, OpensUrls::Never | OpensUrls::Argument("url"))),
            ("memory", spec.uses_memory()),
            ("user", user_data != UserData::None),
            // These three say whether a tainted run needs approval, by the call's `action`.
            ("on_list", lasting_change.applies_to(&json!({"action": "list"}))),
            ("on_none", lasting_change.applies_to(&json!({}))),
            ("on_add", lasting_change.applies_to(&json!({"action": "add"}))),
            ("remote", spec.runs_on_remote_worker),
        ];
        Vec::from_iter(rules.iter().filter(|(_, applies)| *applies).map(|(rule, _)| *rule))
            .join(" ")
    }

    #[test]
    fn each_tool_declares_the_rules_that_are_expected_of_it() {
        assert_eq!(built_in().len(), RULES.len(), "each tool needs a row in `RULES`");
        for (tool, &expected) in built_in().iter().zip(RULES) {
            assert_eq!((tool.spec().name(), rules_of(tool.spec()).as_str()), expected);
        }
    }
}
