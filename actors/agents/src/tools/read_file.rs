//! The tool `read_file`, which shows a text file as it is, and a document as its text.

use ghostswarm_protocol::{
    ToolResult,
    ports::InputFile,
    text::{DecodeError, decode},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::spawn_blocking;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
    files::{not_text, with_bytes},
    tool::MAX_OUTPUT_BYTES,
};

/// The rest of an output is left for notes.
const ROOM: usize = MAX_OUTPUT_BYTES - 1500;
const ENCODING_OPTION: &str = "`encoding`";
const HTML_NOTE: &str = "This is the page's text. Set `source` to read its HTML";
const NOTEBOOK_NOTE: &str = "These are the notebook's cells. Set `source` to read its JSON";

/// Read a text file or document (PDF, Office, mail), or some of its lines.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadFile {
    path: String,
    start_line: Option<usize>,
    end_line: Option<usize>,
    /// In start_line
    column: Option<usize>,
    /// If not UTF-8
    encoding: Option<String>,
    /// Keep markup
    source: Option<bool>,
}

impl Typed for ReadFile {
    const NAME: &str = "read_file";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::File,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };
    const RUNS_ON_REMOTE_WORKER: bool = true;

    async fn run(mut self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let file = InputFile {
            name: self.path.clone(),
            content_type: String::new(),
            encoding: self.encoding.take().filter(|name| !name.trim().is_empty()),
            bytes: with_bytes(context.workspace, &self.path, Ok).await?,
        };
        let (texts, is_html) = (&context.services.file_texts, is_html(&file));
        let is_notebook = self.path.to_ascii_lowercase().ends_with(".ipynb");
        let source_note = is_html.then_some(HTML_NOTE).or(is_notebook.then_some(NOTEBOOK_NOTE));
        // An agent that edits a web page or a notebook needs its source, so that is shown where it
        // fits.
        let has_short_source = source_note.is_some()
            && file.bytes.len() <= ROOM
            && str::from_utf8(&file.bytes).is_ok();
        if self.source.unwrap_or(has_short_source) || !texts.is_formatted(&file) {
            return spawn_blocking(move || self.lines_of(&decoded(&file)?, None)).await?;
        }
        let read = texts.read(context.run.owner(), file).await.map_err(|why| {
            let hint = if is_html { "; set `source` to read its HTML" } else { "" };
            Failure(why.explain(&self.path, ENCODING_OPTION) + hint)
        })?;
        spawn_blocking(move || {
            let note = read.warning.as_deref().or(source_note);
            let result = self.lines_of(&read.text, note)?;
            Ok(match &read.warning {
                Some(warning) => result.with("warning", warning.as_str()),
                None => result,
            })
        })
        .await?
    }
}

impl ReadFile {
    /// Returns as many of the requested lines as fit, and says how to go on.
    fn lines_of(&self, text: &str, note: Option<&str>) -> Result<ToolResult, Failure> {
        let (first, last) =
            (self.start_line.unwrap_or(1).max(1), self.end_line.unwrap_or(usize::MAX));
        let total = text.split_inclusive('\n').count();
        if first > total.max(1) || last < first {
            return Err(Failure(format!("that range is empty; the file has lines 1 to {total}")));
        }
        let column = self.column.unwrap_or(1).max(1);
        let mut output = note.map(|note| format!("[{note}.]\n")).unwrap_or_default();
        let (mut room, mut truncated) = (ROOM, false);
        for (number, mut line) in (1..=last).zip(text.split_inclusive('\n')).skip(first - 1) {
            if number == first {
                line = line.char_indices().nth(column - 1).map_or("", |(at, _)| &line[at..]);
            }
            truncated = line.len() > room;
            if truncated && number == first {
                let part = &line[..line.floor_char_boundary(room)];
                output += &format!(
                    "{part}\n[Line {number} of {total} is cut here. Go on with start_line {number} and column {}.]",
                    column + part.chars().count()
                );
            } else if truncated {
                output += &format!("[The file has {total} lines. Go on with start_line {number}.]");
            }
            if truncated {
                break;
            }
            output += line;
            room -= line.len();
        }
        Ok(ToolResult::text(output).with("lines", total).with("truncated", truncated))
    }
}

fn is_html(file: &InputFile) -> bool {
    let is_document = [&b"%PDF"[..], b"PK", b"{\\rtf"].iter().any(|it| file.bytes.starts_with(it));
    let extension = file.name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    // A template, such as a `.vue` or `.php` file, is told by its start.
    !is_document
        && (["html", "htm", "xhtml"].contains(&extension.as_str())
            || (file.bytes.trim_ascii_start().starts_with(b"<")
                && !["doc", "xls"].contains(&extension.as_str())))
}

/// Decodes a text file. The error tells the model how to name the encoding.
fn decoded(InputFile { bytes, encoding, .. }: &InputFile) -> Result<String, Failure> {
    decode(bytes, encoding.as_deref()).map_err(|error| match error {
        DecodeError::NotText { has_nul: true, .. } => not_text(bytes),
        error => Failure(format!("the file {}", error.with_hint(ENCODING_OPTION))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_never_guesses_an_encoding() {
        let read = |bytes: &[u8], encoding: Option<&str>| {
            let (bytes, encoding) = (bytes.into(), encoding.map(Into::into));
            decoded(&InputFile { bytes, encoding, ..InputFile::default() })
                .unwrap_or_else(|Failure(why)| why)
        };
        assert!(read(b"\xe4\xe0", None).contains("`encoding`"));
        assert_eq!(read(b"\xe4\xe0", Some("windows-1251")), "да");
        assert_eq!(read(b"\xff\xfeh\0i\0", None), "hi");
        assert_eq!(read(b"\x89PNG\0\0", None), "the file is not text; it has 6 bytes");
    }

    #[test]
    fn a_line_that_is_too_long_is_read_on_from_its_column() {
        let text = format!("{}end\nnext", "é".repeat(ROOM / 2));
        let from = |column: usize| {
            let call = serde_json::json!({"path": "a", "column": column});
            let call: ReadFile = serde_json::from_value(call).unwrap();
            call.lines_of(&text, None).map_or_else(|Failure(why)| why, |result| result.output)
        };
        assert!(from(1).ends_with(&format!("start_line 1 and column {}.]", ROOM / 2 + 1)));
        assert_eq!(from(ROOM / 2 + 1), "end\nnext");
    }
}
