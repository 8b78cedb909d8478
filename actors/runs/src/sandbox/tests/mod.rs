//! The pool, on a scripted engine and a paused clock, where a sleep only moves that clock.

mod engine;

use std::{cell::RefCell, collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::{join, join_all};
use ghostswarm_protocol::Owner;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use self::engine::Engine;
use super::*;

struct Story {
    engine: Engine,
    sandbox: Sandbox,
    workspaces: Workspaces,
    _home: TempDir,
}

fn limits(warm: usize, max_containers: usize) -> SandboxSettings {
    SandboxSettings { warm, max_containers, ..Default::default() }
}

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

impl Story {
    /// The pool does nothing before the first `await`, so a test can still set the scene.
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
        self.engine.world().containers.keys().cloned().collect()
    }

    fn reason(&self) -> String {
        self.sandbox.unavailable().unwrap_or_default()
    }
}

#[actix::test]
async fn a_container_is_reused_by_its_workspace_and_serves_no_other() {
    let story = Story::new(limits(1, 2));
    let first = story.container_of("ann").await;
    assert_eq!(story.container_of("ann").await, first);
    let worker = story.workspaces.of_run(&Owner::new("key", Some("ann")), &"run.w1".into());
    let mut seen = HashSet::from([first]);
    assert!(seen.insert(story.run(&worker, "0").await.unwrap().output));
    for user in ["bob", "cat", "ann"] {
        assert!(seen.insert(story.container_of(user).await));
    }
    assert_eq!(story.engine.world().most_at_once, 2);
}

#[actix::test]
async fn past_the_limit_owners_take_turns() {
    let (story, order) = (Story::new(limits(0, 1)), RefCell::new(Vec::new()));
    join_all(["ann", "ann", "ann", "ann", "ann", "bob"].map(async |user| {
        story.run(&story.of(user), "5").await.unwrap();
        order.borrow_mut().push(user);
    }))
    .await;
    assert_eq!(*order.borrow(), ["ann", "ann", "bob", "ann", "ann", "ann"]);
    assert_eq!(story.engine.world().most_at_once, 1);
}

#[actix::test]
async fn a_call_waits_only_so_long_and_runs_only_so_long() {
    let story =
        Story::new(SandboxSettings { queue_timeout: Duration::from_secs(10), ..limits(0, 1) });
    let (ann, bob) = (story.of("ann"), story.of("bob"));
    let timeout = Some(Duration::MAX);
    let greedy = Execution { language: Language::Bash, code: "50".into(), timeout };
    let (first, second) = join(story.sandbox.execute(&ann, greedy), story.run(&bob, "0")).await;
    assert!(first.is_ok() && matches!(second, Err(SandboxError::Busy)));
    assert_eq!(story.engine.world().orders[1]["seconds"], 60.0);
}

#[actix::test]
async fn only_files_that_changed_are_sent_again() {
    let story = Story::new(limits(1, 2));
    let ann = story.of("ann");
    for path in ["same", "edited", "dir/deleted"] {
        ann.write(path, b"old".into()).await.unwrap();
    }
    story.container_of("ann").await;
    ann.write("edited", b"new".into()).await.unwrap();
    ann.delete("dir/deleted").await.unwrap();
    story.engine.world().orders.clear();
    story.container_of("ann").await;
    let orders = &story.engine.world().orders;
    let sent: Vec<_> = orders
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
    let story = Story::new(limits(2, 8));
    let (used, dismissed) = (story.container_of("ann").await, story.container_of("bob").await);
    story.sandbox.dismiss(&story.of("bob"));
    pass(299).await;
    assert!(story.containers().contains(&used) && !story.containers().contains(&dismissed));
    pass(2).await;
    let (status, requests) = (story.sandbox.status().await, story.engine.world().requests);
    assert_eq!((status.containers, status.warm), (2, 2));
    pass(86_400).await;
    assert_eq!(story.engine.world().requests, requests);
}

#[actix::test]
async fn a_dead_container_is_replaced_but_code_is_never_run_twice() {
    let story = Story::new(limits(2, 4));
    story.engine.world().doomed = 2;
    story.container_of("ann").await;
    assert!(matches!(story.run(&story.of("ann"), "die").await, Err(SandboxError::Lost)));
    assert_eq!(story.engine.world().orders.iter().filter(|it| it["order"] == "run").count(), 2);
}

#[actix::test]
async fn a_runner_that_hangs_lies_or_is_starved_costs_its_container() {
    let story = Story::new(limits(0, 4));
    let ann = story.of("ann");
    assert!(story.run(&ann, "hang").await.unwrap().timed_out);
    assert!(matches!(story.run(&ann, "lie").await, Err(SandboxError::Lost)));
    story.engine.world().out_of_memory = true;
    assert!(story.run(&ann, "die").await.unwrap().out_of_memory);
    assert!(timeout(Duration::from_secs(5), story.run(&ann, "50")).await.is_err());
    pass(1).await;
    assert!(story.containers().is_empty());
}

#[actix::test]
async fn a_start_removes_its_own_leftovers_only_and_a_shutdown_all_that_it_made() {
    let story = Story::new(limits(2, 4));
    for instance in ["ours", "theirs"] {
        let container = (instance.into(), actix::spawn(async {}));
        story.engine.world().containers.insert(instance.into(), container);
    }
    let shutting_down = async {
        pass(5).await;
        story.container_of("bob").await;
        story.sandbox.shut_down().await;
        assert_eq!(story.containers(), ["theirs"]);
    };
    assert!(join(story.run(&story.of("ann"), "50"), shutting_down).await.0.is_err());
    assert!(matches!(story.run(&story.of("ann"), "0").await, Err(SandboxError::Unavailable(_))));
}

#[actix::test]
async fn an_engine_that_goes_away_is_missed_and_found_again() {
    let story = Story::new(limits(1, 4));
    let old = story.container_of("ann").await;
    story.engine.go_away();
    pass(600).await;
    assert_eq!(story.reason(), "no engine");
    assert!(matches!(story.run(&story.of("ann"), "0").await, Err(SandboxError::Unavailable(_))));
    story.engine.world().away = false;
    pass(6).await;
    story.container_of("ann").await;
    assert!(!story.containers().contains(&old));
}

#[actix::test]
async fn a_missing_image_is_pulled_with_progress_and_a_failed_pull_is_tried_again() {
    let story = Story::new(limits(1, 4));
    story.engine.world().lacks_image = true;
    story.engine.world().refuses_pulls = true;
    story.sandbox.settled().await;
    assert_eq!(story.sandbox.status().await.state, SandboxState::Pulling);
    assert!(story.reason().contains("12 of 40 MB"), "{}", story.reason());
    pass(35).await;
    assert!(story.reason().contains("access denied"), "{}", story.reason());
    story.engine.world().refuses_pulls = false;
    pass(60).await;
    story.container_of("ann").await;
}

#[actix::test]
async fn containers_that_never_start_make_the_sandbox_unavailable_until_one_does() {
    let story = Story::new(limits(0, 4));
    story.engine.world().refuses_starts = true;
    assert!(matches!(story.run(&story.of("ann"), "0").await, Err(SandboxError::Unavailable(_))));
    for _ in 0..600 {
        assert!(story.reason().contains("do not start"));
        pass(1).await;
    }
    assert!(story.engine.world().requests < 150);
    story.engine.world().refuses_starts = false;
    pass(61).await;
    story.container_of("ann").await;
}

#[actix::test]
async fn new_settings_switch_it_on_replace_its_containers_and_switch_it_off() {
    let off = SandboxSettings { enabled: false, ..limits(1, 4) };
    let story = Story::new(off.clone());
    story.sandbox.settled().await;
    assert!(story.reason().contains("sandbox.enabled") && story.engine.world().requests == 0);
    story.sandbox.configure(limits(1, 4));
    let old = story.container_of("ann").await;
    story.sandbox.configure(SandboxSettings { network: true, ..limits(1, 4) });
    assert_ne!(story.container_of("ann").await, old);
    story.sandbox.configure(off);
    pass(1).await;
    assert!(story.containers().is_empty());
}
