//! The names of the tools that belong to memory.

/// The tools that read or change memory. A run without memory is not offered them, and their calls
/// are not remembered as steps.
const TOOLS: [&str; 12] = [
    "recall",
    "remember",
    "forget",
    "update_profile",
    "scratchpad",
    "knowledge_base",
    "learn_skill",
    "list_skills",
    "run_skill",
    "create_skill",
    "dream",
    "self_play",
];

pub fn is_tool(name: &str) -> bool {
    TOOLS.contains(&name)
}
