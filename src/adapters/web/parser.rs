//! Reads a document in a short-lived copy of this program.
//!
//! A small PDF can inflate to gigabytes or draw itself without end, and HTML can take quadratic
//! time. A thread cannot be stopped, and its overflowing stack would end the server; a process can
//! be limited and killed. It is given the bytes on its input, and answers with a line of JSON.

use std::{
    env,
    io::{self, Read, Write},
    path::PathBuf,
    process::{ExitCode, Stdio},
    thread,
    time::Duration,
};

use ghostswarm_actors::to_json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::Semaphore,
    time::timeout,
};

use super::extract::{Document, MOST_TEXT_BYTES, Unreadable, extract};

const MOST_AT_ONCE: usize = 4;
const TIME_LIMIT: Duration = Duration::from_secs(20);
#[cfg(unix)]
const MOST_MEMORY_BYTES: u64 = 512 << 20;
const STACK_BYTES: usize = 16 << 20;
/// Escaping for JSON at most doubles the text.
const MOST_ANSWER_BYTES: u64 = 3 * MOST_TEXT_BYTES as u64;

/// Makes a process a parser. Its value is `type:` and the content type.
const ROLE: &str = "GHOSTSWARM_PARSER";
/// What the program may need in order to load. It is given no other variable, and so no key.
const INHERITED: [&str; 3] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "SYSTEMROOT"];

/// [`extract`], within limits. Waits its turn; dropping the future ends the process.
pub async fn read(bytes: &[u8], content_type: &str) -> Result<Document, Unreadable> {
    read_within(TIME_LIMIT, bytes, content_type).await
}

async fn read_within(
    limit: Duration,
    bytes: &[u8],
    content_type: &str,
) -> Result<Document, Unreadable> {
    static TURNS: Semaphore = Semaphore::const_new(MOST_AT_ONCE);
    let _turn = TURNS.acquire().await;
    timeout(limit, ask(bytes, content_type))
        .await
        .map_err(|_| Unreadable::TooComplex)?
        .map_err(|error| Unreadable::NoParser(error.to_string()))?
}

async fn ask(bytes: &[u8], content_type: &str) -> io::Result<Result<Document, Unreadable>> {
    let mut command = Command::new(this_program()?);
    #[cfg(test)]
    command.args(tests::ENTRY);
    let mut child = command
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))))
        .env(ROLE, format!("type:{content_type}"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    // If it has died already, its status says more than a broken pipe does.
    let _ = input.write_all(bytes).await;
    drop(input);
    let mut printed = Vec::new();
    output.take(MOST_ANSWER_BYTES).read_to_end(&mut printed).await?;
    let status = child.wait().await?;
    // Anything that a library printed comes before the answer.
    let answer = printed.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    match (serde_json::from_slice(answer), status.code()) {
        (Ok(answer), _) => Ok(answer),
        (_, Some(0..=255)) => Err(io::Error::other(format!("it gave no answer ({status})"))),
        // A signal, or an exception on Windows: it ran out of memory, stack or processor time.
        _ => Ok(Err(Unreadable::TooComplex)),
    }
}

fn this_program() -> io::Result<PathBuf> {
    // This path still leads to the running program after an upgrade has replaced its file.
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { Ok(running) } else { env::current_exe() }
}

/// If this process was started as a parser, does that work. `main` calls it before all else.
pub fn run_if_asked() -> Option<ExitCode> {
    let content_type = env::var(ROLE).ok()?.strip_prefix("type:")?.to_owned();
    Some(if answer(content_type).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn answer(content_type: String) -> io::Result<()> {
    #[cfg(unix)]
    limit_this_process();
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let parsing = thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || extract(&bytes, &content_type))?;
    let answer = parsing.join().unwrap_or(Err(Unreadable::Damaged));
    let mut output = io::stdout().lock();
    write!(output, "\n{}", to_json(&answer))?;
    output.flush()
}

#[cfg(unix)]
fn limit_this_process() {
    use rlimit::Resource;
    // The limit on processor time ends a parser whose server was killed.
    for (resource, most) in [
        (Resource::DATA, MOST_MEMORY_BYTES),
        (Resource::CPU, TIME_LIMIT.as_secs()),
        (Resource::CORE, 0),
    ] {
        // This fails where the limit is lower already, or the system has none such.
        let _ = resource.set(most, most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapters::web::samples::{inflating, page, pdf, words};

    /// A test binary has no `main` of ours, so it is entered through the test below.
    pub const ENTRY: [&str; 3] = [
        "--exact",
        "adapters::web::parser::tests::only_a_process_that_is_asked_parses",
        "--nocapture",
    ];

    #[test]
    fn only_a_process_that_is_asked_parses() {
        if run_if_asked().is_some() {
            assert!(env::var_os(ROLE).is_some());
            std::process::exit(0);
        }
    }

    #[actix::test]
    async fn more_documents_than_parsers_all_get_their_turn() {
        let texts: Vec<_> = (0..3 * MOST_AT_ONCE).map(|number| format!("Text {number}")).collect();
        let reads = texts.iter().map(|text| async move {
            assert_eq!(&read(&pdf(&[words(text)]), "").await.unwrap().text, text);
        });
        futures_util::future::join_all(reads).await;
    }

    #[actix::test]
    async fn a_pdf_that_draws_itself_ends_only_its_parser() {
        assert_eq!(read(&pdf(&[page("/Loop Do")]), "").await, Err(Unreadable::TooComplex));
    }

    #[cfg(target_os = "linux")]
    #[actix::test]
    async fn a_pdf_that_inflates_hugely_is_stopped_by_the_limit_on_memory() {
        // Without the limit this would be read, at the cost of 600 MB.
        let pdf = pdf(&[words("Cover"), inflating(600)]);
        assert!(pdf.len() < 1 << 20);
        let outcome = ask(&pdf, "").await.unwrap();
        assert_eq!(outcome, Err(Unreadable::TooComplex));
    }

    #[actix::test]
    async fn a_page_nested_without_end_is_given_up_on() {
        let page = "<div>".repeat(500_000);
        let outcome = read_within(Duration::from_millis(300), page.as_bytes(), "text/html").await;
        assert_eq!(outcome, Err(Unreadable::TooComplex));
    }
}
