//! Admits and drives a goal run, from its first prompt to its result.

use chrono::Utc;
use ghostswarm_protocol::{Files, Goal, Message, Output, Prompt, Role, RunError};
use ghostswarm_runs::{
    run::{Run, RunGuard},
    sandbox::{Workspace, WorkspaceError},
};

use super::{
    goal_policy::{GoalPolicy, INSTRUCTIONS},
    original_tests::{self, OriginalTests},
    planner,
    route::route,
};
use crate::{
    agent::{AgentRequest, TurnInput, finish_turn, prepare_turn, run_agent_with},
    services::Services,
    tools,
    tools::CheckRunner,
};

const ACTION_FORMAT: &str = include_str!("../../../prompts/goal_form.md");
const PLAN: &str = include_str!("../../../prompts/goal_plan.md");

/// Refuses a goal whose plan, check or output path could not work.
pub(crate) async fn admit(goal: &Goal, services: &Services) -> Result<(), RunError> {
    planner::requested_plan(&goal.tasks)?;
    if goal.output.as_ref().is_some_and(|path| path.ends_with('/')) {
        return Err(RunError::invalid("output", "`output` must name a file, not a folder"));
    }
    goal.output.as_deref().map(Workspace::normal_path).transpose().map_err(output_error)?;
    for check in goal.tasks.iter().filter_map(|task| task.check.as_ref()).chain(&goal.check) {
        CheckRunner::from(check).admit(services).await?;
    }
    Ok(())
}

fn output_error(error: WorkspaceError) -> RunError {
    match error {
        WorkspaceError::Io(_) => error.into(),
        _ => RunError::invalid("output", format!("`output`: {error}")),
    }
}

/// Drives the goal's run to its end, and then releases its containers and its snapshot.
pub(super) async fn drive(guard: RunGuard, services: &Services, mut goal: Goal) {
    let (run, files) = (&guard.run().clone(), goal.files.take());
    let workspace = &match files.as_ref().map(|_| run.id()).or(goal.workspace_of.as_ref()) {
        Some(holder) => services.workspaces.of_run(run.owner(), holder),
        None => services.workspaces.of_owner(run.owner()),
    };
    let goal = &goal;
    let tests =
        goal.check.as_ref().map(|check| OriginalTests { run, services, goal, check, workspace });
    let mut policy = GoalPolicy::new(run, services, goal, workspace);
    guard
        .drive(async |run| run_goal(run, services, files, tests.as_ref(), &mut policy).await)
        .await;
    if workspace.holder() == Some(run.id()) {
        services.sandbox.release_containers(workspace);
    }
    if let Some(tests) = tests
        && run.until_ended().await
    {
        // A cancelled goal has skipped this step in `run_goal`. For any other goal the call does
        // nothing.
        let reconciled = policy.progress.reconcile_tests(&tests).await;
        let removed =
            original_tests::snapshot(run, services).destroy().await.map_err(RunError::from);
        if let Err(error) = reconciled.and(removed) {
            tracing::warn!(run = %run.id(), "a goal's tests were not tidied up: {error}");
        }
    }
}

/// Prepares the workspace, runs the agent, and builds the output however the agent stopped.
async fn run_goal(
    run: &Run,
    services: &Services,
    files: Option<Files>,
    tests: Option<&OriginalTests<'_>>,
    policy: &mut GoalPolicy<'_>,
) -> Result<Output, RunError> {
    let (goal, workspace) = (policy.goal, policy.workspace);
    policy.progress.report();
    let work = async {
        if let Some(files) = files {
            run.step("files", tools::write_request_files(workspace, files)).await?;
        }
        if let Some(path) = &goal.output {
            let has_space = async { workspace.check_space(path).await.map_err(output_error) };
            run.step("room", has_space).await?;
        }
        if tests.is_some() {
            // After a crash the snapshot is found through its run, so that must be on disk first.
            services.store.flush().await;
            original_tests::snapshot(run, services).fill_from(workspace).await?;
            policy.progress.has_snapshot = true;
        }
        run_agent(run, services, goal, workspace, policy).await
    };
    let ended = run.with_deadline(Box::pin(work)).await;

    let progress = &mut policy.progress;
    let mut ended = ended.map_err(|error| progress.unverified_if_unconfirmed(error));
    if let Some(tests) = tests {
        ended = ended.and(Box::pin(progress.reconcile_tests(tests)).await);
    }
    progress.conclude(ended.as_ref().err());
    // Only a goal that may write to memory records a failure. That excludes the tasks of a plan,
    // whose text a model may have copied from a web page.
    if let Some(outcome) = progress
        .failure_description()
        .filter(|_| goal.memory.as_ref().is_some_and(|options| options.keep))
    {
        services.note_failure_case(run, goal.goals.join("\n"), outcome);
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
    policy: &mut GoalPolicy<'_>,
) -> Result<(), RunError> {
    let route = route(goal);
    let mut turn = prepare_turn(run, services, TurnInput::Goal).await?;
    if run.id().is_root() {
        let tasks = goal.tasks.iter().map(ghostswarm_protocol::to_json);
        goal.goals.iter().cloned().chain(tasks).for_each(|text| run.allow_urls(&text));
    }
    let mut prompt = Prompt::of(vec![Message::new(Role::User, format_goals(&goal.goals))]);
    // Recall before the rest of the prompt is added, so that only the goals are used as the query
    // and stored as the user's words.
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
            policy
                .planner
                .execute(planner::requested_plan(&goal.tasks)?, &mut policy.progress)
                .await?,
        );
    } else if goal.plan {
        opening.push(PLAN.trim_end().into());
    }
    opening.retain(|paragraph| !paragraph.is_empty());
    let mut prompt = Prompt::of(vec![Message::new(Role::User, opening.join("\n\n"))]);
    if !services.models.limits(route).takes_tools {
        prompt.instruct(&format!("{INSTRUCTIONS}\n{}", ACTION_FORMAT.trim_end()));
    }

    // A task journals this time as a step, so that parallel tasks still notice each other's changes
    // to files after a restart.
    let now = async { Ok(goal.knows_files_until.unwrap_or_else(Utc::now)) };
    let known_until = if run.id().is_root() { Utc::now() } else { run.step("began", now).await? };
    let request = AgentRequest {
        prompt,
        route,
        tools: goal.tools.as_deref(),
        memory: goal.memory.is_some(),
        workspace: &workspace.watched(known_until),
        max_steps: goal.max_iterations,
    };
    let mut records = run_agent_with(run, services, request, policy).await?.records;
    policy.progress.is_accepted = true;
    let result = policy.progress.claimed.clone().unwrap_or_default();
    if let Some(path) = &goal.output {
        let write =
            async { workspace.write(path, result.clone().into()).await.map_err(output_error) };
        run.step("output", write).await?;
        policy.progress.changed.insert(Workspace::normal_path(path)?);
    }
    records.retain(|record| !tools::is_goal_control(&record.tool));
    finish_turn(turn, &result, &[], &records).await
}

fn format_goals(goals: &[String]) -> String {
    match goals {
        [goal] => format!("Goal: {goal}"),
        _ => (1..)
            .zip(goals)
            .fold("Goals:".into(), |list, (number, goal)| format!("{list}\n{number}. {goal}")),
    }
}
