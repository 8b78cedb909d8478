//! The `Agent` actor. It owns one chat turn, or one direct call of a tool by a client, and stops
//! when that ends. If the actor dies, its run fails.

use actix::{Actor, Context, Handler};
use ghostswarm_protocol::{ChatTurn, DirectCall, Output, RunError};
use ghostswarm_runs::run::Run;

use super::{
    chat,
    start::{AlreadyStarted, RunSlot, Start},
};
use crate::{services::Services, tools};

pub(crate) struct Agent {
    services: Services,
    run: RunSlot,
}

impl Agent {
    pub fn new(services: Services) -> Self {
        Self { services, run: RunSlot::default() }
    }
}

impl Actor for Agent {
    type Context = Context<Self>;
}

impl Handler<Start<ChatTurn>> for Agent {
    type Result = Result<(), AlreadyStarted>;

    fn handle(&mut self, start: Start<ChatTurn>, ctx: &mut Context<Self>) -> Self::Result {
        let (Start { guard, work: turn }, services) = (start, self.services.clone());
        let work =
            async move { guard.drive(async |run| chat::answer(run, &services, turn).await).await };
        self.run.start(work, ctx)
    }
}

impl Handler<Start<DirectCall>> for Agent {
    type Result = Result<(), AlreadyStarted>;

    fn handle(&mut self, start: Start<DirectCall>, ctx: &mut Context<Self>) -> Self::Result {
        let (Start { guard, work: call }, services) = (start, self.services.clone());
        let work = async move {
            guard.drive(async |run| run.with_deadline(call_tool(run, call, &services)).await).await
        };
        self.run.start(work, ctx)
    }
}

/// A direct call needs no approval, because the caller is the person who would be asked.
async fn call_tool(
    run: &Run,
    DirectCall { tool, arguments }: DirectCall,
    services: &Services,
) -> Result<Output, RunError> {
    let tool = services
        .tools()
        .find_for(run.owner(), &tool)
        .await?
        .filter(|tool| !services.tools().is_disabled(&**tool))
        .ok_or_else(|| RunError::invalid("name", "the tool is gone"))?;
    let workspace = &services.workspaces.of_owner(run.owner());
    let context = tools::Context {
        run,
        path: "call",
        workspace,
        services,
        tools: &services.tools(),
        only: None,
        memory: true,
        node: None,
    };
    Ok(Output::Tool(services.tools().call(&*tool, &context, arguments).await))
}
