//! Tests of the pool, with a scripted engine and a paused clock that `sleep` advances at once.

mod engine;

use std::{cell::RefCell, collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::{join, join_all};
use ghostswarm_protocol::Owner;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use self::engine::Engine;
use super::*;

struct Fixture {
    engine: Engine,
    sandbox: Sandbox,
    workspaces: Workspaces,
    _home: TempDir,
}

fn limits(warm: usize, max_containers: usize) -> SandboxSettings {
    SandboxSettings { warm, max_containers, ..Default::default() }
}

async fn advance(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

impl Fixture {
    /// The pool does nothing before the first `await`, so a test can still set up the engine.
    fn new(settings: SandboxSettings) -> Self {
        tokio::time::pause();
        let (engine, home) = (Engine::default(), TempDir::new().unwrap());
        let sandbox = Sandbox::start(Arc::new(engine.clone()), "ours".into(), settings);
        Self { engine, sandbox, workspaces: Workspaces::new(home.path().into(), 100), _home: home }
    }

    fn of(&self, user: &str) -> Workspace {
        self.workspaces.of_owner(&Owner::new("key", Some(user)))
    }

    async fn run(&self, workspace: &Workspace, code: &str) -> Result<Executed, SandboxError> {
        let execution = Execution { language: Language::Bash, code: code.into(), timeout: None };
        self.sandbox.execute(workspace, execution).await
    }

    async fn container_of(&self, user: &str) -> String {
        self.run(&self.of(user), "0").await.unwrap().output
    }

    fn containers(&self) -> Vec<String> {
        self.engine.engine_state().containers.keys().cloned().collect()
    }

    fn reason(&self) -> String {
        self.sandbox.unavailable().unwrap_or_default()
    }
}

#[actix::test]
async fn a_container_is_reused_by_its_workspace_and_serves_no_other() {
    let fixture = Fixture::new(limits(1, 2));
    let first = fixture.container_of("ann").await;
    assert_eq!(fixture.container_of("ann").await, first);
    let worker = fixture.workspaces.of_run(&Owner::new("key", Some("ann")), &"run.w1".into());
    let mut seen = HashSet::from([first]);
    assert!(seen.insert(fixture.run(&worker, "0").await.unwrap().output));
    for user in ["bob", "cat", "ann"] {
        assert!(seen.insert(fixture.container_of(user).await));
    }
    assert_eq!(fixture.engine.engine_state().max_at_once, 2);
}

#[actix::test]
async fn past_the_limit_owners_take_turns() {
    let (fixture, order) = (Fixture::new(limits(0, 1)), RefCell::new(Vec::new()));
    join_all(["ann", "ann", "ann", "ann", "ann", "bob"].map(async |user| {
        fixture.run(&fixture.of(user), "5").await.unwrap();
        order.borrow_mut().push(user);
    }))
    .await;
    assert_eq!(*order.borrow(), ["ann", "ann", "bob", "ann", "ann", "ann"]);
    assert_eq!(fixture.engine.engine_state().max_at_once, 1);
}

#[actix::test]
async fn a_call_waits_only_so_long_and_runs_only_so_long() {
    let fixture =
        Fixture::new(SandboxSettings { queue_timeout: Duration::from_secs(10), ..limits(0, 1) });
    let (ann, bob) = (fixture.of("ann"), fixture.of("bob"));
    let timeout = Some(Duration::MAX);
    let greedy = Execution { language: Language::Bash, code: "50".into(), timeout };
    let (first, second) = join(fixture.sandbox.execute(&ann, greedy), fixture.run(&bob, "0")).await;
    assert!(first.is_ok() && matches!(second, Err(SandboxError::Busy)));
    assert_eq!(fixture.engine.engine_state().received[1]["seconds"], 60.0);
}

#[actix::test]
async fn only_files_that_changed_are_sent_again() {
    let fixture = Fixture::new(limits(1, 2));
    let ann = fixture.of("ann");
    for path in ["same", "edited", "dir/deleted"] {
        ann.write(path, b"old".into()).await.unwrap();
    }
    fixture.container_of("ann").await;
    ann.write("edited", b"new".into()).await.unwrap();
    ann.delete("dir/deleted").await.unwrap();
    fixture.engine.engine_state().received.clear();
    fixture.container_of("ann").await;
    let received = &fixture.engine.engine_state().received;
    let sent: Vec<_> = received
        .iter()
        .filter_map(|order| Some((order["order"].as_str()?, order["path"].as_str()?)))
        .collect();
    assert_eq!(
        sent,
        [("remove", "edited"), ("remove", "dir/deleted"), ("remove", "dir"), ("put", "edited")]
    );
}

#[actix::test]
async fn idle_containers_are_reaped_and_then_the_engine_is_left_alone() {
    let fixture = Fixture::new(limits(2, 8));
    let (used, dismissed) = (fixture.container_of("ann").await, fixture.container_of("bob").await);
    fixture.sandbox.release_containers(&fixture.of("bob"));
    advance(299).await;
    assert!(fixture.containers().contains(&used) && !fixture.containers().contains(&dismissed));
    advance(2).await;
    let (status, requests) =
        (fixture.sandbox.status().await, fixture.engine.engine_state().requests);
    assert_eq!((status.containers, status.warm), (2, 2));
    advance(86_400).await;
    assert_eq!(fixture.engine.engine_state().requests, requests);
}

#[actix::test]
async fn a_dead_container_is_replaced_but_code_is_never_run_twice() {
    let fixture = Fixture::new(limits(2, 4));
    fixture.engine.engine_state().failing = 2;
    fixture.container_of("ann").await;
    assert!(matches!(fixture.run(&fixture.of("ann"), "die").await, Err(SandboxError::Lost)));
    assert_eq!(
        fixture.engine.engine_state().received.iter().filter(|it| it["order"] == "run").count(),
        2
    );
}

#[actix::test]
async fn a_container_is_removed_if_its_runner_hangs_misreports_or_runs_out_of_memory() {
    let fixture = Fixture::new(limits(0, 4));
    let ann = fixture.of("ann");
    assert!(fixture.run(&ann, "hang").await.unwrap().timed_out);
    assert!(matches!(fixture.run(&ann, "lie").await, Err(SandboxError::Lost)));
    fixture.engine.engine_state().out_of_memory = true;
    assert!(fixture.run(&ann, "die").await.unwrap().out_of_memory);
    assert!(timeout(Duration::from_secs(5), fixture.run(&ann, "50")).await.is_err());
    advance(1).await;
    assert!(fixture.containers().is_empty());
}

#[actix::test]
async fn a_start_removes_its_own_leftovers_only_and_a_shutdown_all_that_it_made() {
    let fixture = Fixture::new(limits(2, 4));
    for instance in ["ours", "theirs"] {
        let container = (instance.into(), actix::spawn(async {}));
        fixture.engine.engine_state().containers.insert(instance.into(), container);
    }
    let shutting_down = async {
        advance(5).await;
        fixture.container_of("bob").await;
        fixture.sandbox.shut_down().await;
        assert_eq!(fixture.containers(), ["theirs"]);
    };
    assert!(join(fixture.run(&fixture.of("ann"), "50"), shutting_down).await.0.is_err());
    assert!(matches!(
        fixture.run(&fixture.of("ann"), "0").await,
        Err(SandboxError::Unavailable(_))
    ));
}

#[actix::test]
async fn the_pool_notices_a_lost_engine_and_reconnects() {
    let fixture = Fixture::new(limits(1, 4));
    let old = fixture.container_of("ann").await;
    fixture.engine.disconnect();
    advance(600).await;
    assert_eq!(fixture.reason(), "no engine");
    assert!(matches!(
        fixture.run(&fixture.of("ann"), "0").await,
        Err(SandboxError::Unavailable(_))
    ));
    fixture.engine.engine_state().unreachable = false;
    advance(6).await;
    fixture.container_of("ann").await;
    assert!(!fixture.containers().contains(&old));
}

#[actix::test]
async fn a_missing_image_is_pulled_with_progress_and_a_failed_pull_is_tried_again() {
    let fixture = Fixture::new(limits(1, 4));
    fixture.engine.engine_state().lacks_image = true;
    fixture.engine.engine_state().refuses_pulls = true;
    fixture.sandbox.until_started().await;
    let status = fixture.sandbox.status().await;
    assert_eq!(status.state, SandboxState::Pulling);
    assert!(status.reason.unwrap().contains("12 of 40 MB"));
    advance(35).await;
    assert!(fixture.reason().contains("access denied"), "{}", fixture.reason());
    fixture.engine.engine_state().refuses_pulls = false;
    advance(60).await;
    fixture.container_of("ann").await;
}

/// Runs a call while the default image is being built, and returns the status after it.
async fn status_after_a_build(refuses_builds: bool) -> super::SandboxStatus {
    let fixture = Fixture::new(limits(0, 4));
    fixture.engine.engine_state().lacks_default_image = true;
    fixture.engine.engine_state().refuses_builds = refuses_builds;
    advance(1).await;
    assert!(fixture.sandbox.status().await.reason.unwrap().contains("Collecting pandas"));
    assert_eq!(fixture.sandbox.unavailable(), None);
    fixture.container_of("ann").await;
    fixture.sandbox.status().await
}

#[actix::test]
async fn a_call_waits_for_the_default_image_to_be_built() {
    let status = status_after_a_build(false).await;
    assert_eq!((&*status.image, status.warning), (super::DEFAULT_IMAGE, None));
}

#[actix::test]
async fn code_runs_in_the_base_image_if_the_build_fails() {
    let status = status_after_a_build(true).await;
    assert!(super::image::DOCKERFILE.contains(&format!("BASE={}", status.image)));
    assert!(status.warning.unwrap().contains("no route to PyPI"));
}

#[actix::test]
async fn containers_that_never_start_make_the_sandbox_unavailable_until_one_does() {
    let fixture = Fixture::new(limits(0, 4));
    fixture.engine.engine_state().refuses_starts = true;
    assert!(matches!(
        fixture.run(&fixture.of("ann"), "0").await,
        Err(SandboxError::Unavailable(_))
    ));
    for _ in 0..600 {
        assert!(fixture.reason().contains("do not start"));
        advance(1).await;
    }
    assert!(fixture.engine.engine_state().requests < 150);
    fixture.engine.engine_state().refuses_starts = false;
    advance(61).await;
    fixture.container_of("ann").await;
}

#[actix::test]
async fn new_settings_switch_it_on_replace_its_containers_and_switch_it_off() {
    let off = SandboxSettings { enabled: false, ..limits(1, 4) };
    let fixture = Fixture::new(off.clone());
    fixture.sandbox.until_started().await;
    assert!(
        fixture.reason().contains("sandbox.enabled") && fixture.engine.engine_state().requests == 0
    );
    fixture.sandbox.configure(limits(1, 4));
    let old = fixture.container_of("ann").await;
    fixture.sandbox.configure(SandboxSettings { network: true, ..limits(1, 4) });
    assert_ne!(fixture.container_of("ann").await, old);
    fixture.sandbox.configure(off);
    advance(1).await;
    assert!(fixture.containers().is_empty());
}
