//! The `Agent` actor. It owns one chat turn, or one call of a tool by a client, and ends with it.
//! If it dies, that run fails.

use actix::{Actor, Context};
use chrono::Utc;
use ghostswarm_protocol::{
    ChatOutput, ChatTurn, Delta, DirectCall, ErrorCode, Message, Output, Reply, Role, RunError,
    Verify,
};
use ghostswarm_runs::{
    lifespan::Lifespan,
    llm::{PoolName, Route},
    run::{Run, RunGuard},
};
use ghostswarm_store::{messages, messages::Chain};

use super::{
    AnonymousTurn, client_tools,
    conform::{Conformer, is_cut_off},
    project,
    pursuit::{AgentRequest, AgentResult, Services, run_agent},
    setback::Watch,
    sight::Descriptions,
    taint::TaintedTurn,
    verify::Verifier,
};
use crate::tools;

pub(crate) struct Agent {
    _life: Lifespan,
}

impl Actor for Agent {
    type Context = Context<Self>;
}

impl Agent {
    pub fn chat(ticket: RunGuard, turn: ChatTurn, kit: Services) {
        Self::launch(ticket, async move |run| answer(run, turn, &kit).await);
    }

    pub fn call(ticket: RunGuard, call: DirectCall, kit: Services) {
        Self::launch(ticket, async move |run| run.in_time(call_tool(run, call, &kit)).await);
    }

    /// Starts on the calling arbiter, so that tokens reach the connection without changing threads.
    fn launch(
        ticket: RunGuard,
        body: impl AsyncFnOnce(&Run) -> Result<Output, RunError> + 'static,
    ) {
        Self::create(|ctx| Self { _life: Lifespan::of(ticket.drive(body), ctx) });
    }
}

async fn answer(run: &Run, turn: ChatTurn, kit: &Services) -> Result<Output, RunError> {
    let projects = &kit.toolbox.projects;
    if let Some(reply) = project::command(run, &turn, projects).await? {
        return Ok(Output::Chat(reply));
    }
    let project = project::active(run, &turn, projects).await?;
    let ChatTurn { mut prompt, node, housekeeping, mut tools, files, verify, memory, anonymous } =
        turn;
    let (owner, workspaces) = (run.owner(), &kit.toolbox.workspaces);
    let mut conversation = Chain::of(owner, &prompt.messages);
    let anonymous_turn = match anonymous.clone() {
        Some(chat) => Some(Box::pin(AnonymousTurn::begin(run, kit, chat, &prompt.messages)).await?),
        None => None,
    };
    if let Some(names) = &mut tools {
        names.retain(|name| !kit.toolbox.withholds(run, name));
    }
    let tainted_turn = Box::pin(TaintedTurn::begin(run, kit, &prompt.messages)).await?;
    let question =
        client_tools::restore(&kit.store, owner, anonymous.as_ref(), &mut prompt.messages).await?;
    let workspace = match (&files, &anonymous_turn, &project) {
        (Some(_), ..) => workspaces.of_run(owner, run.id()),
        (None, Some(turn), _) => turn.workspace.clone(),
        (None, None, Some(project)) => projects.folder(owner, project),
        (None, None, None) => workspaces.of_owner(owner),
    };
    let mut unstored_files = None;
    if let Some(files) = files {
        Box::pin(run.step("files", run.in_time(tools::stock(&workspace, files)))).await?;
        if !run.is_stored() {
            unstored_files = Some(Box::pin(tools::UnstoredFiles::in_workspace(&workspace)).await?);
        }
    }

    let route = Route { pool: PoolName::Main, node: node.as_deref() };
    let watch = memory
        .as_ref()
        .filter(|how| how.keep)
        .map(|_| Watch::of(run, &kit.toolbox, &prompt.messages));
    let descriptions = Descriptions::of(run, kit, route, &prompt).await?;
    let memory = match &memory {
        Some(how) => Some(
            run.in_time(Box::pin(kit.toolbox.memory.begin_turn(run, how, route, &mut prompt)))
                .await?,
        ),
        None => None,
    };
    // Only now, or memory would take them for the user's own words.
    descriptions.replace_images(&mut prompt);
    if let Some(id) = &project {
        Box::pin(project::brief(run, id, projects, &mut prompt)).await?;
    }
    let verify = if housekeeping { Verify::Off } else { verify };
    let structured = prompt.sampling.structured();
    let named = tools.as_deref().unwrap_or_default();
    let conformer =
        Conformer::of(run, &kit.models, route, &mut prompt, named).await?.filter(|_| !housekeeping);
    let format = conformer.as_ref().map(|conformer| &conformer.format);
    let verifier = Verifier::new(run, &kit.models, route, &mut prompt, verify, format);
    let brief = AgentRequest {
        prompt,
        route,
        tools: tools.as_deref(),
        memory: memory.is_some() && run.is_stored(),
        workspace: &workspace,
        max_steps: kit.toolbox.settings().max_steps,
    };
    let pursued = run_agent(run, kit, brief).await;
    if workspace.holder() == Some(run.id()) {
        kit.toolbox.sandbox.dismiss(&workspace);
    }
    let AgentResult { mut reply, steps, changed, deeds } =
        pursued.inspect_err(|error| watch.iter().for_each(|watch| watch.failed(error)))?;
    if let Some(conformer) = conformer.as_ref().filter(|_| reply.tool_calls.is_empty())
        && let Some(fault) = Box::pin(conformer.settle(&mut reply, &steps)).await?
        // The finish reason tells the client of that, as OpenAI's does.
        && !is_cut_off(&reply)
    {
        let message =
            format!("the reply does not meet `response_format`, even after a repair: {fault}");
        return Err(RunError::new(ErrorCode::NoAnswer, message));
    }
    let first = (verify != Verify::Off).then(|| reply.text.clone());
    let (verdict, confidence) = Box::pin(verifier.review(&mut reply, &steps)).await;
    watch.filter(|_| first.is_some_and(|first| first != reply.text)).inspect(Watch::refuted);
    if structured && !reply.text.is_empty() {
        run.say(Delta::Text(reply.text.clone())).await;
    }

    client_tools::set_aside(&kit.store, run, &mut reply, steps, &question);
    let Reply { text, thinking, finish, tool_calls, .. } = reply;
    tainted_turn.end(&text, &tool_calls);
    if let Some(turn) = memory {
        turn.end(tool_calls.is_empty().then_some(&text), &deeds);
    }
    let answer = Message { tool_calls: tool_calls.clone(), ..Message::new(Role::Assistant, &text) };
    if let Some(turn) = anonymous_turn {
        Box::pin(turn.end(&answer)).await?;
    }
    if run.is_stored() {
        conversation.push(&answer);
        let id = run.id().clone();
        kit.store.queue(move |db| messages::keep(db, &id, &conversation, Utc::now()));
    }
    if let Some(files) = unstored_files {
        Box::pin(files.remove()).await?;
    }
    let artifacts = tools::artifacts(run, &workspace, workspace.list_only(changed).await?);
    Ok(Output::Chat(ChatOutput {
        text,
        thinking,
        finish_reason: finish,
        tool_calls,
        artifacts,
        verdict,
        confidence,
    }))
}

/// It needs no approval: the caller is the person who would be asked.
async fn call_tool(
    run: &Run,
    DirectCall { tool, arguments }: DirectCall,
    Services { toolbox, .. }: &Services,
) -> Result<Output, RunError> {
    let tool = toolbox
        .find_for(run.owner(), &tool)
        .await?
        .filter(|tool| !toolbox.is_disabled(&**tool))
        .ok_or_else(|| RunError::invalid("name", "the tool is gone"))?;
    let workspace = &toolbox.workspaces.of_owner(run.owner());
    let context = tools::Context {
        run,
        path: "call",
        workspace,
        toolbox,
        only: None,
        memory: true,
        node: None,
    };
    Ok(Output::Tool(toolbox.call(&*tool, &context, arguments).await))
}
