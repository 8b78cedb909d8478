//! `find_tools`, which keeps rare tools out of the prompt until they are wanted.

use std::cmp::Reverse;

use ghostswarm_protocol::{ToolResult, excerpt};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};

/// The field of the result that names the tools that were found.
pub const FOUND_FIELD: &str = "tools";
const MAX_FOUND: usize = 5;
const DESCRIPTION_CHARS: usize = 2000;
const MAX_NAMED: usize = 100;

/// Find more tools, such as for the date and time, research, a swarm, memory, projects,
/// schedules, or connected services.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FindTools {
    /// A few words on what you need
    query: String,
}

impl Typed for FindTools {
    const NAME: &str = "find_tools";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    async fn run(
        self,
        context @ Context { services, tools, .. }: &Context<'_>,
    ) -> Result<ToolResult, Failure> {
        services.until_ready().await;
        let query = excerpt(&self.query, 400).to_lowercase();
        let words: Vec<_> = query
            .split(|character: char| !character.is_alphanumeric() && character != '_')
            .filter(|word| word.chars().count() > 2)
            .collect();
        let scripts =
            if context.memory { tools.scripts_of(context.run.owner()).await? } else { Vec::new() };
        let mut rare: Vec<_> = tools
            .all()
            .into_iter()
            .chain(scripts)
            .filter(|tool| {
                !tool.spec().offered_by_default
                    && tools.unavailable(&**tool).is_none()
                    && context.allows(&**tool)
            })
            .map(|tool| {
                let name = tool.spec().name().to_owned();
                let function = tool.spec().declaration.function();
                let description = function["description"].as_str().unwrap_or_default();
                let matches = |text: &str| {
                    let text = text.to_lowercase();
                    words
                        .iter()
                        .filter(|word| text.contains(word.strip_suffix('s').unwrap_or(word)))
                        .count()
                };
                let score = Reverse(3 * matches(&name) + matches(description));
                let description = excerpt(description, DESCRIPTION_CHARS);
                (score, name, format!("{description}\nArguments: {}", function["parameters"]))
            })
            .collect();
        rare.sort();
        let (found, others) = rare
            .split_at(rare.iter().take(MAX_FOUND).take_while(|(score, ..)| score.0 > 0).count());

        let mut lines: Vec<_> =
            found.iter().map(|(_, name, usage)| format!("{name}: {usage}")).collect();
        lines.insert(
            0,
            if found.is_empty() {
                "No tool matches."
            } else {
                "You can now call these, through call_tool:"
            }
            .into(),
        );
        if !others.is_empty() {
            let names: Vec<_> =
                others.iter().take(MAX_NAMED).map(|(_, name, _)| name.as_str()).collect();
            lines.push(format!("Others, to find by name: {}", names.join(", ")));
        }
        Ok(ToolResult::text(lines.join("\n"))
            .with(FOUND_FIELD, found.iter().map(|(_, name, _)| name).collect::<Vec<_>>()))
    }
}
