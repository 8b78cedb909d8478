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

use ghostswarm_protocol::to_json;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::Semaphore,
    task::spawn_blocking,
    time::timeout,
};

use super::{
    document::{Document, ExtractError, MAX_DOCUMENT_TEXT_BYTES, MAX_TEXT_BYTES},
    extract::extract,
    pdf,
    sections::{self, Section},
};

struct Limits {
    permits: Semaphore,
    time: Duration,
    /// Escaping for JSON at most doubles the text.
    max_output_bytes: usize,
}

const MAX_PAGE_PARSERS: usize = 4;
static PAGE_LIMITS: Limits = Limits {
    permits: Semaphore::const_new(MAX_PAGE_PARSERS),
    time: Duration::from_secs(20),
    max_output_bytes: 3 * MAX_TEXT_BYTES,
};
/// The limits for whole documents. These take longer, and have their own permits so that they hold
/// up no page fetch.
static DOCUMENT_LIMITS: Limits = Limits {
    permits: Semaphore::const_new(2),
    time: Duration::from_secs(120),
    max_output_bytes: 3 * MAX_DOCUMENT_TEXT_BYTES,
};
#[cfg(unix)]
const MAX_MEMORY_BYTES: u64 = 512 << 20;
const STACK_BYTES: usize = 16 << 20;

/// This variable makes a process a parser. Its value is one of the next three constants.
const ROLE: &str = "GHOSTSWARM_PARSER";
/// This prefix is followed by the content type.
const EXTRACT: &str = "type:";
const SECTIONS: &str = "sections";
const PAGES: &str = "pages";
/// The variables that the program may need in order to load. The child gets no others, and so no
/// key.
const INHERITED: [&str; 3] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "SYSTEMROOT"];

/// Runs [`extract`] in a child process, once a permit is free. Dropping the future kills the
/// process.
pub(crate) async fn read(bytes: &[u8], content_type: &str) -> Result<Document, ExtractError> {
    read_within(&PAGE_LIMITS, &format!("{EXTRACT}{content_type}"), bytes).await
}

/// Runs [`sections::of`] in a child process.
pub(crate) async fn html_sections(html: &str) -> Result<Vec<Section>, ExtractError> {
    read_within(&DOCUMENT_LIMITS, SECTIONS, html.as_bytes()).await
}

/// Runs [`pdf::pages`] in a child process.
pub(crate) async fn pdf_pages(bytes: &[u8]) -> Result<Vec<String>, ExtractError> {
    read_within(&DOCUMENT_LIMITS, PAGES, bytes).await
}

async fn read_within<T: DeserializeOwned + Send + 'static>(
    limits: &Limits,
    role: &str,
    bytes: &[u8],
) -> Result<T, ExtractError> {
    let _permit = limits.permits.acquire().await;
    timeout(limits.time, run_child(limits, role, bytes))
        .await
        .map_err(|_| ExtractError::TooComplex)?
        .map_err(|error| ExtractError::NoParser(error.to_string()))?
}

async fn run_child<T: DeserializeOwned + Send + 'static>(
    limits: &Limits,
    role: &str,
    bytes: &[u8],
) -> io::Result<Result<T, ExtractError>> {
    let mut command = Command::new(this_program()?);
    #[cfg(test)]
    command.args(tests::ENTRY);
    let mut child = command
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))))
        .env(ROLE, role)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    // A write error is ignored: if the child has died, its status says more than a broken pipe
    // does.
    let _ = input.write_all(bytes).await;
    drop(input);
    let mut printed = Vec::new();
    output.take(limits.max_output_bytes as u64).read_to_end(&mut printed).await?;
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
        _ => Ok(Err(ExtractError::TooComplex)),
    }
}

fn this_program() -> io::Result<PathBuf> {
    // This path still leads to the running program after an upgrade has replaced its file.
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { Ok(running) } else { env::current_exe() }
}

/// If this process was started as a parser, does that work. `main` calls it before all else.
pub fn run_if_asked() -> Option<ExitCode> {
    let answered = match env::var(ROLE).ok()?.as_str() {
        SECTIONS => answer(&DOCUMENT_LIMITS, |bytes| sections::of(&String::from_utf8_lossy(bytes))),
        PAGES => answer(&DOCUMENT_LIMITS, pdf::pages),
        role => {
            let content_type = role.strip_prefix(EXTRACT)?.to_owned();
            answer(&PAGE_LIMITS, move |bytes| extract(bytes, &content_type))
        }
    };
    Some(if answered.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn answer<T: Serialize + Send + 'static>(
    limits: &Limits,
    parse: impl FnOnce(&[u8]) -> Result<T, ExtractError> + Send + 'static,
) -> io::Result<()> {
    #[cfg(unix)]
    limit_this_process(limits.time);
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let parsing = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || parse(&bytes))?;
    let answer = parsing.join().unwrap_or(Err(ExtractError::Damaged));
    let mut output = io::stdout().lock();
    write!(output, "\n{}", to_json(&answer))?;
    output.flush()
}

#[cfg(unix)]
fn limit_this_process(time: Duration) {
    use rlimit::Resource;
    // The limit on processor time ends a parser whose server was killed.
    for (resource, most) in
        [(Resource::DATA, MAX_MEMORY_BYTES), (Resource::CPU, time.as_secs()), (Resource::CORE, 0)]
    {
        // This fails if the limit is lower already, or if the system has no such limit.
        let _ = resource.set(most, most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::web::samples::{inflating, page, pdf, words};

    /// A test binary has no `main` of ours, so it is entered through the test below.
    pub const ENTRY: [&str; 3] =
        ["--exact", "web::parser::tests::only_a_process_that_is_asked_parses", "--nocapture"];

    #[test]
    fn only_a_process_that_is_asked_parses() {
        if run_if_asked().is_some() {
            assert!(env::var_os(ROLE).is_some());
            std::process::exit(0);
        }
    }

    #[actix::test]
    async fn more_documents_than_parsers_all_get_their_turn() {
        let texts: Vec<_> =
            (0..3 * MAX_PAGE_PARSERS).map(|number| format!("Text {number}")).collect();
        let reads = texts.iter().map(|text| async move {
            assert_eq!(&read(&pdf(&[words(text)]), "").await.unwrap().text, text);
        });
        futures_util::future::join_all(reads).await;
    }

    #[actix::test]
    async fn a_pdf_that_draws_itself_ends_only_its_parser() {
        assert_eq!(read(&pdf(&[page("/Loop Do")]), "").await, Err(ExtractError::TooComplex));
    }

    #[cfg(target_os = "linux")]
    #[actix::test]
    async fn a_pdf_that_inflates_hugely_is_stopped_by_the_limit_on_memory() {
        // Without the limit this would be read, at the cost of 600 MB.
        let pdf = pdf(&[words("Cover"), inflating(600)]);
        assert!(pdf.len() < 1 << 20);
        let outcome = run_child::<Document>(&PAGE_LIMITS, EXTRACT, &pdf).await.unwrap();
        assert_eq!(outcome, Err(ExtractError::TooComplex));
    }

    #[actix::test]
    async fn a_page_nested_without_end_is_given_up_on() {
        let page = "<div>".repeat(500_000);
        let short = Limits {
            permits: Semaphore::new(1),
            time: Duration::from_millis(300),
            max_output_bytes: PAGE_LIMITS.max_output_bytes,
        };
        let outcome = read_within::<Document>(&short, "type:text/html", page.as_bytes()).await;
        assert_eq!(outcome, Err(ExtractError::TooComplex));
    }
}
