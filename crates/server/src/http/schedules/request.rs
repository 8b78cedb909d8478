//! The request body that defines a schedule, and its validation.

use ghostswarm_agents::schedules;
use ghostswarm_protocol::{
    Budget, ChatTurn, Files, Message, Prompt, Role, ScheduleSpec, When, Work,
};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::http::{
    body, caller::Caller, error::ApiError, goals::GoalRequest, jobs::JobRequest, start,
};

/// Groups of mutually exclusive fields. A schedule has exactly one field from each group.
pub const ALTERNATIVES: [[&str; 3]; 2] = [["cron", "every", "at"], ["prompt", "job", "goal"]];

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"cron": "30 2 * * *", "timezone": "Europe/Paris", "prompt": "What is new?"}))]
pub struct ScheduleRequest {
    /// The title of the schedule's runs.
    name: Option<String>,
    /// A cron expression: minute, hour, day, month and weekday. With six fields, the first is
    /// seconds.
    cron: Option<String>,
    /// An IANA time zone name; UTC by default.
    timezone: Option<String>,
    /// An interval such as `90s` or `1d`, or a number of seconds.
    #[schema(value_type = Option<String>)]
    every: Option<Value>,
    /// A time at which to run once. Without an offset, it is read in `timezone`.
    at: Option<String>,
    /// The text of one chat turn to run.
    prompt: Option<String>,
    job: Option<JobRequest>,
    /// A goal's fields, or just its text.
    #[schema(value_type = Option<GoalRequest>)]
    goal: Option<Value>,
    /// `tools`, `node`, `memory`, `files` and `budget` also apply to the job or the goal, unless it
    /// sets its own.
    tools: Option<Vec<String>>,
    node: Option<String>,
    memory: Option<bool>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    files: Option<Files>,
    /// The budget of each run.
    budget: Option<Budget>,
    /// A URL that receives each run when it ends, and the schedule if it pauses itself. To report
    /// to Slack, give `slack:` and the id of a channel or a user.
    webhook: Option<String>,
    pub paused: Option<bool>,
    pub user: Option<String>,
}

impl ScheduleRequest {
    /// Builds the schedule's definition. `given` is this request's original JSON, which is stored
    /// for display and later edits.
    pub fn spec(
        self,
        mut given: Map<String, Value>,
        caller: &Caller,
    ) -> Result<ScheduleSpec, ApiError> {
        given.retain(|field, value| {
            !value.is_null() && !["paused", "user"].contains(&field.as_str())
        });
        let Self {
            name,
            cron,
            timezone,
            every,
            at,
            prompt,
            job,
            goal,
            tools,
            node,
            memory,
            files,
            mut budget,
            mut webhook,
            ..
        } = self;
        let timezone = timezone.unwrap_or_else(|| "UTC".into());
        let when = match (cron, every, at) {
            (Some(cron), None, None) => When::Cron(cron),
            (None, Some(every), None) => When::EveryMillis(millis(&every)?),
            (None, None, Some(at)) => When::At(schedules::parse_time(&at, &timezone)?),
            _ => {
                return Err(ApiError::invalid(
                    "cron",
                    "give exactly one of `cron`, `every` and `at`",
                ));
            }
        };
        let work_webhook = job.as_ref().and_then(|job| job.webhook.as_deref());
        let work_webhook = work_webhook.or_else(|| goal.as_ref()?["webhook"].as_str());
        let memory = start::memory(memory, work_webhook.or(webhook.as_deref()));
        let mut merge_options =
            |own_budget: Option<Budget>, own_webhook: Option<String>, user: &Option<String>| {
                if user.is_some() {
                    return Err(ApiError::invalid(
                        "user",
                        "give `user` with the schedule, not inside its work",
                    ));
                }
                (budget, webhook) = (own_budget.or(budget), own_webhook.or(webhook.take()));
                start::budget(budget)
            };
        let (title, work) = match (prompt, job, goal) {
            (Some(text), None, None) if !text.trim().is_empty() => {
                let memory =
                    caller.remembering(memory != Some(false), merge_options(None, None, &None)?);
                let (title, prompt) =
                    (start::title(&text), Prompt::of(vec![Message::new(Role::User, text)]));
                let verify = caller.current.settings.verify;
                (
                    title,
                    Work::Chat(ChatTurn {
                        prompt,
                        node,
                        tools,
                        files,
                        memory,
                        verify,
                        ..ChatTurn::default()
                    }),
                )
            }
            (None, Some(mut job), None) => {
                let budget = merge_options(job.budget, job.webhook.take(), &job.user)?;
                (job.tools, job.node) = (job.tools.or(tools), job.node.or(node));
                (job.memory, job.files) = (job.memory.or(memory), job.files.or(files));
                (job.title()?, Work::Swarm(job.into_standalone_job(caller, budget)?))
            }
            (None, None, Some(goal)) => {
                let mut goal = goal_request(goal)?;
                let budget = merge_options(goal.budget, goal.webhook.take(), &goal.user)?;
                (goal.tools, goal.node) = (goal.tools.or(tools), goal.node.or(node));
                (goal.memory, goal.files) = (goal.memory.or(memory), goal.files.or(files));
                (goal.title()?, Work::Goal(goal.goal(caller, budget)?))
            }
            _ => {
                return Err(ApiError::invalid(
                    "prompt",
                    "give exactly one of `prompt`, `job` and `goal`, and not an empty one",
                ));
            }
        };
        let title = name.as_deref().map_or(title, start::title);
        Ok(ScheduleSpec {
            when,
            timezone,
            work,
            title,
            budget: budget.unwrap_or_default(),
            webhook,
            given,
        })
    }
}

fn goal_request(goal: Value) -> Result<GoalRequest, ApiError> {
    match goal {
        Value::String(text) => Ok(GoalRequest { goals: vec![text], ..GoalRequest::default() }),
        fields => body::parse(fields.to_string().as_bytes())
            .map_err(|error| ApiError::invalid("goal", format!("in `goal`: {error}"))),
    }
}

fn millis(every: &Value) -> Result<u64, ApiError> {
    let written = every.as_str().and_then(|text| humantime::parse_duration(text).ok());
    let seconds = written.map(|span| span.as_secs_f64()).or(every.as_f64());
    seconds.map(|seconds| (seconds * 1000.0) as u64).ok_or_else(|| {
        ApiError::invalid("every", "`every` must be a duration, like \"90s\", \"10m\" or \"1d\"")
    })
}
