//! Splits an uploaded file into passages that can be cited. A file is read whole or refused.

mod error;
mod format;
mod normalize;
mod outline;
mod split;
mod table;
#[cfg(test)]
mod tests;

use futures_util::{FutureExt, TryFutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    excerpt,
    ports::{DocumentReader, DocumentText, Passage},
};

use self::{
    error::{DocumentError, MAX_FILE_BYTES},
    format::Content,
};
use crate::web::{document::ExtractError, parser};

/// A file within the limit on text reaches this only if its sections or rows are tiny.
const MAX_PASSAGES: usize = 50_000;

pub struct Documents;

impl DocumentReader for Documents {
    fn read<'a>(
        &'a self,
        name: &'a str,
        content_type: &'a str,
        encoding: Option<&'a str>,
        bytes: &'a [u8],
    ) -> LocalBoxFuture<'a, Result<DocumentText, String>> {
        read(name, content_type, encoding, bytes)
            .map_err(move |why| format!("`{name}` {why}"))
            .boxed_local()
    }
}

async fn read(
    name: &str,
    content_type: &str,
    encoding: Option<&str>,
    bytes: &[u8],
) -> Result<DocumentText, DocumentError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(DocumentError::TooLarge);
    }
    let detect = {
        let (name, content_type) = (name.to_owned(), content_type.to_owned());
        let (encoding, bytes) = (encoding.map(str::to_owned), bytes.to_owned());
        move || Content::of(&name, &content_type, encoding.as_deref(), &bytes)
    };
    let mut warning = None;
    let passages = match run_blocking(detect).await? {
        Content::Pdf => {
            let pages = parser::pdf_pages(bytes).await?;
            warning = pages_without_text(name, &pages);
            run_blocking(move || collect(paged(&pages))).await
        }
        Content::Html(html) => {
            let sections = parser::html_sections(&html).await?;
            run_blocking(move || collect(outline::passages(sections))).await
        }
        Content::Markdown(text) => {
            run_blocking(move || collect(outline::passages(outline::markdown(&text)))).await
        }
        Content::Table(text, separator) => {
            run_blocking(move || collect(table::passages(&text, separator))).await
        }
        Content::Text(text) => run_blocking(move || collect(split::passages(&text, None))).await,
    }?;
    Ok(DocumentText { passages, warning })
}

fn pages_without_text(name: &str, pages: &[String]) -> Option<String> {
    let numbers = (1..).zip(pages).filter(|(_, text)| text.is_empty());
    let numbers: Vec<_> = numbers.map(|(number, _): (u32, _)| number.to_string()).collect();
    let listed = excerpt(&numbers.join(", "), 200);
    (!numbers.is_empty()).then(|| {
        format!(
            "`{name}` has {} page(s) with no text, such as scans, which are not stored: {listed}",
            numbers.len()
        )
    })
}

fn paged(pages: &[String]) -> impl Iterator<Item = Passage> {
    (1..)
        .zip(pages)
        .flat_map(|(number, text)| split::passages(text, Some(format!("page {number}"))))
}

fn collect(passages: impl Iterator<Item = Passage>) -> Result<Vec<Passage>, DocumentError> {
    let passages: Vec<_> = passages.take(MAX_PASSAGES + 1).collect();
    match passages.len() {
        0 => Err(DocumentError::Empty),
        1..=MAX_PASSAGES => Ok(passages),
        _ => Err(ExtractError::TooMany { most: MAX_PASSAGES, parts: "passages".into() }.into()),
    }
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, DocumentError> + Send + 'static,
) -> Result<T, DocumentError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ExtractError::Damaged)?
}
