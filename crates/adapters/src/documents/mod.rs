//! From an uploaded file to passages that can be cited. A file is read whole or refused.

mod cut;
mod decode;
mod format;
mod outline;
mod table;
#[cfg(test)]
mod tests;

use futures_util::{FutureExt, TryFutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    excerpt,
    ports::{DocumentReader, DocumentText, Passage},
};

use self::format::Content;
use crate::web::{extract, parser};

pub const MOST_FILE_BYTES: usize = 16 << 20;
/// Far more than the limit on text gives, unless its sections or rows are tiny.
const MOST_PASSAGES: usize = 50_000;

/// Each message reads on from the file's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("is empty")]
    Empty,
    #[error("is larger than the limit of {} MB; split it", MOST_FILE_BYTES >> 20)]
    TooLarge,
    #[error("is {0}, which cannot be read; text, Markdown, HTML, CSV and PDF can")]
    Binary(&'static str),
    #[error(transparent)]
    Content(#[from] extract::Unreadable),
}

pub struct Documents;

impl DocumentReader for Documents {
    fn read<'a>(
        &'a self,
        name: &'a str,
        content_type: &'a str,
        bytes: &'a [u8],
    ) -> LocalBoxFuture<'a, Result<DocumentText, String>> {
        read(name, content_type, bytes).map_err(move |why| format!("`{name}` {why}")).boxed_local()
    }
}

pub async fn read(
    name: &str,
    content_type: &str,
    bytes: &[u8],
) -> Result<DocumentText, Unreadable> {
    if bytes.len() > MOST_FILE_BYTES {
        return Err(Unreadable::TooLarge);
    }
    let file = (name.to_owned(), content_type.to_owned(), bytes.to_owned());
    let mut warning = None;
    let passages = match off_thread(move || Content::of(&file.0, &file.1, &file.2)).await? {
        Content::Pdf => {
            let pages = parser::pdf_pages(bytes).await?;
            warning = pages_without_text(name, &pages);
            off_thread(move || collect(paged(&pages))).await
        }
        Content::Html(html) => {
            let sections = parser::html_sections(&html).await?;
            off_thread(move || collect(outline::passages(sections))).await
        }
        Content::Markdown(text) => {
            off_thread(move || collect(outline::passages(outline::markdown(&text)))).await
        }
        Content::Table(text, separator) => {
            off_thread(move || collect(table::passages(&text, separator))).await
        }
        Content::Text(text) => off_thread(move || collect(cut::passages(&text, None))).await,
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
    (1..).zip(pages).flat_map(|(number, text)| cut::passages(text, Some(format!("page {number}"))))
}

fn collect(passages: impl Iterator<Item = Passage>) -> Result<Vec<Passage>, Unreadable> {
    let passages: Vec<_> = passages.take(MOST_PASSAGES + 1).collect();
    match passages.len() {
        0 => Err(Unreadable::Empty),
        1..=MOST_PASSAGES => Ok(passages),
        _ => {
            Err(extract::Unreadable::TooMany { most: MOST_PASSAGES, parts: "passages".into() }
                .into())
        }
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Unreadable> + Send + 'static,
) -> Result<T, Unreadable> {
    tokio::task::spawn_blocking(work).await.map_err(|_| extract::Unreadable::Damaged)?
}
