//! A runtime whose one model is a function from the number of a call to its reply.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use ghostswarm_agents::{
    circadian::{CircadianSettings, Clock},
    runtime::{Runtime, Settings, Setup},
    tools::ToolSettings,
};
use ghostswarm_protocol::{
    Budget, Delta, Message, Owner, Prompt, Role, Tokens,
    ports::{
        ChatModel, CommandFiles, ContainerEngine, ContainerSpec, DocumentReader, DocumentText,
        EngineReply, FileText, InputFile, ModelError, ModelInfo, Page, PageReader, Pipes,
        ReplyChunk, ReplyEnd, ReplyStream, TokenCounts, Unreadable, WebError, WebhookError,
        WebhookRequest, WebhookSender,
    },
};
use ghostswarm_runs::{
    llm::{NodeSettings, PoolName, ToolCalls},
    run::{NewRun, Processes, RunSettings},
    sandbox::SandboxSettings,
};
use ghostswarm_store::Store;
use tempfile::TempDir;

struct Scripted {
    script: fn(usize) -> &'static str,
    calls: AtomicUsize,
}

impl ChatModel for Scripted {
    fn model_info(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        async { Ok(ModelInfo::default()) }.boxed_local()
    }

    fn call<'a>(
        &'a self,
        prompt: &'a Prompt,
        _: Tokens,
    ) -> LocalBoxFuture<'a, Result<ReplyStream<'a>, ModelError>> {
        let text = (self.script)(self.calls.fetch_add(1, Ordering::SeqCst));
        let tokens = |text: &str| text.len() as Tokens / 4;
        let read = prompt.messages.iter().map(|message| tokens(&message.content.text())).sum();
        let usage =
            Some(TokenCounts { prompt: read, completion: tokens(text), ..TokenCounts::default() });
        let pieces = [
            ReplyChunk::Delta(Delta::Text(text.into())),
            ReplyChunk::End(ReplyEnd { usage, ..ReplyEnd::default() }),
        ];
        async { Ok(stream::iter(pieces.map(Ok)).boxed_local()) }.boxed_local()
    }
}

/// Stands in for every adapter that these tests must not use, and panics if one does.
struct UnusedAdapter;

impl ContainerEngine for UnusedAdapter {
    fn has_image<'a>(&'a self, _: &'a str) -> EngineReply<'a, bool> {
        unreachable!()
    }
    fn pull<'a>(&'a self, _: &'a str, _: &'a dyn Fn(u64, u64)) -> EngineReply<'a, ()> {
        unreachable!()
    }

    fn build<'a>(&'a self, _: &'a str, _: &'a str, _: &'a dyn Fn(&str)) -> EngineReply<'a, ()> {
        unreachable!()
    }
    fn start<'a>(&'a self, _: &'a str, _: &'a ContainerSpec) -> EngineReply<'a, Pipes> {
        unreachable!()
    }
    fn ran_out_of_memory<'a>(&'a self, _: &'a str) -> EngineReply<'a, bool> {
        unreachable!()
    }
    fn remove<'a>(&'a self, _: &'a str) -> EngineReply<'a, ()> {
        unreachable!()
    }
    fn list<'a>(&'a self, _: &'a str) -> EngineReply<'a, Vec<String>> {
        unreachable!()
    }
}

impl DocumentReader for UnusedAdapter {
    fn passages(&self, _: InputFile) -> LocalBoxFuture<'_, Result<DocumentText, Unreadable>> {
        unreachable!()
    }

    fn text(&self, _: InputFile) -> LocalBoxFuture<'_, Result<FileText, Unreadable>> {
        unreachable!()
    }

    fn is_formatted(&self, _: &InputFile) -> bool {
        false
    }
}

impl CommandFiles for UnusedAdapter {
    fn erase_typed_lines(&self, _: &dyn Fn(&str) -> bool) -> std::io::Result<()> {
        unreachable!()
    }
}

impl WebhookSender for UnusedAdapter {
    fn send<'a>(&'a self, _: WebhookRequest<'a>) -> LocalBoxFuture<'a, Result<(), WebhookError>> {
        unreachable!()
    }
}

impl PageReader for UnusedAdapter {
    fn fetch<'a>(&'a self, _: &'a str) -> LocalBoxFuture<'a, Result<Page, WebError>> {
        unreachable!()
    }
}

pub async fn runtime(workers: usize, script: fn(usize) -> &'static str) -> (Runtime, TempDir) {
    runtime_on(Arc::new(chrono::Utc::now), CircadianSettings::default(), workers, script).await
}

pub async fn runtime_on(
    clock: Clock,
    circadian: CircadianSettings,
    workers: usize,
    script: fn(usize) -> &'static str,
) -> (Runtime, TempDir) {
    let folder = TempDir::new().unwrap();
    let node = NodeSettings {
        name: "scripted".into(),
        pool: PoolName::Main,
        max_concurrent: Some(1),
        context_tokens: None,
        max_output_tokens: Some(100),
        model_name: None,
        price: None,
        tool_calls: ToolCalls::Auto,
        media: Default::default(),
        model: Arc::new(Scripted { script, calls: AtomicUsize::new(0) }),
    };
    let runs = RunSettings { max_runs: 10, budget: Budget::default(), keys: Default::default() };
    let tools = ToolSettings {
        max_steps: 1,
        approve: Vec::new(),
        disabled: Vec::new(),
        search: None,
        pages: Arc::new(UnusedAdapter),
        servers: Vec::new(),
        agents: Vec::new(),
        keys_without_memory: Default::default(),
    };
    let sandbox = SandboxSettings { enabled: false, ..SandboxSettings::default() };
    let setup = Setup {
        store: Store::open(&folder.path().join("db")).unwrap(),
        processes: Processes::default(),
        cores: 2,
        workspaces: folder.path().join("workspaces"),
        engine: Arc::new(UnusedAdapter),
        documents: Arc::new(UnusedAdapter),
        command_files: Arc::new(UnusedAdapter),
        instance: "test".into(),
        cluster: None,
        clock,
    };
    (
        Runtime::start(
            setup,
            Settings {
                runs,
                nodes: vec![node],
                workers,
                sandbox,
                tools,
                memory: Default::default(),
                schedules: Default::default(),
                circadian,
                webhooks: Arc::new(UnusedAdapter),
            },
        )
        .await
        .unwrap(),
        folder,
    )
}

pub fn new_run() -> NewRun {
    NewRun { owner: Owner::new("key", None), budget: Budget::default(), title: None }
}

pub fn prompt() -> Prompt {
    Prompt::of(vec![Message::new(Role::User, "6 * 7?")])
}
