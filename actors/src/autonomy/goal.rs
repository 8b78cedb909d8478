//! A goal run, from its first prompt to its result.

use super::{
    course::{Course, INSTRUCTIONS},
    planning,
};
use crate::{
    agent::{Brief, Kit, pursue_by},
    llm::{PoolName, Route},
    protocol::{ErrorCode, Goal, GoalStop, Message, Output, Prompt, Role, RunError},
    run::Run,
    sandbox::{Workspace, WorkspaceError},
    tools::{self, Toolbox, Trial},
};

const FORM: &str = include_str!("../../prompts/goal_form.md");
const PLAN: &str = include_str!("../../prompts/goal_plan.md");

pub(crate) fn route(goal: &Goal) -> Route<'_> {
    let pool = if goal.check.is_some() { PoolName::Coding } else { PoolName::Main };
    Route { pool, node: goal.node.as_deref() }
}

/// Refuses a plan, a check or an output that could not work.
pub(crate) async fn admit(goal: &Goal, toolbox: &Toolbox) -> Result<(), RunError> {
    planning::given(&goal.tasks)?;
    if goal.output.as_ref().is_some_and(|path| path.ends_with('/')) {
        return Err(RunError::invalid("output", "`output` must name a file, not a folder"));
    }
    goal.output.as_deref().map(Workspace::normal_path).transpose().map_err(bad_output)?;
    for check in goal.tasks.iter().filter_map(|task| task.check.as_ref()).chain(&goal.check) {
        Trial::from(check).admit(toolbox).await?;
    }
    Ok(())
}

fn bad_output(error: WorkspaceError) -> RunError {
    match error {
        WorkspaceError::Io(_) => error.into(),
        _ => RunError::invalid("output", format!("`output`: {error}")),
    }
}

pub(super) async fn attempt(run: &Run, kit: &Kit, mut goal: Goal) -> Result<Output, RunError> {
    let (workspaces, files) = (&kit.toolbox.workspaces, goal.files.take());
    let workspace = match files.as_ref().map(|_| run.id()).or(goal.workspace_of.as_ref()) {
        Some(holder) => workspaces.of_run(run.owner(), holder),
        None => workspaces.of_owner(run.owner()),
    };
    let mut course = Course::new(run, kit, &goal, &workspace);
    course.progress.report();
    let pursuit = async {
        if let Some(files) = files {
            run.step("files", tools::stock(&workspace, files)).await?;
        }
        if let Some(path) = &goal.output {
            let room = async { workspace.check_room(path).await.map_err(bad_output) };
            run.step("room", room).await?;
        }
        pursue(run, kit, &goal, &workspace, &mut course).await
    };
    let ended = run.in_time(Box::pin(pursuit)).await;

    let mut progress = course.progress;
    let stop = match ended.as_ref().map_err(|error| error.code) {
        Ok(()) => Some(GoalStop::Complete),
        Err(ErrorCode::MaxSteps) => Some(GoalStop::MaxIterations),
        Err(ErrorCode::Stuck) => Some(GoalStop::Stuck),
        Err(ErrorCode::BudgetExceeded) => Some(GoalStop::Budget),
        Err(_) => None,
    };
    progress.conclude(stop, ended.as_ref().err());
    // A task's words may be a model's, who may have them from a page.
    if let Some(outcome) =
        progress.setback().filter(|_| goal.memory.as_ref().is_some_and(|how| how.keep))
    {
        kit.toolbox.note_setback(run, goal.goals.join("\n"), outcome);
    }
    let files = workspace.list_only(progress.changed.iter().cloned()).await?;
    progress.output.artifacts = tools::artifacts(run, &workspace, files);
    let output = Output::Goal(progress.output);
    ended.inspect_err(|_| run.report(&output)).map(|()| output)
}

async fn pursue(
    run: &Run,
    kit: &Kit,
    goal: &Goal,
    workspace: &Workspace,
    course: &mut Course<'_>,
) -> Result<(), RunError> {
    let route = route(goal);
    let mut prompt = Prompt::of(vec![Message::new(Role::User, listed(&goal.goals))]);
    // Recall goes by the goals alone, and only they are remembered as the user's words.
    let turn = match &goal.memory {
        Some(how) => Some(kit.toolbox.memory.begin_turn(run, how, route, &mut prompt).await?),
        None => None,
    };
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
    if !kit.models.limits(route).takes_tools {
        prompt.instruct(&format!("{INSTRUCTIONS}\n{}", FORM.trim_end()));
    }

    let brief = Brief {
        prompt,
        route,
        tools: goal.tools.as_deref(),
        memory: turn.is_some(),
        workspace,
        max_steps: goal.max_iterations,
    };
    let mut deeds = pursue_by(run, kit, brief, course).await?.deeds;
    course.progress.stands = true;
    let result = course.progress.claimed.clone().unwrap_or_default();
    if let Some(path) = &goal.output {
        let write =
            async { workspace.write(path, result.clone().into()).await.map_err(bad_output) };
        run.step("output", write).await?;
        course.progress.changed.insert(Workspace::normal_path(path)?);
    }
    deeds.retain(|deed| !tools::is_steering(&deed.tool));
    turn.into_iter().for_each(|turn| turn.end(Some(&result), &deeds));
    Ok(())
}

fn listed(goals: &[String]) -> String {
    match goals {
        [goal] => format!("Goal: {goal}"),
        _ => (1..)
            .zip(goals)
            .fold("Goals:".into(), |list, (number, goal)| format!("{list}\n{number}. {goal}")),
    }
}
