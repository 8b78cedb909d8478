//! One chat turn, from the request to the answer: prepare, run, review, finish.

use ghostswarm_protocol::{ChatOutput, ChatTurn, Output, RunError};
use ghostswarm_runs::{
    llm::{PoolName, Route},
    run::Run,
    sandbox::Workspace,
};

use super::{
    agent_loop::run_agent,
    attachments::{Attachments, Recipient},
    client_tools::{self, CallKeys},
    failure_recorder::FailureRecorder,
    image_descriptions::ImageDescriptions,
    plain, project,
    request::{AgentRequest, AgentResult},
    review::{Review, Reviewer},
    turn::{Turn, TurnInput, finish_turn, prepare_turn},
};
use crate::{
    services::Services,
    tools::{self, UnstoredFiles},
};

pub(super) async fn answer(
    run: &Run,
    services: &Services,
    mut request: ChatTurn,
) -> Result<Output, RunError> {
    if request.prompt.is_plain {
        return Box::pin(plain::call(run, services, request)).await.map(Output::Chat);
    }
    if let Some(reply) = project::command(run, &request, &services.projects).await? {
        return Ok(Output::Chat(reply));
    }
    let node = request.node.take();
    let route = Route { pool: PoolName::Main, node: node.as_deref() };

    let chat = Chat::prepare(run, services, route, &mut request).await?;
    let reviewer = Reviewer::new(run, &services.models, route, &mut request).await?;
    let mut result = chat.run(route, request).await?;
    let review = reviewer.review(&mut result.reply, &result.steps).await?;
    chat.finish(result, review).await.map(Output::Chat)
}

/// What a chat turn holds from its preparation until it is finished.
struct Chat<'a> {
    run: &'a Run,
    services: &'a Services,
    workspace: Workspace,
    unstored_files: Option<UnstoredFiles>,
    attachments: Attachments,
    turn: Turn<'a>,
    call_keys: CallKeys,
    failures: Option<FailureRecorder<'a>>,
}

impl<'a> Chat<'a> {
    /// Chooses and fills the workspace, and adds memory, files, images and the project to the prompt.
    async fn prepare(
        run: &'a Run,
        services: &'a Services,
        route: Route<'_>,
        request: &mut ChatTurn,
    ) -> Result<Self, RunError> {
        let (owner, projects, workspaces) = (run.owner(), &services.projects, &services.workspaces);
        let project = project::active(run, request, projects).await?;
        let ChatTurn { prompt, tools, files, memory, anonymous, withheld_tools, .. } = request;
        let input = TurnInput::Conversation {
            messages: &prompt.messages,
            anonymous: anonymous.clone(),
            keep_history: true,
        };
        let mut turn = Box::pin(prepare_turn(run, services, input)).await?;
        tools.iter_mut().for_each(|names| turn.remove_withheld(names));
        let call_keys =
            client_tools::restore(&services.store, owner, anonymous.as_ref(), &mut prompt.messages)
                .await?;

        let workspace = match (&files, turn.anonymous_workspace(), &project) {
            (Some(_), ..) => workspaces.of_run(owner, run.id()),
            (None, Some(workspace), _) => workspace.clone(),
            (None, None, Some(project)) => projects.folder(owner, project),
            (None, None, None) => workspaces.of_owner(owner),
        };
        let mut unstored_files = None;
        if let Some(files) = files.take() {
            Box::pin(
                run.step("files", run.with_deadline(tools::write_request_files(&workspace, files))),
            )
            .await?;
            if !run.is_stored() {
                unstored_files = Some(Box::pin(UnstoredFiles::in_workspace(&workspace)).await?);
            }
        }

        let is_remembered = memory.as_ref().is_some_and(|options| options.keep);
        let failures = is_remembered.then(|| FailureRecorder::of(run, services, &prompt.messages));
        // The text that replaces a file must not point the model to a tool that is withheld.
        let narrowed = Box::new(services.clone().withholding(withheld_tools.clone()));
        let tools = tools.as_deref();
        let recipient = Recipient { run, services: &narrowed, route, workspace: &workspace, tools };
        let mut attachments = Attachments::read(recipient, prompt).await?;
        let descriptions = ImageDescriptions::of(run, services, route, prompt).await?;
        if let Some(options) = memory {
            run.with_deadline(turn.recall(Some(options), route, prompt)).await?;
        }
        // Insert the files' text and the image descriptions after recall, or memory would store them
        // as user text.
        attachments.replace_files(prompt);
        descriptions.replace_images(prompt);
        if let Some(id) = &project {
            Box::pin(project::add_to_prompt(run, id, projects, prompt)).await?;
        }
        Ok(Self {
            run,
            services,
            workspace,
            unstored_files,
            attachments,
            turn,
            call_keys,
            failures,
        })
    }

    async fn run(&self, route: Route<'_>, request: ChatTurn) -> Result<AgentResult, RunError> {
        let Self { run, services, workspace, .. } = self;
        let agent_request = AgentRequest {
            prompt: request.prompt,
            route,
            tools: request.tools.as_deref(),
            memory: request.memory.is_some() && run.is_stored(),
            workspace,
            max_steps: services.tool_settings().max_steps,
        };
        let preferring = services.preferring(self.call_keys.node.as_deref());
        let preferring = preferring.withholding(request.withheld_tools);
        let result = run_agent(run, &preferring, agent_request).await;
        // No later run uses this run's own workspace, so its container need not wait for one.
        if workspace.holder() == Some(run.id()) {
            services.sandbox.release_containers(workspace);
        }
        result.inspect_err(|error| self.failures.iter().for_each(|failures| failures.failed(error)))
    }

    async fn finish(self, result: AgentResult, review: Review) -> Result<ChatOutput, RunError> {
        let Self {
            run,
            services,
            workspace,
            unstored_files,
            attachments,
            turn,
            call_keys,
            failures,
        } = self;
        let AgentResult { mut reply, steps, changed, records } = result;
        let Review { verdict, confidence, was_refuted } = review;
        failures.filter(|_| was_refuted).inspect(FailureRecorder::refuted);
        client_tools::save(&services.store, run, &mut reply, steps, &call_keys);
        attachments.finish().await?;
        finish_turn(turn, &reply.text, &reply.tool_calls, &records).await?;
        if let Some(files) = unstored_files {
            Box::pin(files.remove()).await?;
        }
        let artifacts = tools::artifacts(run, &workspace, workspace.list_only(changed).await?);
        Ok(ChatOutput { artifacts, verdict, confidence, ..reply.into() })
    }
}
