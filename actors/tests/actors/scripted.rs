//! A runtime whose one model is a function from the number of a call to its reply.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use ghostswarm_actors::{
    llm::{NodeSettings, PoolName},
    ports::{ChatModel, Ending, ModelError, Piece, Pieces, Profile},
    protocol::{Budget, Delta, Message, Owner, Prompt, Role, Tokens},
    run::{Holders, NewRun, RunSettings},
    runtime::{Runtime, Settings},
    store::Store,
};
use tempfile::TempDir;

struct Scripted {
    script: fn(usize) -> &'static str,
    calls: AtomicUsize,
}

impl ChatModel for Scripted {
    fn profile(&self) -> LocalBoxFuture<'_, Result<Profile, ModelError>> {
        async { Ok(Profile::default()) }.boxed_local()
    }

    fn call<'a>(
        &'a self,
        _: &'a Prompt,
        _: Tokens,
    ) -> LocalBoxFuture<'a, Result<Pieces<'a>, ModelError>> {
        let text = (self.script)(self.calls.fetch_add(1, Ordering::SeqCst));
        let pieces = [Piece::Delta(Delta::Text(text.into())), Piece::End(Ending::default())];
        async { Ok(stream::iter(pieces.map(Ok)).boxed_local()) }.boxed_local()
    }
}

pub async fn runtime(workers: usize, script: fn(usize) -> &'static str) -> (Runtime, TempDir) {
    let folder = TempDir::new().unwrap();
    let node = NodeSettings {
        name: "scripted".into(),
        pool: PoolName::Main,
        max_concurrent: Some(1),
        context_tokens: None,
        max_output_tokens: 100,
        price: None,
        model: Arc::new(Scripted { script, calls: AtomicUsize::new(0) }),
    };
    let runs = RunSettings { max_runs: 10, budget: Budget::default(), keys: Default::default() };
    let store = Store::open(&folder.path().join("db")).unwrap();
    (
        Runtime::start(store, Settings { runs, nodes: vec![node], workers }, Holders::default(), 2)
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
