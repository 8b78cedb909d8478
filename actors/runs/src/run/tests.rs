//! Tests of the `Runs` actor, through its handle and with a real store.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use ghostswarm_protocol::{Budget, DirectCall, ErrorCode, Kind, Owner, RunId, Work};
use ghostswarm_store::{Store, journal, start_over::StartOver};
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::*;

fn open_store() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store::open(&folder.path().join("db")).unwrap();
    (folder, store)
}

/// Starts the actor with a launcher that passes each run's guard to the test.
async fn start(starter: RunsStarter, policy_of: PolicyLookup) -> mpsc::UnboundedReceiver<RunGuard> {
    let (sender, launched) = mpsc::unbounded_channel();
    let launcher = Arc::new(move |guard, _| drop(sender.send(guard)));
    let settings = RunSettings { max_runs: 7, budget: Budget::default(), keys: Default::default() };
    starter.start(settings, Processes::default(), policy_of, launcher).await.unwrap();
    launched
}

fn new_run() -> NewRun {
    NewRun { owner: Owner::new("k", None), budget: Budget::default(), title: None }
}

#[actix::test]
async fn a_request_made_before_the_start_is_answered_after_the_unfinished_runs_have_resumed() {
    let (_folder, store) = open_store();
    let (first, starter) = Runs::new(store.clone());
    let _launched = start(starter, |_| RunPolicy::default()).await;
    let work = Work::Tool(DirectCall { tool: "t".into(), arguments: Default::default() });
    let submitted = first.submit(new_run(), work, SubmitOptions::default()).await.unwrap();
    first.shut_down(Duration::ZERO).await;

    let (second, starter) = Runs::new(store);
    let mut counts = pin!(second.counts());
    assert!(counts.as_mut().now_or_never().is_none());
    let mut launched = start(starter, |_| RunPolicy::default()).await;
    let counts = counts.await.unwrap();
    assert_eq!((counts.unfinished, counts.max), (1, 7));
    let resumed = launched.try_recv().unwrap();
    assert_eq!(resumed.run().id(), &submitted.id);
    assert!(resumed.run().is_resumed());
}

#[actix::test]
async fn a_request_fails_if_the_actor_can_no_longer_start() {
    let (_folder, store) = open_store();
    let (runs, starter) = Runs::new(store);
    drop(starter);
    assert!(runs.counts().await.is_err());
}

#[actix::test]
async fn the_policy_and_not_the_kind_decides_whether_a_run_can_halt() {
    let (_folder, store) = open_store();
    let (runs, starter) = Runs::new(store);
    let _launched = start(starter, |kind| match kind {
        Kind::Tool => RunPolicy { on_exhausted: OnExhausted::Halt, ..RunPolicy::default() },
        _ => RunPolicy::default(),
    })
    .await;
    for (kind, expected) in [(Kind::Tool, true), (Kind::Batch, false)] {
        let can_halt = runs.run_inline(new_run(), kind, async |run: &Run| Ok(run.can_halt())).await;
        assert_eq!(can_halt, Ok(expected));
    }
}

/// Leaves a run unfinished in the store, with a logic version that is not the current one.
async fn outdated_run(store: &Store) -> RunId {
    let (runs, starter) = Runs::new(store.clone());
    let _launched = start(starter, |_| RunPolicy::default()).await;
    let work = Work::Tool(DirectCall { tool: "t".into(), arguments: Default::default() });
    let id = runs.submit(new_run(), work, SubmitOptions::default()).await.unwrap().id;
    runs.shut_down(Duration::ZERO).await;
    let run = id.clone();
    let outdate = move |db: &ghostswarm_store::Tx| {
        StartOver::of(&mut journal::load(db, &run, true)?, 0, false).0.write(db)?;
        journal::record_step(db, &run, "old", Some("1"))?;
        journal::record_step(db, &run, "taint/self", Some("true"))
    };
    store.write(outdate).await.unwrap();
    id
}

#[actix::test]
async fn an_outdated_run_starts_again_with_its_taint_and_without_its_steps() {
    let (_folder, store) = open_store();
    let id = outdated_run(&store).await;
    let (_runs, starter) = Runs::new(store.clone());
    let mut launched = start(starter, |_| RunPolicy::default()).await;
    let guard = launched.recv().await.unwrap();
    assert!(guard.run().is_tainted() && !guard.run().has_reached("old"));

    let saved = store.write(move |db| journal::load(db, &id, true)).await.unwrap();
    let mut paths: Vec<_> = saved.steps.keys().map(String::as_str).collect();
    paths.sort_unstable();
    assert_eq!(paths, ["restart", "taint/self", "work"]);
    assert_eq!(saved.version, Kind::Tool.logic_version());
}

#[actix::test]
async fn an_outdated_run_fails_even_if_its_side_effect_has_finished() {
    let (_folder, store) = open_store();
    let id = outdated_run(&store).await;
    let run = id.clone();
    let act = move |db: &ghostswarm_store::Tx| {
        journal::record_intent(db, &run, "call")?;
        journal::record_step(db, &run, "call", Some("1"))
    };
    store.write(act).await.unwrap();
    let (runs, starter) = Runs::new(store.clone());
    let mut launched = start(starter, |_| RunPolicy::default()).await;
    assert_eq!(runs.counts().await.unwrap().unfinished, 0);
    assert!(launched.try_recv().is_err());
    let saved = store.write(move |db| journal::load(db, &id, true)).await.unwrap();
    assert_eq!(saved.run.error.unwrap().code, ErrorCode::CannotResume);
}
