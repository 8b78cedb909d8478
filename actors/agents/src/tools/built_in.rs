//! The list of built-in tools. Add a new tool here.

use std::sync::{Arc, LazyLock};

use super::{
    Tool, code, delegate, delegate_agent, files, find, images, memory, projects, research,
    schedules, scripts, skills, sleep, steering, system_info, think, tool::TypedTool, web,
};

/// The built-in tools, in the order in which a model is offered them.
pub(super) fn built_in() -> &'static [Arc<dyn Tool>] {
    static TOOLS: LazyLock<Vec<Arc<dyn Tool>>> = LazyLock::new(|| {
        vec![
            Arc::new(TypedTool::<files::ReadFile>::new()),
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
            Arc::new(TypedTool::<steering::Complete>::new()),
            Arc::new(TypedTool::<steering::Replan>::new()),
            Arc::new(TypedTool::<steering::AbortAttempt>::new()),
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
