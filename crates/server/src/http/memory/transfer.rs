//! The routes that export and import an owner's memory as JSON Lines.

use std::{io, io::SeekFrom};

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    web::{Bytes, Data, Json, Payload, Query},
};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use futures_util::TryStreamExt;
use ghostswarm_memory::Entry;
use ghostswarm_protocol::{ErrorCode, RunError, text::DecodeError, to_json};
use serde::{Deserialize, Serialize};
use tokio::{
    fs::File,
    io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader},
};
use utoipa::{IntoParams, ToSchema};

use super::embedding::wait_for_embedding;
use crate::{
    http::{body, caller::Caller, error::ApiError},
    state::State,
};

/// An import may be this many times `server.max_body`. It is kept on disk while it is validated.
const MAX_BODY_FACTOR: usize = 64;
/// The limit is generous because a whole document is one line, and escaping makes it longer.
const MAX_LINE_BYTES: u64 = 64 << 20;
/// How many times its length a line may take in memory while it is parsed and stored.
const LINE_COPIES: usize = 10;
const LINES_PER_PAGE: usize = 200;
const BYTES_PER_PAGE: usize = 1 << 20;

/// Export an owner's memory
#[utoipa::path(get, path = "/api/memory/export", tag = "Memory", responses((status = 200, body = String, content_type = "application/x-ndjson")))]
pub async fn export(caller: Caller, state: Data<State>) -> Result<HttpResponse, ApiError> {
    let lines = |page: Vec<Entry>| {
        Bytes::from(page.iter().map(|entry| to_json(entry) + "\n").collect::<String>())
    };
    // Skip empty pages, because an empty chunk would end the response.
    let pages = state
        .memory()
        .export(caller.owner(None)?)
        .try_filter(|page| std::future::ready(!page.is_empty()));
    Ok(HttpResponse::Ok().content_type("application/x-ndjson").streaming(pages.map_ok(lines)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ImportQuery {
    /// The encoding of the body, such as `windows-1251`. A byte order mark overrides it. If omitted,
    /// the `charset` of the content type is used, or else UTF-8.
    encoding: Option<String>,
    /// Respond when everything is embedded, instead of as soon as it is stored.
    wait: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Restored {
    /// The number of entries that were read, including those that were already in memory.
    entries: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

/// Import an export
///
/// Adds the entries to the existing memory. If any line is invalid, nothing is stored.
#[utoipa::path(
    post, path = "/api/memory/import", operation_id = "import_memory", tag = "Memory", params(ImportQuery),
    request_body(content = String, content_type = "application/x-ndjson"), responses((status = 200, body = Restored))
)]
pub async fn import(
    caller: Caller,
    state: Data<State>,
    Query(ImportQuery { encoding, wait }): Query<ImportQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Restored>, ApiError> {
    let owner = caller.owner(None)?;
    state.memory().check_enabled()?;
    let mut spool = Spool::new(body_encoding(&request, encoding.as_deref())?)?;
    let limit = caller.current.settings.max_body.saturating_mul(MAX_BODY_FACTOR);
    body::stream(
        &request,
        payload,
        (limit, &format!("{MAX_BODY_FACTOR} times `server.max_body`")),
        async |bytes| Ok(spool.write(bytes, false).await?),
    )
    .await?;
    spool.write(&[], true).await?;
    body::reserve(&request, LINE_COPIES * spool.longest_line.min(MAX_LINE_BYTES as usize)).await?;

    let (mut lines, mut entries) = (Lines::from_start(spool.file).await?, 0);
    while let Some(page) = lines.next_page().await? {
        entries += page.len();
    }
    let mut lines = Lines::from_start(lines.file.into_inner()).await?;
    state.memory().import(&owner, async || lines.next_page().await).await?;
    Ok(Json(Restored { entries, warning: wait_for_embedding(&state, &owner, wait).await? }))
}

/// Returns the encoding that the user names, else a known `charset` of the content type, else UTF-8.
fn body_encoding(
    request: &HttpRequest,
    named: Option<&str>,
) -> Result<&'static Encoding, ApiError> {
    named.map_or_else(|| Ok(request.encoding().unwrap_or(UTF_8)), body::encoding)
}

/// Decodes a request body chunk by chunk into an anonymous temporary file of UTF-8. It follows
/// the rules of `text::decode`, which cannot be used because it needs the whole body in memory.
struct Spool {
    file: File,
    decoder: Decoder,
    line_ends: usize,
    last_line: usize,
    longest_line: usize,
}

impl Spool {
    fn new(encoding: &'static Encoding) -> Result<Self, RunError> {
        Ok(Self {
            file: File::from_std(tempfile::tempfile().map_err(disk_error)?),
            decoder: encoding.new_decoder(),
            line_ends: 0,
            last_line: 0,
            longest_line: 0,
        })
    }

    async fn write(&mut self, bytes: &[u8], last: bool) -> Result<(), RunError> {
        let mut text = String::with_capacity(
            self.decoder
                .max_utf8_buffer_length_without_replacement(bytes.len())
                .unwrap_or_default(),
        );
        let (result, _) = self.decoder.decode_to_string_without_replacement(bytes, &mut text, last);
        let good = text.split('\0').next().unwrap_or_default();
        self.line_ends += good.matches('\n').count();
        for (index, piece) in good.split('\n').enumerate() {
            self.last_line = piece.len() + if index == 0 { self.last_line } else { 0 };
            self.longest_line = self.longest_line.max(self.last_line);
        }
        if result != DecoderResult::InputEmpty || good.len() < text.len() {
            let (encoding, line) = (self.decoder.encoding().name(), self.line_ends + 1);
            let error = DecodeError::NotText { encoding, line, has_nul: good.len() < text.len() };
            return Err(invalid_line(line, &format!("the file {}", error.with_hint("`encoding`"))));
        }
        self.file.write_all(text.as_bytes()).await.map_err(disk_error)
    }
}

struct Lines {
    file: BufReader<File>,
    number: usize,
}

impl Lines {
    async fn from_start(mut file: File) -> Result<Self, RunError> {
        file.flush().await.map_err(disk_error)?;
        file.seek(SeekFrom::Start(0)).await.map_err(disk_error)?;
        Ok(Self { file: BufReader::with_capacity(256 << 10, file), number: 0 })
    }

    async fn next_page(&mut self) -> Result<Option<Vec<Entry>>, RunError> {
        let (mut page, mut bytes, mut line) = (Vec::new(), 0, Vec::new());
        while page.len() < LINES_PER_PAGE && bytes < BYTES_PER_PAGE {
            line.clear();
            let length = (&mut self.file)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .await
                .map_err(disk_error)?;
            self.number += 1;
            match length as u64 {
                0 => break,
                MAX_LINE_BYTES => {
                    return Err(invalid_line(
                        self.number,
                        &format!("a line may have at most {MAX_LINE_BYTES} bytes"),
                    ));
                }
                _ if line.trim_ascii().is_empty() => continue,
                _ => bytes += length,
            }
            let entry: Entry = body::parse(&line)
                .map_err(|error| invalid_line(self.number, &error.to_string()))?;
            entry.check().map_err(|error| invalid_line(self.number, &error.message))?;
            page.push(entry);
        }
        Ok(Some(page).filter(|page| !page.is_empty()))
    }
}

fn invalid_line(line: usize, why: &str) -> RunError {
    RunError::new(ErrorCode::InvalidRequest, format!("line {line}: {why}. Nothing was imported"))
}

fn disk_error(error: io::Error) -> RunError {
    RunError::new(
        ErrorCode::StorageFailed,
        format!("the server's folder for temporary files failed: {error}"),
    )
}

#[cfg(test)]
mod tests {
    use actix_web::test::TestRequest;
    use encoding_rs::{SHIFT_JIS, WINDOWS_1251};

    use super::*;

    async fn decode_byte_by_byte(
        bytes: &[u8],
        encoding: &'static Encoding,
    ) -> Result<String, String> {
        let (mut spool, mut text) = (Spool::new(encoding).unwrap(), String::new());
        for chunk in bytes.chunks(1) {
            spool.write(chunk, false).await.map_err(|error| error.message)?;
        }
        spool.write(&[], true).await.map_err(|error| error.message)?;
        Lines::from_start(spool.file).await.unwrap().file.read_to_string(&mut text).await.unwrap();
        Ok(text)
    }

    #[actix::test]
    async fn an_import_is_decoded_across_chunks_and_its_encoding_is_never_guessed() {
        let cyrillic = b"a\n\xe4\xe0";
        assert_eq!(decode_byte_by_byte(cyrillic, WINDOWS_1251).await.unwrap(), "a\nда");
        assert_eq!(decode_byte_by_byte(b"\xff\xfea\0", WINDOWS_1251).await.unwrap(), "a");
        let refusal = decode_byte_by_byte(cyrillic, UTF_8).await.unwrap_err();
        assert!(refusal.starts_with("line 2: ") && refusal.contains("`encoding`"), "{refusal}");
    }

    #[test]
    fn the_encoding_parameter_overrides_the_charset() {
        let chosen = |content_type: &str, named| {
            let request = TestRequest::default().insert_header(("content-type", content_type));
            body_encoding(&request.to_http_request(), named).ok()
        };
        let labelled = "text/plain; charset=windows-1251";
        assert_eq!(chosen(labelled, None), Some(WINDOWS_1251));
        assert_eq!(chosen(labelled, Some("shift_jis")), Some(SHIFT_JIS));
        assert_eq!(chosen(labelled, Some("nonsense")), None);
        assert_eq!(chosen("text/plain; charset=binary", None), Some(UTF_8));
    }
}
