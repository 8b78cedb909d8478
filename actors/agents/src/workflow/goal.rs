//! A goal run, from its first prompt to its result.

use chrono::Utc;
use ghostswarm_protocol::{
    ErrorCode, Files, Goal, GoalStop, Message, Output, Prompt, Role, RunError,
};
use ghostswarm_runs::{
    llm::{PoolName, Route},
    run::{Run, RunGuard},
    sandbox::{Workspace, WorkspaceError},
};

use super::{
    course::{GoalPolicy, INSTRUCTIONS},
    given::{self, GivenTests},
    planning,
};
use crate::{
    agent::{AgentRequest, TurnInput, finish_turn, prepare_turn, run_agent_with},
    services::Services,
    tools,
    tools::CheckRunner,
};

const FORM: &str = include_str!("../../../prompts/goal_form.md");
const PLAN: &str = include_str!("../../../prompts/goal_plan.md");

pub(crate) fn route(goal: &Goal) -> Route<'_> {
    let pool = if goal.check.is_some() { PoolName::Coding } else { PoolName::Main };
    Route { pool, node: goal.node.as_deref() }
}

/// Refuses a plan, a check or an output that could not work.
pub(crate) async fn admit(goal: &Goal, services: &Services) -> Result<(), RunError> {
    planning::given(&goal.tasks)?;
    if goal.output.as_ref().is_some_and(|path| path.ends_with('/')) {
        return Err(RunError::invalid("output", "`output` must name a file, not a folder"));
    }
    goal.output.as_deref().map(Workspace::normal_path).transpose().map_err(bad_output)?;
    for check in goal.tasks.iter().filter_map(|task| task.check.as_ref()).chain(&goal.check) {
        CheckRunner::from(check).admit(services).await?;
    }
    Ok(())
}

fn bad_output(error: WorkspaceError) -> RunError {
    match error {
        WorkspaceError::Io(_) => error.into(),
        _ => RunError::invalid("output", format!("`output`: {error}")),
    }
}

/// Drives the goal's run, and then removes what it no longer needs.
pub(super) async fn drive(ticket: RunGuard, services: &Services, mut goal: Goal) {
    let (run, files) = (&ticket.run().clone(), goal.files.take());
    let workspace = &match files.as_ref().map(|_| run.id()).or(goal.workspace_of.as_ref()) {
        Some(holder) => services.workspaces.of_run(run.owner(), holder),
        None => services.workspaces.of_owner(run.owner()),
    };
    let goal = &goal;
    let tests =
        goal.check.as_ref().map(|check| GivenTests { run, services, goal, check, workspace });
    let mut course = GoalPolicy::new(run, services, goal, workspace);
    ticket
        .drive(async |run| attempt(run, services, files, tests.as_ref(), &mut course).await)
        .await;
    if workspace.holder() == Some(run.id()) {
        services.sandbox.dismiss(workspace);
    }
    if let Some(tests) = tests
        && run.until_ended().await
    {
        // A goal that was cancelled has not come as far as this.
        let settled = course.progress.settle_tests(&tests).await;
        let removed = given::snapshot(run, services).destroy().await.map_err(RunError::from);
        if let Err(error) = settled.and(removed) {
            tracing::warn!(run = %run.id(), "a goal's tests were not tidied up: {error}");
        }
    }
}

async fn attempt(
    run: &Run,
    services: &Services,
    files: Option<Files>,
    tests: Option<&GivenTests<'_>>,
    course: &mut GoalPolicy<'_>,
) -> Result<Output, RunError> {
    let (goal, workspace) = (course.goal, course.workspace);
    course.progress.report();
    let pursuit = async {
        if let Some(files) = files {
            run.step("files", tools::write_request_files(workspace, files)).await?;
        }
        if let Some(path) = &goal.output {
            let room = async { workspace.check_room(path).await.map_err(bad_output) };
            run.step("room", room).await?;
        }
        if tests.is_some() {
            // After a crash the snapshot is found through its run, so that must be on disk first.
            services.store.flush().await;
            given::snapshot(run, services).fill_from(workspace).await?;
            course.progress.has_snapshot = true;
        }
        run_agent(run, services, goal, workspace, course).await
    };
    let ended = run.in_time(Box::pin(pursuit)).await;

    let progress = &mut course.progress;
    let mut ended = ended.map_err(|error| progress.blame_unconfirmed(error));
    if let Some(tests) = tests {
        ended = ended.and(Box::pin(progress.settle_tests(tests)).await);
    }
    let stop = match ended.as_ref().map_err(|error| error.code) {
        Ok(()) => Some(GoalStop::Complete),
        Err(ErrorCode::MaxSteps) => Some(GoalStop::MaxIterations),
        Err(ErrorCode::Stuck) => Some(GoalStop::Stuck),
        Err(ErrorCode::Unverified) => Some(GoalStop::Unverified),
        Err(ErrorCode::BudgetExceeded) => Some(GoalStop::Budget),
        Err(_) => None,
    };
    progress.conclude(stop, ended.as_ref().err());
    // A task's words may be a model's, who may have them from a page.
    if let Some(outcome) =
        progress.setback().filter(|_| goal.memory.as_ref().is_some_and(|how| how.keep))
    {
        services.note_setback(run, goal.goals.join("\n"), outcome);
    }
    let files = workspace.list_only(progress.changed.iter().cloned()).await?;
    progress.output.artifacts = tools::artifacts(run, workspace, files);
    let output = Output::Goal(progress.output.clone());
    ended.inspect_err(|_| run.report(&output)).map(|()| output)
}

async fn run_agent(
    run: &Run,
    services: &Services,
    goal: &Goal,
    workspace: &Workspace,
    course: &mut GoalPolicy<'_>,
) -> Result<(), RunError> {
    let route = route(goal);
    let mut turn = prepare_turn(run, services, TurnInput::Goal).await?;
    if run.id().is_root() {
        let tasks = goal.tasks.iter().map(ghostswarm_protocol::to_json);
        goal.goals.iter().cloned().chain(tasks).for_each(|given| run.allow_urls(&given));
    }
    let mut prompt = Prompt::of(vec![Message::new(Role::User, listed(&goal.goals))]);
    // Recall goes by the goals alone, and only they are remembered as the user's words.
    turn.recall(goal.memory.as_ref(), route, &mut prompt).await?;
    let mut opening = vec![prompt.question().into_owned(), goal.background.trim_end().into()];
    opening.extend(
        goal.check.iter().map(|check| {
            format!("It is complete only when this command passes: {}", check.command)
        }),
    );
    opening.extend(goal.output.iter().map(|path| {
        format!("Your result is saved as {path}, so do not write that file yourself.")
    }));
    if !goal.tasks.is_empty() {
        opening.push(
            course.planner.carry_out(planning::given(&goal.tasks)?, &mut course.progress).await?,
        );
    } else if goal.plan {
        opening.push(PLAN.trim_end().into());
    }
    opening.retain(|paragraph| !paragraph.is_empty());
    let mut prompt = Prompt::of(vec![Message::new(Role::User, opening.join("\n\n"))]);
    if !services.models.limits(route).takes_tools {
        prompt.instruct(&format!("{INSTRUCTIONS}\n{}", FORM.trim_end()));
    }

    // A step, since the tasks of a plan must notice each other's files after a restart too.
    let known = async { Ok(goal.knows_files_until.unwrap_or_else(Utc::now)) };
    let known = if run.id().is_root() { Utc::now() } else { run.step("began", known).await? };
    let request = AgentRequest {
        prompt,
        route,
        tools: goal.tools.as_deref(),
        memory: goal.memory.is_some(),
        workspace: &workspace.watched(known),
        max_steps: goal.max_iterations,
    };
    let mut records = run_agent_with(run, services, request, course).await?.records;
    course.progress.stands = true;
    let result = course.progress.claimed.clone().unwrap_or_default();
    if let Some(path) = &goal.output {
        let write =
            async { workspace.write(path, result.clone().into()).await.map_err(bad_output) };
        run.step("output", write).await?;
        course.progress.changed.insert(Workspace::normal_path(path)?);
    }
    records.retain(|record| !tools::is_steering(&record.tool));
    finish_turn(turn, &result, &[], &records).await
}

fn listed(goals: &[String]) -> String {
    match goals {
        [goal] => format!("Goal: {goal}"),
        _ => (1..)
            .zip(goals)
            .fold("Goals:".into(), |list, (number, goal)| format!("{list}\n{number}. {goal}")),
    }
}
