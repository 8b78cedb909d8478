//! `manage_schedules`. What the agent schedules gets no tool, node, memory or budget that it lacks
//! itself.

use ghostswarm_protocol::{
    Budget, ChatTurn, Goal, MemoryOptions, Message, Prompt, Role, Schedule, ScheduleSpec,
    ToolResult, When, Work, excerpt, to_json,
};
use ghostswarm_store::runs::Scope;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};
use crate::schedules;

const LISTED: u32 = 100;
const SHOWN_CHARS: usize = 400;
const TITLE_CHARS: usize = 120;

/// Schedule a prompt or goal for later or to recur, such as a reminder or a nightly report. Also
/// list, pause, resume or delete schedules.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ManageSchedules {
    action: Action,
    /// For pause, resume and delete
    id: Option<String>,
    /// All that the later agent needs: it does not see this conversation
    prompt: Option<String>,
    /// In place of prompt, for work that takes many steps
    goal: Option<String>,
    /// Five fields
    cron: Option<String>,
    every_minutes: Option<u32>,
    /// Once, like 2030-01-31T09:00
    at: Option<String>,
    /// An IANA name; UTC by default
    timezone: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Create,
    Pause,
    Resume,
    Delete,
}

impl Typed for ManageSchedules {
    const NAME: &str = "manage_schedules";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Other,
        lasting_change: LastingChange::UnlessActionReads,
    };

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let (schedules, owner) = (&context.services.schedules, context.run.owner());
        if self.action == Action::List {
            let all: Vec<_> =
                schedules.list(Scope::of(owner), None, LISTED).await?.iter().map(line).collect();
            return Ok(ToolResult::text(if all.is_empty() {
                "There are none.".into()
            } else {
                all.join("\n")
            }));
        }
        context.require_root_run()?;
        // A run that nobody watches would otherwise spend past its budget, or start a chain.
        let has_own_files = context.workspace.holder() == Some(context.run.id());
        if self.action != Action::Pause && (context.run.is_resumable() || has_own_files) {
            let why = "a goal, a scheduled run or a run with files of its own can only list and pause schedules, so do the work now";
            return Err(Failure(why.into()));
        }
        let id = self.id.as_deref().ok_or(Failure("give the schedule's `id`".into()));
        let schedule = match self.action {
            Action::Create => {
                let budget = schedules.budget_of(context.run.id()).await?;
                schedules
                    .create_for_agent(
                        context.run,
                        ScheduleSpec { budget, ..self.schedule_spec(context)? },
                    )
                    .await?
            }
            Action::Delete => {
                schedules.delete(owner, id?).await?;
                return Ok(ToolResult::text("Deleted."));
            }
            action => schedules.change(owner, id?, None, Some(action == Action::Pause)).await?,
        };
        Ok(ToolResult::text(line(&schedule)).with("schedule_id", schedule.id))
    }
}

impl ManageSchedules {
    fn schedule_spec(
        self,
        Context { only, memory, node, .. }: &Context<'_>,
    ) -> Result<ScheduleSpec, Failure> {
        let timezone = self.timezone.unwrap_or_else(|| "UTC".into());
        let (when, mut given) = match (self.cron, self.every_minutes, self.at) {
            (Some(cron), None, None) => (When::Cron(cron.clone()), json!({"cron": cron})),
            (None, Some(minutes), None) => (
                When::EveryMillis(u64::from(minutes) * 60_000),
                json!({"every": format!("{minutes}m")}),
            ),
            (None, None, Some(at)) => {
                (When::At(schedules::parse_time(&at, &timezone)?), json!({"at": at}))
            }
            _ => return Err(Failure("give one of `cron`, `every_minutes` and `at`".into())),
        };
        let (tools, node) = (only.map(<[_]>::to_vec), node.map(String::from));
        let remembering = memory.then(MemoryOptions::default);
        let (title, work) = match [self.prompt, self.goal]
            .map(|text| text.filter(|text| !text.trim().is_empty()))
        {
            [Some(text), None] => {
                (given["prompt"], given["tools"]) = (json!(text), json!(tools));
                (given["node"], given["memory"]) = (json!(node), json!(memory));
                let prompt = Prompt::of(vec![Message::new(Role::User, &text)]);
                (
                    text,
                    Work::Chat(ChatTurn {
                        prompt,
                        node,
                        tools,
                        memory: remembering,
                        ..ChatTurn::default()
                    }),
                )
            }
            [None, Some(text)] => {
                given["goal"] =
                    json!({"goals": [text], "tools": tools, "node": node, "memory": memory});
                let goal = Goal {
                    goals: vec![text.clone()],
                    tools,
                    node,
                    memory: remembering,
                    ..Goal::default()
                };
                (text, Work::Goal(goal))
            }
            _ => return Err(Failure("give one of `prompt` and `goal`".into())),
        };
        given["timezone"] = json!(timezone);
        let (title, given) = (excerpt(&title, TITLE_CHARS), serde_json::from_value(given)?);
        Ok(ScheduleSpec {
            when,
            timezone,
            work,
            title,
            budget: Budget::default(),
            webhook: None,
            given,
        })
    }
}

/// Describes a schedule in one line. The webhook is left out, since its URL may hold a secret.
fn line(schedule: &Schedule) -> String {
    let Schedule { id, status, next_at, pause_reason, given, .. } = schedule;
    let fields = ["name", "cron", "every", "at", "timezone", "prompt", "goal", "job"];
    let fields: Vec<_> =
        fields.iter().filter_map(|field| Some(format!("{field} {}", given.get(*field)?))).collect();
    let state =
        pause_reason.clone().or(next_at.map(|time| format!("next at {}", time.format("%FT%TZ"))));
    let state = state.map(|state| format!(", {state}")).unwrap_or_default();
    format!("{id} is {}{state}: {}", to_json(status), excerpt(&fields.join(", "), SHOWN_CHARS))
}
