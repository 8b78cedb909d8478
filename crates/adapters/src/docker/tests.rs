//! The sandbox on a real engine, in the image that `scripts/sandbox-image` builds. All code here
//! ends by itself, in case the limit that should end it fails.

mod engine;
mod files;
mod limits;

use std::{
    io::Write,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use ghostswarm_protocol::{Owner, ports::ContainerEngine};
use ghostswarm_runs::sandbox::{
    Executed, Execution, Language, Sandbox, SandboxError, SandboxSettings, SandboxStatus,
    Workspace, Workspaces,
};
use tempfile::TempDir;

use super::{Docker, INSTANCE_LABEL};

const IMAGE: &str = "ghostswarm-test-sandbox:1";
const MB: u64 = 1 << 20;

struct Fixture {
    sandbox: Sandbox,
    workspaces: Workspaces,
    instance: String,
    _home: TempDir,
}

fn settings() -> SandboxSettings {
    SandboxSettings {
        image: IMAGE.into(),
        warm: 0,
        memory: 128 * MB,
        processes: 32,
        workspace_bytes: 8 * MB,
        ..Default::default()
    }
}

/// Prints why a test is skipped, bypassing the harness's capture. In CI a skip is a failure.
fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    let test = std::thread::current();
    let line = format!("skipped {}: {why}\n", test.name().unwrap_or_default());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

async fn has_engine() -> bool {
    match Docker::new(None).has_image(IMAGE).await {
        Ok(true) => return true,
        Ok(false) => skip("the test image is missing; run scripts/sandbox-image"),
        Err(error) => skip(&error.to_string()),
    }
    false
}

fn docker(arguments: &[&str]) -> String {
    let output = Command::new("docker").args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Polls until `holds` is true, because the engine does not announce these changes.
async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened that {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

impl Fixture {
    async fn new(settings: SandboxSettings) -> Option<Self> {
        has_engine().await.then(|| Self::at(None, settings))
    }

    fn at(host: Option<String>, settings: SandboxSettings) -> Self {
        let (home, instance) = (TempDir::new().unwrap(), format!("test-{}", fastrand::u64(..)));
        let workspaces = Workspaces::new(home.path().into(), settings.workspace_bytes);
        let sandbox = Sandbox::start(Arc::new(Docker::new(host)), instance.clone(), settings);
        Self { sandbox, workspaces, instance, _home: home }
    }

    fn of(&self, user: &str) -> Workspace {
        self.workspaces.of_owner(&Owner::new("key", Some(user)))
    }

    async fn execute_as(
        &self,
        user: &str,
        language: Language,
        code: &str,
    ) -> Result<Executed, SandboxError> {
        let execution = Execution { language, code: code.into(), timeout: None };
        self.sandbox.execute(&self.of(user), execution).await
    }

    async fn bash(&self, code: &str) -> Executed {
        self.execute_as("ann", Language::Bash, code).await.unwrap()
    }

    async fn python(&self, code: &str) -> Executed {
        self.execute_as("ann", Language::Python, code).await.unwrap()
    }

    async fn until(&self, what: &str, holds: impl Fn(SandboxStatus) -> bool) {
        eventually(what, async || holds(self.sandbox.status().await)).await;
    }

    async fn containers(&self) -> Vec<String> {
        Docker::new(None).list(&self.instance).await.unwrap()
    }
}

impl Drop for Fixture {
    /// Removes the containers with the `docker` command, because this also runs after a failed
    /// assertion and cannot await.
    fn drop(&mut self) {
        let label = format!("label={INSTANCE_LABEL}={}", self.instance);
        for id in docker(&["ps", "--all", "--quiet", "--filter", &label]).lines() {
            drop(Command::new("docker").args(["rm", "--force", id]).output());
        }
    }
}

#[actix::test]
async fn a_script_fails_with_its_traceback_is_fixed_and_leaves_its_file() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    let ann = fixture.of("ann");
    ann.write("sales.py", b"TOTAL = 42".into()).await.unwrap();
    let failed = fixture.python("import sales\nprint('é')\nprint(sales.TOTL)").await;
    assert_eq!(failed.exit_code, 1);
    assert!(failed.output.starts_with("é\nTraceback"), "{}", failed.output);
    assert!(failed.output.contains("print(sales.TOTL)"), "{}", failed.output);

    let fixed = fixture.python("import sales\nopen('out.txt', 'w').write(str(sales.TOTAL))").await;
    assert_eq!(fixed, Executed { changed: vec!["out.txt".into()], ..Default::default() });
    assert_eq!(ann.read("out.txt").await.unwrap(), b"42");
    let piped = fixture.bash("cat; seq 1000000 | head -1; exit 3").await;
    assert_eq!((piped.output.as_str(), piped.exit_code), ("1\n", 3));
}

#[actix::test]
async fn a_container_outlives_the_arbiter_of_the_call_that_used_it() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    let (sandbox, ann, arbiter) =
        (fixture.sandbox.clone(), fixture.of("ann"), actix::Arbiter::new());
    let (reply, first) = tokio::sync::oneshot::channel();
    let execution = Execution { language: Language::Bash, code: "uname -n".into(), timeout: None };
    arbiter.spawn_fn(move || {
        actix::spawn(async move { reply.send(sandbox.execute(&ann, execution).await) });
    });
    let first = first.await.unwrap().unwrap();
    arbiter.stop();
    arbiter.join().unwrap();
    assert_eq!(fixture.bash("uname -n").await, first);
}
