//! The tools that list and change the files of the workspace. They need no sandbox.

use std::io::Read;

use chrono::DateTime;
use ghostswarm_protocol::{
    ToolResult, excerpt,
    text::{DecodeError, decode},
};
use ghostswarm_runs::sandbox::{Workspace, WorkspaceError};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::spawn_blocking;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};

/// The largest file that these tools accept, since they hold it in memory whole.
const MAX_FILE_BYTES: u64 = 32_000_000;
const MAX_LISTED: usize = 200;
/// How often an edit is attempted while other calls keep changing its file.
const EDIT_ATTEMPTS: u32 = 32;

const UTF8_BOM: &str = "\u{feff}";

/// Reads a whole file and hands its bytes to `work`, on a blocking thread.
pub(super) async fn with_bytes<T: Send + 'static>(
    workspace: &Workspace,
    path: &str,
    work: impl FnOnce(Vec<u8>) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let (mut file, size) = workspace.open(path).await?;
    if size > MAX_FILE_BYTES {
        return Err(Failure(format!(
            "the file has {size} bytes, and this tool reads up to {MAX_FILE_BYTES}; use code"
        )));
    }
    spawn_blocking(move || {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        work(bytes)
    })
    .await?
}

pub(super) fn not_text(bytes: &[u8]) -> Failure {
    Failure(format!("the file is not text; it has {} bytes", bytes.len()))
}

/// Decodes a file for `edit_file`, without its byte order mark. An edit is saved as UTF-8, so a
/// file in any other encoding is refused.
fn decode_to_edit(bytes: &[u8]) -> Result<String, Failure> {
    match decode(bytes, None) {
        Ok(text) if str::from_utf8(bytes).is_ok() => Ok(text),
        Err(DecodeError::NotText { has_nul: true, .. }) => Err(not_text(bytes)),
        _ => Err(Failure(
            "the file is not UTF-8, and an edit would change its encoding; use code, or write it anew".into(),
        )),
    }
}

/// Create or replace a text file.
#[derive(Deserialize, JsonSchema)]
pub(super) struct WriteFile {
    path: String,
    content: String,
}

impl Typed for WriteFile {
    const NAME: &str = "write_file";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };
    const RUNS_ON_REMOTE_WORKER: bool = true;

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        Ok(save(context.workspace, &self.path, self.content).await?)
    }
}

async fn save(
    workspace: &Workspace,
    path: &str,
    text: String,
) -> Result<ToolResult, WorkspaceError> {
    let (path, size) = (Workspace::normal_path(path)?, text.len());
    workspace.write(&path, text.into_bytes()).await?;
    Ok(ToolResult {
        changed: vec![path.clone()],
        ..ToolResult::text(format!("Saved {path}, of {size} bytes."))
    })
}

/// Replace exact text in a file. It must occur once, unless `all`.
#[derive(Clone, Deserialize, JsonSchema)]
pub(super) struct EditFile {
    path: String,
    #[serde(alias = "old_string", alias = "old_text")]
    old: String,
    #[serde(alias = "new_string", alias = "new_text")]
    new: String,
    #[serde(alias = "replace_all")]
    all: Option<bool>,
}

impl Typed for EditFile {
    const NAME: &str = "edit_file";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::EditedFile,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };
    const RUNS_ON_REMOTE_WORKER: bool = true;

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        // This workspace handle saves only over the exact version that it has read.
        let (workspace, mut attempts) = (context.workspace.watched(DateTime::UNIX_EPOCH), 1);
        loop {
            match save(&workspace, &self.path, self.clone().edited(&workspace).await?).await {
                Err(WorkspaceError::Conflict { .. }) if attempts < EDIT_ATTEMPTS => attempts += 1,
                saved => {
                    context.workspace.adopt_seen(&workspace);
                    return Ok(saved?);
                }
            }
        }
    }
}

impl EditFile {
    /// Returns the file's text with the edit applied.
    async fn edited(self, workspace: &Workspace) -> Result<String, Failure> {
        let Self { path, mut old, mut new, all } = self;
        let edited = with_bytes(workspace, &path, move |bytes| {
            let (text, has_bom) = (decode_to_edit(&bytes)?, bytes.starts_with(UTF8_BOM.as_bytes()));
            let refuse = |why: &str| Err(Failure(why.into()));
            // A model writes plain newlines, whatever the file has.
            if text.contains("\r\n") && !(old.contains('\n') && text.contains(&old)) {
                [old, new] =
                    [old, new].map(|part| part.replace("\r\n", "\n").replace('\n', "\r\n"));
            }
            match text.matches(&old).count() {
                _ if old.is_empty() => refuse("`old` is empty"),
                0 => refuse("`old` does not occur in the file; read it, and copy the text exactly"),
                count @ 2.. if all != Some(true) => refuse(&format!(
                    "`old` occurs {count} times; give more of the text around it, or set `all`"
                )),
                count if (count * new.len()) as u64 > MAX_FILE_BYTES => {
                    refuse("the result would be too large")
                }
                _ => Ok(if has_bom { UTF8_BOM } else { "" }.to_owned() + &text.replace(&old, &new)),
            }
        });
        edited.await
    }
}

/// List the workspace's files, or the lines in them that hold `search`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListFiles {
    /// A folder
    path: Option<String>,
    search: Option<String>,
}

impl Typed for ListFiles {
    const NAME: &str = "list_files";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };
    const RUNS_ON_REMOTE_WORKER: bool = true;

    async fn run(self, Context { workspace, .. }: &Context<'_>) -> Result<ToolResult, Failure> {
        let folder =
            self.path.filter(|path| !["", ".", "/workspace"].contains(&path.trim_end_matches('/')));
        let folder = folder.map(|path| Workspace::normal_path(&path)).transpose()?;
        let within = |path: &str| {
            folder.as_ref().is_none_or(|folder| {
                path.strip_prefix(folder)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            })
        };
        let search =
            self.search.map(|search| search.to_lowercase()).filter(|search| !search.is_empty());
        // A search shows too little of a file to count as reading it.
        let (workspace, mut lines) = (&workspace.unwatched(), Vec::new());
        for file in workspace.list().await?.into_iter().filter(|file| within(&file.path)) {
            if search.as_ref().is_none_or(|search| file.path.to_lowercase().contains(search)) {
                lines.push(format!("{} ({} bytes)", file.path, file.size));
            }
            if let Some(search) = search.clone() {
                let found = with_bytes(workspace, &file.path, move |bytes| {
                    Ok(search_file(&bytes, &search))
                })
                .await;
                lines.extend(
                    found
                        .unwrap_or_default()
                        .into_iter()
                        .map(|line| format!("{}:{line}", file.path)),
                );
            }
            if lines.len() > MAX_LISTED {
                lines.truncate(MAX_LISTED);
                lines.push("[There are more. Narrow it with `path` or `search`.]".into());
                break;
            }
        }
        Ok(ToolResult::text(if lines.is_empty() {
            "Nothing found.".into()
        } else {
            lines.join("\n")
        }))
    }
}

/// Returns the matching lines with their numbers. A text file that cannot be decoded gets a note
/// instead, so that the model does not take the lack of matches for an answer.
fn search_file(bytes: &[u8], search: &str) -> Vec<String> {
    match decode(bytes, None) {
        Ok(text) => lines_with(&text, search),
        Err(DecodeError::NotText { has_nul: true, .. }) => Vec::new(),
        Err(_) => {
            vec![" [Not searched, since it is not UTF-8. Use read_file with `encoding`.]".into()]
        }
    }
}

fn lines_with(text: &str, search: &str) -> Vec<String> {
    let found = (1..).zip(text.lines()).filter(|(_, line)| line.to_lowercase().contains(search));
    found
        .take(MAX_LISTED + 1)
        .map(|(number, line)| format!("{number}: {}", excerpt(line.trim(), 120)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// "товар" in Windows-1251.
    const CYRILLIC: &[u8] = b"\xf2\xee\xe2\xe0\xf0";
    const UTF16: &[u8] = b"\xff\xfeh\0i\0";
    const BINARY: &[u8] = b"\x89PNG\0\0";

    fn message(result: Result<String, Failure>) -> String {
        result.unwrap_or_else(|Failure(why)| why)
    }

    #[test]
    fn only_utf8_can_be_edited() {
        assert_eq!(message(decode_to_edit("\u{feff}é".as_bytes())), "é");
        for bytes in [CYRILLIC, UTF16] {
            assert!(message(decode_to_edit(bytes)).contains("would change its encoding"));
        }
    }

    #[test]
    fn a_search_reports_the_text_files_that_it_could_not_read() {
        assert_eq!(search_file(UTF16, "hi"), ["1: hi"]);
        assert!(search_file(CYRILLIC, "a")[0].contains("Not searched"));
        assert!(search_file(BINARY, "png").is_empty());
    }
}
