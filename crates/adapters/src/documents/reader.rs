//! The `DocumentReader`, which decodes plain text itself and sends all else to the child process.

use std::process::ExitCode;

use futures_util::{FutureExt, TryFutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::ports::{DocumentReader, DocumentText, FileText, InputFile, Unreadable};

use super::{
    child::{self, DOCUMENT_LIMITS, Limits},
    error::{MAX_FILE_BYTES, ReadError},
    format::Format,
    parse::parse,
    parsed::Parsed,
    render, skipped,
};

const ROLE: &str = "document";

pub struct Documents;

impl DocumentReader for Documents {
    fn passages(&self, file: InputFile) -> LocalBoxFuture<'_, Result<DocumentText, Unreadable>> {
        let passages = async {
            let name = file.name.clone();
            let parsed = parsed(file, &DOCUMENT_LIMITS).await?;
            run_blocking(move || render::passages(&name, parsed)).await
        };
        passages.map_err(Unreadable::from).boxed_local()
    }

    fn text(&self, file: InputFile) -> LocalBoxFuture<'_, Result<FileText, Unreadable>> {
        text(file, &DOCUMENT_LIMITS).map_err(Unreadable::from).boxed_local()
    }

    fn is_formatted(&self, file: &InputFile) -> bool {
        Format::of(file).needs_parser()
    }
}

pub(crate) async fn text(file: InputFile, limits: &Limits) -> Result<FileText, ReadError> {
    let (name, is_extracted) = (file.name.clone(), Format::of(&file).needs_parser());
    let parsed = parsed(file, limits).await?;
    run_blocking(move || Ok(render::text(&name, parsed, is_extracted))).await
}

async fn parsed(file: InputFile, limits: &Limits) -> Result<Parsed, ReadError> {
    match Format::of(&file) {
        Format::Binary(_) => parse(&file),
        _ if file.bytes.len() > MAX_FILE_BYTES => Err(ReadError::TooLarge),
        format if format.needs_parser() => child::run(limits, ROLE, &file).await,
        _ => run_blocking(move || parse(&file)).await,
    }
}

/// If this process was started to parse a document, does that work.
pub(crate) fn answer_if_asked() -> Option<ExitCode> {
    child::answer_if_asked(ROLE, |file| {
        let (parsed, skipped) = skipped::during(|| parse(file));
        let mut parsed = parsed?;
        parsed.missing.extend(skipped);
        Ok(parsed)
    })
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ReadError> + Send + 'static,
) -> Result<T, ReadError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ReadError::Damaged)?
}
