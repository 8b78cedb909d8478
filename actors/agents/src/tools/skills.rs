//! `learn_skill`, `list_skills` and `run_skill`.

use ghostswarm_protocol::{Script, Skill, SkillContent, SkillStatus, ToolResult};
use ghostswarm_runs::sandbox::Language;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
    code::ExecuteCode,
    memory::{listed, needed, unavailable},
    scripts::note_skill,
};
use crate::services::Services;

const MAX_LISTED: u32 = 200;

/// Learn a skill for next time: a lesson (task, mistake, fix), or code to run again (task, name,
/// language, code).
#[derive(Deserialize, JsonSchema)]
pub(super) struct LearnSkill {
    /// When it applies, or what the code does
    #[serde(alias = "description")]
    task: String,
    mistake: Option<String>,
    fix: Option<String>,
    name: Option<String>,
    /// python or bash
    language: Option<String>,
    /// It finds its input in the variable INPUT
    code: Option<String>,
}

impl Typed for LearnSkill {
    const NAME: &str = "learn_skill";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Always,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(self, Context { run, services, .. }: &Context<'_>) -> Result<ToolResult, Failure> {
        let Self { task, mistake, fix, name, language, code } = self;
        let skill_content = match code {
            Some(code) => SkillContent::Runnable {
                name: needed(name, "name")?,
                description: task,
                language: language.unwrap_or("python".into()),
                code,
            },
            None => SkillContent::Lesson {
                task,
                mistake: needed(mistake, "mistake")?,
                fix: needed(fix, "fix")?,
            },
        };
        let Skill { id, status, .. } = services.memory.learn(run.owner(), skill_content).await?;
        let words = if status == SkillStatus::Active {
            "Learned."
        } else {
            "Saved. It applies once a person accepts it."
        };
        Ok(ToolResult::text(words).with("id", id).with("status", status))
    }
}

/// List the lessons and skills that you have learned, and how often each worked.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListSkills {}

impl Typed for ListSkills {
    const NAME: &str = "list_skills";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(self, Context { run, services, .. }: &Context<'_>) -> Result<ToolResult, Failure> {
        let line = |Skill { id, skill_content, uses, successes, .. }| match skill_content {
            SkillContent::Lesson { task, fix, .. } => {
                format!("{id} lesson, for {task}: {fix} (worked {successes} of {uses} times)")
            }
            SkillContent::Runnable { name, description, .. } => {
                format!("{id} runnable, {name}: {description} (worked {successes} of {uses} times)")
            }
            SkillContent::Tool(Script { name, description, .. }) => {
                format!("{id} tool, {name}: {description} (worked {successes} of {uses} times)")
            }
        };
        let skills = services.memory.skills(run.owner(), None, MAX_LISTED).await?;
        Ok(listed(
            skills.into_iter().filter(|skill| skill.status == SkillStatus::Active).map(line),
            "There are no skills yet.",
        ))
    }
}

/// Run a learned skill in the sandbox.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RunSkill {
    name: String,
    input: Option<String>,
}

impl Typed for RunSkill {
    const NAME: &str = "run_skill";
    const USES: &[&str] = &[ExecuteCode::NAME];
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services).or_else(|| ExecuteCode::unavailable(services))
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let (memory, owner) = (&context.services.memory, context.run.owner());
        let found = memory.active_skill(owner, self.name).await?;
        let Some(
            skill @ Skill { skill_content: SkillContent::Runnable { language, code, .. }, .. },
        ) = &found
        else {
            return Err(Failure(
                "there is no runnable skill of that name; list_skills shows them".into(),
            ));
        };
        // The input is passed in hex, so that none of it can be read as code.
        let input = self.input.unwrap_or_default().into_bytes();
        let language = if language == "bash" { Language::Bash } else { Language::Python };
        let code = if language == Language::Bash {
            format!(
                "INPUT=$'{}'\n{code}",
                input.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>()
            )
        } else {
            let [input, code] = [&input[..], code.as_bytes()].map(hex::encode);
            format!(
                "INPUT = bytes.fromhex('{input}').decode()\nexec(compile(bytes.fromhex('{code}'), 'skill', 'exec'))"
            )
        };
        let result = ExecuteCode::of(language, code).run(context).await?;
        if result.ok {
            note_skill(context, skill);
        }
        memory.note_use(owner, skill.id, result.ok).await?;
        Ok(result)
    }
}
