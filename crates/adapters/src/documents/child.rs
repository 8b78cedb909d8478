//! Parses a file in a short-lived copy of this program.
//!
//! A small PDF can inflate to gigabytes or draw itself without end, and HTML can take quadratic
//! time. A thread cannot be stopped, and its overflowing stack would end the server; a process can
//! be limited and killed. Its input is a line of JSON and then the file's bytes, and it answers with
//! a line of JSON.

use std::{
    env,
    io::{self, BufRead, Read, Write},
    path::PathBuf,
    process::{self, ExitCode, Stdio},
    thread,
    time::Duration,
};

use ghostswarm_protocol::{ports::InputFile, to_json};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::Semaphore,
    task::spawn_blocking,
    time::timeout,
};

use super::error::{MAX_TEXT_BYTES, ReadError};

pub struct Limits {
    permits: Semaphore,
    time: Duration,
    memory_bytes: usize,
}

pub static PAGE_LIMITS: Limits = Limits::new(4, Duration::from_secs(20));
/// The limits for a user's own files. These take longer, and have their own permits so that they
/// hold up no page fetch.
pub static DOCUMENT_LIMITS: Limits = Limits::new(2, Duration::from_secs(120));

impl Limits {
    const fn new(at_once: usize, time: Duration) -> Self {
        Self { permits: Semaphore::const_new(at_once), time, memory_bytes: 512 << 20 }
    }
}

/// Escaping for JSON at most doubles the text, and the rest is room for its places.
const MAX_OUTPUT_BYTES: usize = 4 * MAX_TEXT_BYTES;
const STACK_BYTES: usize = 16 << 20;
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// This variable makes a process a parser, and names its work.
const ROLE: &str = "GHOSTSWARM_PARSER";
/// The variables that the program may need in order to load. The child gets no others, and so no
/// key.
const INHERITED: [&str; 3] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "SYSTEMROOT"];

/// Has a child process do the work that it knows as `role`, once a permit is free. Dropping the
/// future kills the process.
pub async fn run<T: DeserializeOwned + Send + 'static>(
    limits: &Limits,
    role: &str,
    file: &InputFile,
) -> Result<T, ReadError> {
    let _permit = limits.permits.acquire().await;
    timeout(limits.time, spawn_and_wait(limits, role, file))
        .await
        .map_err(|_| ReadError::TooComplex)?
        .map_err(|error| ReadError::NoParser(error.to_string()))?
}

async fn spawn_and_wait<T: DeserializeOwned + Send + 'static>(
    limits: &Limits,
    role: &str,
    file: &InputFile,
) -> io::Result<Result<T, ReadError>> {
    let mut command = Command::new(this_program()?);
    // A test binary has no `main` of ours, so it is entered through a test.
    #[cfg(test)]
    command.args(["--exact", "tests::only_a_process_that_is_asked_parses", "--nocapture"]);
    let mut child = command
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))))
        .env(ROLE, role)
        // The PDF parser would otherwise start a thread for each core.
        .env("RAYON_NUM_THREADS", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    // A write error is ignored: if the child has died, its status says more than a broken pipe
    // does.
    let header = to_json(&(limits.time.as_secs() + 1, limits.memory_bytes, file)) + "\n";
    let _ = input.write_all(header.as_bytes()).await;
    let _ = input.write_all(&file.bytes).await;
    drop(input);
    let mut printed = Vec::new();
    if output.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut printed).await? == MAX_OUTPUT_BYTES {
        return Ok(Err(ReadError::TooMuchText));
    }
    let status = child.wait().await?;
    // Anything that a library printed comes before the answer.
    let answer = spawn_blocking(move || {
        serde_json::from_slice(printed.rsplit(|byte| *byte == b'\n').next().unwrap_or_default())
    });
    match (answer.await?, status.code()) {
        (Ok(answer), _) => Ok(answer),
        (_, Some(0..=255)) => Err(io::Error::other(format!("it gave no answer ({status})"))),
        // The child died of a signal, or of an exception on Windows, so it ran out of memory, stack
        // or processor time.
        _ => Ok(Err(ReadError::TooComplex)),
    }
}

fn this_program() -> io::Result<PathBuf> {
    // This path still leads to the running program after an upgrade has replaced its file.
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { Ok(running) } else { env::current_exe() }
}

/// If this process was started for `role`, answers with what `parse` makes of its input.
pub fn answer_if_asked<T: Serialize + Send + 'static>(
    role: &str,
    parse: fn(&InputFile) -> Result<T, ReadError>,
) -> Option<ExitCode> {
    env::var(ROLE).ok().filter(|asked| asked == role)?;
    Some(if answer(parse).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn answer<T: Serialize + Send + 'static>(
    parse: fn(&InputFile) -> Result<T, ReadError>,
) -> io::Result<()> {
    let (mut input, mut header) = (io::stdin().lock(), String::new());
    input.read_line(&mut header)?;
    let (seconds, memory_bytes, mut file): (u64, usize, InputFile) = serde_json::from_str(&header)?;
    set_system_limits(seconds, memory_bytes);
    thread::Builder::new().spawn(move || abort_above(memory_bytes))?;
    input.read_to_end(&mut file.bytes)?;
    let parsing = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || parse(&file))?;
    let answer = parsing.join().unwrap_or(Err(ReadError::Damaged));
    let mut output = io::stdout().lock();
    write!(output, "\n{}", to_json(&answer))?;
    output.flush()
}

/// Ends this process once it holds more than `memory_bytes`. The process watches itself because
/// macOS does not enforce the system's limits on memory.
fn abort_above(memory_bytes: usize) {
    while memory_stats::memory_stats().is_none_or(|used| used.physical_mem <= memory_bytes) {
        thread::sleep(MEMORY_CHECK_INTERVAL);
    }
    process::abort();
}

#[cfg(unix)]
fn set_system_limits(seconds: u64, memory_bytes: usize) {
    use rlimit::Resource;
    // The limit on processor time ends a parser whose server was killed. The one on data also counts
    // memory that is reserved and never used, so it is higher than the one that the process watches.
    let data_bytes = 2 * memory_bytes as u64;
    for (resource, most) in
        [(Resource::DATA, data_bytes), (Resource::CPU, seconds), (Resource::CORE, 0)]
    {
        // This fails if the limit is lower already, or if the system has no such limit.
        let _ = resource.set(most, most);
    }
}

#[cfg(not(unix))]
fn set_system_limits(_: u64, _: usize) {}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    async fn parse(limits: &Limits, html: String) -> Result<Value, ReadError> {
        let file = InputFile { name: "a.html".into(), bytes: html.into(), ..InputFile::default() };
        run(limits, "document", &file).await
    }

    #[actix::test]
    async fn more_files_than_parsers_all_get_their_turn() {
        let reads = (0..6).map(|number| async move {
            let parsed = parse(&DOCUMENT_LIMITS, format!("<p>Text {number}")).await.unwrap();
            assert!(parsed.to_string().contains(&format!("Text {number}")));
        });
        futures_util::future::join_all(reads).await;
    }

    #[actix::test]
    async fn a_parser_that_outgrows_its_memory_is_ended() {
        let small = Limits { memory_bytes: 64 << 20, ..Limits::new(1, Duration::from_secs(120)) };
        assert!(parse(&small, "<p>Short".into()).await.is_ok());
        assert_eq!(parse(&small, "<br>".repeat(500_000)).await, Err(ReadError::TooComplex));
    }

    #[actix::test]
    async fn a_page_nested_without_end_is_given_up_on() {
        let short = Limits::new(1, Duration::from_millis(300));
        assert_eq!(parse(&short, "<div>".repeat(500_000)).await, Err(ReadError::TooComplex));
    }
}
