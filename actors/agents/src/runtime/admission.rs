//! Admits work as a run, after the checks that may refuse it.

use ghostswarm_protocol::{
    Advance, Batch, COPIES_BYTES, ErrorCode, Job, Owner, Prompt, RunError, Work, lock,
    structured::Format,
};
use ghostswarm_runs::{
    llm::{PoolName, Route, ServedModel},
    run::{AttachOptions, Attached, NewRun, SubmitOptions, Submitted},
};

use super::Runtime;
use crate::{
    swarm,
    swarm::Requirements,
    tools::{check_request_files, is_goal_control},
    workflow,
};

const MAX_PASSED_ON_VALUES: usize = 100_000;
/// Each agent of a team may hold a copy of the prompt at the same time.
const MAX_TEAM_BYTES: usize = 4 * COPIES_BYTES;

impl Runtime {
    /// Starts a run that is cancelled when the result is dropped.
    pub async fn attach(
        &self,
        new: NewRun,
        work: Work,
        mut options: AttachOptions,
    ) -> Result<Attached, RunError> {
        self.check(&new, &work).await?;
        self.cycle.note_activity();
        options.unstored |= matches!(&work, Work::Chat(turn) if turn.is_metadata_request);
        self.runs.attach(new, work, options).await
    }

    /// Starts a run that outlives its client and a restart.
    pub async fn submit(
        &self,
        new: NewRun,
        work: Work,
        options: SubmitOptions,
    ) -> Result<Submitted, RunError> {
        // A repeated idempotency key is answered even if the same request would be refused now.
        if let Some(earlier) =
            self.runs.find_submitted(&new.owner, options.idempotency.as_ref()).await?
        {
            return Ok(earlier);
        }
        self.check(&new, &work).await?;
        self.cycle.note_activity();
        self.runs.submit(new, work, options).await
    }

    /// Refuses work that no node could serve, or that names a tool, a path or a schema that cannot
    /// work.
    pub async fn check(&self, new: &NewRun, work: &Work) -> Result<(), RunError> {
        let priced = self.needs_price(new);
        match work {
            Work::Chat(turn) => {
                let route = Route { pool: PoolName::Main, node: turn.node.as_deref() };
                let tools = turn.tools.as_deref().unwrap_or_default();
                check_request_files(turn.files.as_ref())?;
                if !turn.prompt.is_plain {
                    Format::of(&turn.prompt.sampling).await?;
                }
                check_size(&turn.prompt)?;
                self.check_node_and_tools(&new.owner, route, tools, &turn.prompt, priced).await
            }
            Work::Swarm(job) | Work::Batch(Batch { job, .. }) => {
                self.check_job(&new.owner, job, priced).await
            }
            Work::Fit(fit) => {
                for node in &fit.nodes {
                    let job = Job { node: Some(node.node.clone()), ..fit.job.clone() };
                    self.check_job(&new.owner, &job, priced).await?;
                }
                Ok(())
            }
            Work::Goal(goal) | Work::Project(Advance { each: goal, .. }) => {
                let tools: Vec<_> = goal
                    .tools
                    .iter()
                    .flatten()
                    .filter(|tool| !is_goal_control(tool))
                    .cloned()
                    .collect();
                check_request_files(goal.files.as_ref())?;
                let bytes = goal.goals.iter().map(String::len).sum();
                check_copies("parallel", goal.parallel as usize, bytes, COPIES_BYTES)?;
                self.check_node_and_tools(
                    &new.owner,
                    workflow::route(goal),
                    &tools,
                    &Prompt::default(),
                    priced,
                )
                .await?;
                workflow::admit(goal, &self.services).await
            }
            _ => Ok(()),
        }
    }

    /// Lists the nodes with their models.
    pub async fn served_models(&self) -> Vec<ServedModel> {
        self.models.served().await
    }

    /// Gives a chat's swarm as many of the default tools as its workers can use.
    pub async fn add_default_tools(&self, new: &NewRun, job: &mut Job) {
        let priced = self.needs_price(new);
        for tools in swarm::default_tools(job, &self.services).await {
            if self
                .check_workers(&new.owner, job, job.node.as_deref(), &tools, priced)
                .await
                .is_ok()
            {
                job.tools = tools;
                return;
            }
        }
    }

    pub(super) fn needs_price(&self, new: &NewRun) -> bool {
        let settings = lock(&self.run_settings);
        new.budget.within(settings.budget).usd.is_some()
            || settings.keys.get(&new.owner.key).is_some_and(|limits| limits.on_money())
    }

    async fn check_job(&self, owner: &Owner, job: &Job, priced: bool) -> Result<(), RunError> {
        if let Some(check) = job.strategy.check() {
            swarm::validate_check(check)?;
        }
        check_request_files(job.files.as_ref())?;
        if let Some(format) = Format::of(&job.prompt.sampling).await? {
            format.check_fields(job.strategy.vote_on())?;
        }
        check_size(&job.prompt)?;
        check_copies(
            "agents",
            job.strategy.agents().len(),
            job.prompt.footprint(),
            MAX_TEAM_BYTES,
        )?;
        if let Some(plan) = job.strategy.cascade() {
            Box::pin(self.check_models(plan)).await?;
            for step in &plan.steps {
                self.check_workers(owner, job, Some(&step.node), &job.tools, priced).await?;
            }
            return Ok(());
        }
        // With a team, the job's own node only merges or judges.
        let tools = if job.is_team() { &[][..] } else { &job.tools };
        self.check_workers(owner, job, job.node.as_deref(), tools, priced).await?;
        for agent in job.strategy.agents() {
            let (node, tools) = job.node_and_tools_of(agent);
            self.check_workers(owner, job, node, tools, priced).await.map_err(|error| {
                RunError { message: format!("agent `{}`: {error}", agent.name), ..error }
                    .about("agents")
            })?;
        }
        Ok(())
    }

    /// A job's workers may be this process's, or any that are in its cluster.
    async fn check_workers(
        &self,
        owner: &Owner,
        job: &Job,
        node: Option<&str>,
        tools: &[String],
        priced: bool,
    ) -> Result<(), RunError> {
        let route = Route { pool: swarm::pool_for(job.strategy.check().is_some()), node };
        if self.cluster_server.is_some() {
            let (remote_workers, counts) =
                tokio::join!(self.workers.remote_workers(), self.workers.counts());
            let peers = remote_workers.iter().map(|peer| &peer.info);
            let requirements = Requirements::new(
                route,
                &job.prompt,
                tools,
                job.strategy.check().is_some(),
                priced,
            );
            match swarm::remote_refusal(peers.clone(), requirements) {
                Some(refusal) if counts.configured == 0 => return Err(refusal),
                // With no worker anywhere, the job waits for one.
                None if counts.configured == 0 || peers.count() > 0 => {
                    return self.services.tools().require_available_remotely(tools, owner).await;
                }
                _ => {}
            }
        }
        if let Some(check) = job.strategy.check() {
            swarm::admit_check(check, &self.services).await?;
        }
        self.check_node_and_tools(owner, route, tools, &job.prompt, priced).await.map_err(|error| {
            match self
                .cluster_server
                .as_ref()
                .and_then(|cluster_server| cluster_server.unavailable_reason())
            {
                Some(unavailable_reason) if error.code.is_node_unavailable() => RunError::new(
                    ErrorCode::NoNode,
                    format!("{error}. Remote workers cannot be asked: {unavailable_reason}"),
                ),
                _ => error,
            }
        })
    }

    async fn check_node_and_tools(
        &self,
        owner: &Owner,
        route: Route<'_>,
        tools: &[String],
        prompt: &Prompt,
        priced: bool,
    ) -> Result<(), RunError> {
        if priced {
            self.models.fetch_prices(route).await;
        }
        self.models.check(route, prompt, priced)?;
        if !tools.is_empty() && !self.models.limits(route).takes_tools {
            return Err(RunError::invalid(
                "tools",
                "the node cannot use tools: it is the built-in model, or has `tool_calls = \"off\"`",
            ));
        }
        self.services.tools().require_available(tools, Some(owner)).await
    }
}

fn check_size(prompt: &Prompt) -> Result<(), RunError> {
    let values = prompt.free_form_values();
    if values <= MAX_PASSED_ON_VALUES {
        return Ok(());
    }
    let message = format!(
        "`logit_bias`, `stop`, `tool_choice`, `response_format`, images and the extra fields of tool calls hold {values} JSON values together, and may hold {MAX_PASSED_ON_VALUES}"
    );
    Err(RunError::new(ErrorCode::InvalidRequest, message))
}

/// Refuses a task if the `copies` that the field `param` asks for would exceed `most` bytes
/// together.
fn check_copies(param: &str, copies: usize, bytes: usize, most: usize) -> Result<(), RunError> {
    if copies.saturating_mul(bytes) <= most {
        return Ok(());
    }
    let message = format!(
        "`{param}` asks for {copies} copies of a task of {bytes} bytes, and together they may have {most}; ask for fewer, or put the text in `files`"
    );
    Err(RunError::invalid(param, message))
}
