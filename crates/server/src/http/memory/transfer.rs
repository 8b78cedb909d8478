//! The routes that export and import an owner's memory as JSON Lines.

use std::io::{self, SeekFrom};

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Bytes, Data, Json, Payload, Query},
};
use encoding_rs::{Decoder, DecoderResult, UTF_8};
use futures_util::TryStreamExt;
use ghostswarm_memory::Entry;
use ghostswarm_protocol::{ErrorCode, RunError, to_json};
use serde::{Deserialize, Serialize};
use tokio::{
    fs::File,
    io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader},
};
use utoipa::{IntoParams, ToSchema};

use super::{memory, settle};
use crate::{
    http::{body, caller::Caller, error::ApiError},
    state::State,
};

/// An import may be this many times `server.max_body`. It is kept on disk while it is validated.
const BODIES: usize = 64;
/// The limit is generous because a whole document is one line, and escaping makes it longer.
const LONGEST_LINE: u64 = 64 << 20;
/// How many times its length a line may take in memory while it is parsed and stored.
const LINE_COPIES: usize = 10;
const LINES_A_PAGE: usize = 200;
const BYTES_A_PAGE: usize = 1 << 20;

/// Export an owner's memory
#[utoipa::path(get, path = "/api/memory/export", tag = "Memory", responses((status = 200, body = String, content_type = "application/x-ndjson")))]
pub async fn export(caller: Caller, state: Data<State>) -> Result<HttpResponse, ApiError> {
    let lines = |page: Vec<Entry>| {
        Bytes::from(page.iter().map(|entry| to_json(entry) + "\n").collect::<String>())
    };
    // Skip empty pages, because an empty chunk would end the response.
    let pages = memory(&state)
        .export(caller.owner(None)?)
        .try_filter(|page| std::future::ready(!page.is_empty()));
    Ok(HttpResponse::Ok().content_type("application/x-ndjson").streaming(pages.map_ok(lines)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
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
    post, path = "/api/memory/import", operation_id = "import_memory", tag = "Memory", params(Wait),
    request_body(content = String, content_type = "application/x-ndjson"), responses((status = 200, body = Restored))
)]
pub async fn import(
    caller: Caller,
    state: Data<State>,
    Query(Wait { wait }): Query<Wait>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Restored>, ApiError> {
    let owner = caller.owner(None)?;
    memory(&state).check_enabled()?;
    let mut spool = Spool::new()?;
    let limit = caller.current.settings.max_body.saturating_mul(BODIES);
    body::stream(
        &request,
        payload,
        (limit, &format!("{BODIES} times `server.max_body`")),
        async |bytes| Ok(spool.write(bytes, false).await?),
    )
    .await?;
    spool.write(&[], true).await?;
    body::reserve(&request, LINE_COPIES * spool.longest_line.min(LONGEST_LINE as usize)).await?;

    let (mut lines, mut entries) = (Lines::from_start(spool.file).await?, 0);
    while let Some(page) = lines.next_page().await? {
        entries += page.len();
    }
    let mut lines = Lines::from_start(lines.file.into_inner()).await?;
    memory(&state).import(&owner, async || lines.next_page().await).await?;
    Ok(Json(Restored { entries, warning: settle(&state, &owner, wait).await? }))
}

/// Decodes a request body chunk by chunk into an anonymous temporary file of UTF-8.
struct Spool {
    file: File,
    decoder: Decoder,
    line_ends: usize,
    last_line: usize,
    longest_line: usize,
}

impl Spool {
    fn new() -> Result<Self, RunError> {
        Ok(Self {
            file: File::from_std(tempfile::tempfile().map_err(disk)?),
            decoder: UTF_8.new_decoder(),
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
            return Err(at_fault(
                self.line_ends + 1,
                "it is not UTF-8 text; save the file as UTF-8",
            ));
        }
        self.file.write_all(text.as_bytes()).await.map_err(disk)
    }
}

struct Lines {
    file: BufReader<File>,
    number: usize,
}

impl Lines {
    async fn from_start(mut file: File) -> Result<Self, RunError> {
        file.flush().await.map_err(disk)?;
        file.seek(SeekFrom::Start(0)).await.map_err(disk)?;
        Ok(Self { file: BufReader::with_capacity(256 << 10, file), number: 0 })
    }

    async fn next_page(&mut self) -> Result<Option<Vec<Entry>>, RunError> {
        let (mut page, mut bytes, mut line) = (Vec::new(), 0, Vec::new());
        while page.len() < LINES_A_PAGE && bytes < BYTES_A_PAGE {
            line.clear();
            let length = (&mut self.file)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)
                .await
                .map_err(disk)?;
            self.number += 1;
            match length as u64 {
                0 => break,
                LONGEST_LINE => {
                    return Err(at_fault(
                        self.number,
                        &format!("a line may have at most {LONGEST_LINE} bytes"),
                    ));
                }
                _ if line.trim_ascii().is_empty() => continue,
                _ => bytes += length,
            }
            let entry: Entry =
                body::parse(&line).map_err(|error| at_fault(self.number, &error.to_string()))?;
            entry.check().map_err(|error| at_fault(self.number, &error.message))?;
            page.push(entry);
        }
        Ok(Some(page).filter(|page| !page.is_empty()))
    }
}

fn at_fault(line: usize, why: &str) -> RunError {
    RunError::new(ErrorCode::InvalidRequest, format!("line {line}: {why}. Nothing was imported"))
}

fn disk(error: io::Error) -> RunError {
    RunError::new(
        ErrorCode::StorageFailed,
        format!("the server's folder for temporary files failed: {error}"),
    )
}
