//! Starts an MCP server as a child process, and keeps the end of its standard error.

use std::{
    collections::{BTreeMap, VecDeque},
    env,
    ffi::OsString,
    io::ErrorKind,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use ghostswarm_protocol::lock;
use rmcp::transport::TokioChildProcess;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{ChildStderr, Command},
    task::JoinSet,
    time::timeout,
};

use super::{
    failure,
    settings::{MAX_MESSAGE_BYTES, McpSettings},
};

/// The variables that a program needs in order to run, first for Unix and then for Windows. None of
/// them is a secret.
const INHERITED: &str = "PATH HOME USER LOGNAME SHELL TERM LANG LC_ALL LC_CTYPE TZ TMPDIR \
    SSL_CERT_FILE SSL_CERT_DIR APPDATA LOCALAPPDATA COMSPEC HOMEDRIVE HOMEPATH PATHEXT \
    PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE";
const MAX_LINE_BYTES: u64 = 4096;
const KEPT_LINES: usize = 5;
/// How long to wait for the end of a child's standard error. A process that it started may hold the
/// pipe open.
const STDERR_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub fn inherited_variables() -> impl Iterator<Item = (&'static str, OsString)> {
    INHERITED.split(' ').filter_map(|name| Some((name, env::var_os(name)?)))
}

/// Starts the server. The child leads a process group, which rmcp ends as a whole, so that a server
/// behind a launcher such as `npx` ends too.
pub fn spawn(
    program: &str,
    args: &[String],
    variables: &BTreeMap<String, String>,
    stderr: &StderrTail,
) -> Result<TokioChildProcess, String> {
    let mut command = Command::new(program);
    // Set `kill_on_drop`, because rmcp kills from a task, which a runtime that is stopping would
    // never run.
    command.args(args).env_clear().envs(inherited_variables()).envs(variables).kill_on_drop(true);
    let builder = TokioChildProcess::builder(command).max_line_length(MAX_MESSAGE_BYTES);
    let (child, pipe) =
        builder.stderr(Stdio::piped()).spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => format!("`{program}` was not found; check `command` and PATH"),
            _ => format!("`{program}` cannot be run: {error}"),
        })?;
    if let Some(pipe) = pipe {
        lock(&stderr.readers).spawn(read(pipe, stderr.settings.clone(), stderr.tail.clone()));
    }
    Ok(child)
}

/// The last lines that the child wrote to standard error during one attempt to connect.
pub struct StderrTail {
    settings: McpSettings,
    tail: Arc<Mutex<VecDeque<String>>>,
    readers: Mutex<JoinSet<()>>,
}

impl StderrTail {
    pub fn new(settings: &McpSettings) -> Self {
        Self { settings: settings.clone(), tail: Arc::default(), readers: Mutex::default() }
    }

    /// Waits for the child's standard error to close, and appends its last lines to `why`.
    pub async fn append_to(self, why: String) -> String {
        let mut readers = std::mem::take(&mut *lock(&self.readers));
        let _ =
            timeout(STDERR_DRAIN_TIMEOUT, async { while readers.join_next().await.is_some() {} })
                .await;
        match lock(&self.tail).make_contiguous() {
            [] => why,
            lines => format!("{why}. It last wrote: {}", lines.join(" | ")),
        }
    }
}

async fn read(pipe: ChildStderr, settings: McpSettings, tail: Arc<Mutex<VecDeque<String>>>) {
    let (mut pipe, mut bytes) = (BufReader::new(pipe), Vec::new());
    while let Ok(1..) = (&mut pipe).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await {
        let line = failure::redacted(&String::from_utf8_lossy(&bytes), &settings.transport);
        bytes.clear();
        if !line.is_empty() {
            tracing::debug!(server = settings.name, "MCP server wrote: {line}");
            let mut tail = lock(&tail);
            if tail.len() == KEPT_LINES {
                tail.pop_front();
            }
            tail.push_back(line);
        }
    }
}
