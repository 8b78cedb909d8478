//! Tests of engines, containers and images that appear and disappear.

use std::{
    net::{TcpListener, TcpStream},
    path::Path,
    process::Stdio,
};

use ghostswarm_runs::sandbox::{SandboxState, remove_leftovers};
use tokio::{
    io::copy_bidirectional,
    net::{UnixListener, UnixStream},
    task::{JoinHandle, JoinSet},
};

use super::*;

/// Passes a socket through to the engine's. Aborting it cuts every connection.
fn proxy(socket: &Path, engine: String) -> JoinHandle<()> {
    drop(std::fs::remove_file(socket));
    let listener = UnixListener::bind(socket).unwrap();
    actix::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = UnixStream::connect(&engine).await.unwrap();
            connections.spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    })
}

#[actix::test]
async fn an_engine_that_comes_late_goes_away_and_returns_is_found_each_time() {
    if !has_engine().await {
        return;
    }
    let Some(engine) =
        Docker::new(None).address().unwrap().strip_prefix("unix://").map(String::from)
    else {
        return skip("the engine is not on a Unix socket");
    };
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("docker.sock");
    let fixture = Fixture::at(Some(format!("unix://{}", socket.display())), settings());
    fixture.sandbox.until_started().await;
    assert!(fixture.sandbox.unavailable().unwrap().contains("Start Docker"));

    let first = proxy(&socket, engine.clone());
    fixture.until("the engine was found", |status| status.state == SandboxState::Ready).await;
    fixture.bash("echo kept > file").await;
    let old = fixture.containers().await.remove(0);
    first.abort();
    fixture.until("the engine was missed", |status| status.state == SandboxState::Down).await;
    let refused = fixture.execute_as("ann", Language::Bash, "true").await;
    assert!(matches!(refused, Err(SandboxError::Unavailable(_))));
    // To the container, this is the same as a server that was killed.
    let stopped = async || docker(&["inspect", "-f", "{{.State.Running}}", &old]) == "false";
    eventually("the container stopped by itself", stopped).await;

    let _second = proxy(&socket, engine);
    fixture.until("the engine was found again", |status| status.state == SandboxState::Ready).await;
    assert_eq!(fixture.bash("cat file").await.output, "kept\n");
    assert!(!fixture.containers().await.contains(&old));
}

#[actix::test]
async fn a_killed_warm_container_fails_no_call_and_a_shutdown_leaves_none() {
    let Some(fixture) = Fixture::new(SandboxSettings { warm: 1, ..settings() }).await else {
        return;
    };
    fixture.until("a container was warm", |status| status.warm == 1).await;
    docker(&["kill", &fixture.containers().await[0]]);
    assert_eq!(fixture.bash("echo fine").await.output, "fine\n");
    fixture.sandbox.shut_down().await;
    assert!(fixture.containers().await.is_empty());
}

#[actix::test]
async fn leftovers_are_removed_by_their_own_instance_only() {
    let Some(ours) = Fixture::new(settings()).await else { return };
    let theirs = Fixture::at(None, settings());
    for fixture in [&ours, &theirs] {
        fixture.sandbox.until_started().await;
        let label = format!("{INSTANCE_LABEL}={}", fixture.instance);
        docker(&["run", "--detach", "--network=none", "--label", &label, IMAGE, "sleep", "60"]);
    }
    let engine = Arc::new(Docker::new(None));
    Sandbox::start(engine.clone(), ours.instance.clone(), settings()).until_started().await;
    assert_eq!((ours.containers().await.len(), theirs.containers().await.len()), (0, 1));
    remove_leftovers(&*engine, &theirs.instance).await.unwrap();
    assert!(theirs.containers().await.is_empty());
}

#[actix::test]
async fn a_missing_image_is_pulled_and_one_without_python_is_explained() {
    if !has_engine().await {
        return;
    }
    let folder = TempDir::new().unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (config, storage) = (folder.path().join("registry.yml"), folder.path().display());
    let text = format!(
        "version: 0.1\nhttp: {{addr: '{address}'}}\nstorage: {{filesystem: {{rootdirectory: {storage}}}}}"
    );
    std::fs::write(&config, text).unwrap();
    let mut registry = tokio::process::Command::new("docker-registry");
    registry.arg("serve").arg(config).stdout(Stdio::null()).stderr(Stdio::null());
    let Ok(_registry) = registry.kill_on_drop(true).spawn() else {
        return skip("there is no docker-registry; install Debian's package of that name");
    };
    eventually("the registry listened", async || TcpStream::connect(address).is_ok()).await;

    let image = format!("{address}/noise");
    let fixture =
        Fixture::at(None, SandboxSettings { image: image.clone(), warm: 1, ..settings() });
    let says =
        |text| move |status: SandboxStatus| status.reason.is_some_and(|it| it.contains(text));
    fixture.until("the pull failed", says("cannot be pulled")).await;
    fixture.sandbox.shut_down().await;

    let noise: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(2_000_000).collect();
    std::fs::write(folder.path().join("noise"), noise).unwrap();
    let mut tar = Command::new("tar");
    assert!(
        tar.current_dir(&folder).args(["cf", "layer.tar", "noise"]).status().unwrap().success()
    );
    docker(&["import", &format!("{storage}/layer.tar"), &image]);
    docker(&["push", &image]);
    docker(&["rmi", &image]);

    let (engine, seen) = (Docker::new(None), std::cell::Cell::new((0, 0)));
    engine.pull(&image, &|received, total| seen.set((received, total))).await.unwrap();
    docker(&["rmi", &image]);
    assert!(seen.get().0 >= 2_000_000 && seen.get().0 == seen.get().1, "{seen:?}");

    let fixture =
        Fixture::at(None, SandboxSettings { image: image.clone(), warm: 1, ..settings() });
    fixture.until("the pulled image failed to start", says("needs python3")).await;
    fixture.sandbox.shut_down().await;
    docker(&["rmi", &image]);
}
