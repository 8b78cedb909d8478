//! Tests of the client against `tests/python/mcp_server.py`, which is made with the official
//! package.

use std::{
    env,
    io::{Write, stderr},
    net::TcpListener,
    os::fd::OwnedFd,
    process::Stdio,
    time::Duration,
};

use ghostswarm_net::Secret;
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    join,
    process::{Child, Command},
    select,
};

use super::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/python/mcp_server.py");
const KEY: &str = "the-right-key";
/// Only a failing test waits this long.
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

fn python() -> Option<String> {
    const WHY: &str = "GHOST_TEST_PYTHON does not name a Python with the `mcp` package";
    let python = env::var("GHOST_TEST_PYTHON").ok().filter(|python| !python.is_empty());
    if python.is_none() {
        assert!(env::var_os("CI").is_none(), "{WHY}");
        // Unlike `eprintln!`, this is shown for a test that passes.
        let _ = writeln!(stderr(), "skipped {}: {WHY}", std::thread::current().name()?);
    }
    python
}

fn stdio(command: &str, args: &[&str]) -> McpSettings {
    let transport = Transport::Stdio {
        command: command.into(),
        args: args.iter().map(ToString::to_string).collect(),
        env: [("DB_PASSWORD".into(), "open-sesame".into())].into(),
    };
    McpSettings { name: "test".into(), transport, timeout: TEST_TIMEOUT }
}

async fn until_started(settings: McpSettings) -> Arc<McpServer> {
    let server = McpServer::start(settings);
    server.until_started().await;
    server
}

async fn child_server(flags: &[&str]) -> Option<Arc<McpServer>> {
    let server = until_started(stdio(&python()?, &[&[SCRIPT], flags].concat())).await;
    assert_eq!(server.listing().down, None);
    Some(server)
}

/// The test keeps the socket, so the port stays its own while the server is dead.
struct HttpServer {
    python: String,
    socket: TcpListener,
}

impl HttpServer {
    fn new() -> Option<Self> {
        Some(Self { python: python()?, socket: TcpListener::bind("127.0.0.1:0").unwrap() })
    }

    fn run(&self, flags: &[&str]) -> Child {
        let mut command = Command::new(&self.python);
        command.args([SCRIPT, "--socket", "--extras", "--key", KEY]).args(flags);
        let socket = OwnedFd::from(self.socket.try_clone().unwrap());
        command.stdin(socket).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap()
    }

    async fn client(&self, path: &str, key: &str) -> Arc<McpServer> {
        self.client_with(path, key, json!({})).await
    }

    async fn client_with(&self, path: &str, key: &str, headers: Value) -> Arc<McpServer> {
        let headers = serde_json::from_value(headers).unwrap();
        let url = format!("http://{}{path}", self.socket.local_addr().unwrap()).parse().unwrap();
        let transport = Transport::Http { url, key: Secret::new(key).ok(), headers };
        until_started(McpSettings { name: "test".into(), transport, timeout: TEST_TIMEOUT }).await
    }
}

async fn call(server: &McpServer, tool: &str, arguments: Value) -> Result<String, String> {
    server.call(tool, serde_json::from_value(arguments).unwrap()).await
}

async fn assert_adds(server: &McpServer) {
    assert_eq!(call(server, "add", json!({"a": 2, "b": 3})).await.as_deref(), Ok("5"));
}

async fn until(server: &McpServer, ready: impl Fn(&Listing) -> bool) {
    timeout(TEST_TIMEOUT, server.until(|state| ready(&state.listing))).await.unwrap();
}

async fn assert_finds_a_new_tool(server: &McpServer) {
    call(server, "grow", json!({})).await.unwrap();
    // The time limit is shorter than the interval of the periodic check, so only a notification can
    // pass.
    let found = until(server, |listing| listing.tools.iter().any(|tool| tool.name == "sum"));
    timeout(Duration::from_secs(20), found).await.unwrap();
}

async fn assert_cancels_on_drop(server: &McpServer) {
    select! {
        answer = call(server, "slow", json!({"seconds": 600})) => panic!("{answer:?}"),
        started = call(server, "until", json!({"event": "started"})) => started.unwrap(),
    };
    call(server, "until", json!({"event": "cancelled"})).await.unwrap();
}

async fn is_running(pid: &str) -> bool {
    let mut probe = Command::new("sh");
    probe.args(["-c", "kill -0 $0", pid]).output().await.unwrap().status.success()
}

#[actix::test]
async fn a_servers_tools_are_listed_and_called_from_another_thread() {
    let Some(server) = child_server(&[]).await else { return };
    let tools = server.listing().tools;
    let listed: Vec<_> = tools.iter().map(|tool| (tool.name.as_str(), tool.read_only)).collect();
    let others = ["die", "env", "fail", "slow"].map(|name| (name, false));
    assert_eq!(listed, [&[("add", true)], &others[..]].concat());
    assert_eq!(tools[0].description, "Add two numbers.");
    assert_eq!(tools[0].parameters["required"], json!(["a", "b"]));

    assert!(call(&server, "fail", json!({})).await.unwrap_err().contains("always fails"));
    assert!(call(&server, "missing", json!({})).await.unwrap_err().contains("missing"));
    let elsewhere = move || actix::System::new().block_on(assert_adds(&server));
    tokio::task::spawn_blocking(elsewhere).await.unwrap();
}

#[actix::test]
async fn a_child_gets_its_own_variables_and_few_of_ours() {
    let Some(server) = child_server(&[]).await else { return };
    let variable = async |name| call(&server, "env", json!({"name": name})).await.unwrap();
    assert_eq!(variable("DB_PASSWORD").await, "open-sesame");
    assert_eq!(variable("PATH").await, env::var("PATH").unwrap());
    assert_eq!(variable("GHOST_TEST_PYTHON").await, "unset");
}

#[actix::test]
async fn every_page_of_tools_is_read_and_changes_are_followed() {
    for flags in [&["--extras"][..], &["--extras", "--stateless"]] {
        let Some(server) = child_server(flags).await else { return };
        assert_eq!(server.listing().tools.len(), 9);
        let chart = call(&server, "chart", json!({})).await.unwrap();
        assert_eq!(chart, "Sales\n[an image (image/png), not shown]");
        assert_finds_a_new_tool(&server).await;
        assert_cancels_on_drop(&server).await;
    }
}

#[actix::test]
async fn a_call_past_its_time_is_cancelled_and_the_server_kept() {
    let Some(python) = python() else { return };
    let timeout = Duration::from_secs(2);
    let server =
        until_started(McpSettings { timeout, ..stdio(&python, &[SCRIPT, "--extras"]) }).await;
    let error = call(&server, "slow", json!({"seconds": 600})).await.unwrap_err();
    assert!(error.contains("did not answer within 2s"), "{error}");
    call(&server, "until", json!({"event": "cancelled"})).await.unwrap();
}

#[actix::test]
async fn a_server_that_dies_fails_only_its_own_calls_and_comes_back() {
    let (Some(server), Some(other)) = join!(child_server(&["--extras"]), child_server(&[])) else {
        return;
    };
    let die = async {
        call(&server, "until", json!({"event": "started"})).await.unwrap();
        call(&server, "die", json!({})).await
    };
    let reason_reported = until(&server, |listing| {
        listing.down.as_deref().is_some_and(|why| why.contains("dying as asked"))
    });
    let calls = async {
        let (slow, died) = join!(call(&server, "slow", json!({"seconds": 600})), die);
        for error in [slow.unwrap_err(), died.unwrap_err()] {
            assert!(
                error.contains("its process ended") && error.contains("not repeated"),
                "{error}"
            );
        }
        // This call arrives during the restart.
        join!(assert_adds(&server), assert_adds(&other));
    };
    join!(calls, reason_reported);
    assert_eq!(server.listing().down, None);
}

#[actix::test]
async fn shutting_down_or_dropping_ends_the_process() {
    let Some(server) = child_server(&["--extras"]).await else { return };
    let pid = call(&server, "pid", json!({})).await.unwrap();
    assert!(is_running(&pid).await);
    server.shut_down().await;
    assert!(!is_running(&pid).await);
    assert!(call(&server, "pid", json!({})).await.unwrap_err().contains("shut down"));

    let server = child_server(&["--extras"]).await.unwrap();
    let pid = call(&server, "pid", json!({})).await.unwrap();
    let stopped = server.shared.stopped.clone();
    drop(server);
    stopped.cancelled().await;
    assert!(!is_running(&pid).await);
}

#[actix::test]
async fn a_server_stuck_behind_a_launcher_is_ended_with_it() {
    let Some(python) = python() else { return };
    // The stuck server holds a connection to the test for as long as it lives.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let stuck = format!("import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)");
    let server = McpServer::start(stdio("sh", &["-c", r#""$0" -c "$1"; true"#, &python, &stuck]));
    let (mut alive, _) = listener.accept().await.unwrap();
    server.shut_down().await;
    assert_eq!(timeout(TEST_TIMEOUT, alive.read(&mut [0])).await.unwrap().unwrap(), 0);
}

#[actix::test]
async fn a_banner_on_standard_output_does_no_harm() {
    let Some(python) = python() else { return };
    let launcher = r#"echo Starting; exec "$0" "$1""#;
    assert_adds(&McpServer::start(stdio("sh", &["-c", launcher, &python, SCRIPT]))).await;
}

#[actix::test]
async fn a_bad_command_is_explained_without_its_secrets() {
    let missing = until_started(stdio("no-such-mcp-server", &[])).await;
    let error = call(&missing, "add", json!({})).await.unwrap_err();
    assert!(error.contains("`no-such-mcp-server` was not found"), "{error}");

    let broken =
        until_started(stdio("sh", &["-c", "seq 99 >&2; echo wrong: $DB_PASSWORD >&2"])).await;
    let why = broken.listing().down.unwrap();
    assert_eq!(why, "its process ended. It last wrote: 96 | 97 | 98 | 99 | wrong: [hidden]");
}

#[actix::test]
async fn a_server_over_http_works_with_the_right_key_and_path() {
    for flags in [&[][..], &["--stateless"]] {
        let Some(http) = HttpServer::new() else { return };
        let _process = http.run(flags);
        let server = http.client("/mcp", KEY).await;
        assert_adds(&server).await;
        assert_cancels_on_drop(&server).await;
        assert_finds_a_new_tool(&server).await;
        for (path, key, cause) in [
            ("/mcp", "the-wrong-key", "it refused the key"),
            ("/mcp", "", "it needs a key"),
            ("/", KEY, "the path is often /mcp"),
        ] {
            let why = http.client(path, key).await.listing().down.unwrap();
            assert!(why.contains(cause) && !why.contains("-key"), "{why}");
        }
    }
}

#[actix::test]
async fn an_http_server_that_returns_is_found_again() {
    let Some(http) = HttpServer::new() else { return };
    let mut process = http.run(&[]);
    let server = http.client("/mcp", KEY).await;
    let error = call(&server, "die", json!({})).await.unwrap_err();
    assert!(error.contains("not repeated"), "{error}");
    process.wait().await.unwrap();

    // If the client sent `die` again, this new process would end too.
    let mut process = http.run(&[]);
    assert_adds(&server).await;

    // A restart between calls is not noticed by the caller at all.
    process.kill().await.unwrap();
    let _process = http.run(&[]);
    http.client("/mcp", KEY).await;
    assert_adds(&server).await;
}

#[actix::test]
async fn a_configured_header_reaches_an_http_server() {
    let Some(http) = HttpServer::new() else { return };
    let _running = http.run(&[]);
    let headers = json!({"Authorization": format!("Bearer {KEY}")});
    assert_adds(&*http.client_with("/mcp", "", headers).await).await;
}
