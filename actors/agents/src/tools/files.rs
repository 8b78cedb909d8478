//! The tools that read and change the workspace. They need no sandbox.

use std::io::Read;

use chrono::DateTime;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use ghostswarm_protocol::{ToolResult, excerpt};
use ghostswarm_runs::sandbox::{Workspace, WorkspaceError};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::spawn_blocking;

use super::{Access, Context, Failure, Typed, toolbox::LONGEST_OUTPUT};

/// A file is held whole while it is read, searched or edited.
const LARGEST_TEXT: u64 = 32_000_000;
const MOST_LISTED: usize = 200;
/// How often an edit is made before it gives way to other calls that keep changing its file.
const EDIT_ATTEMPTS: u32 = 32;

/// A text file, and how it was saved.
struct Text {
    text: String,
    is_utf8: bool,
    has_bom: bool,
}

/// Reads a file as text and hands it to `work`, off the arbiter.
async fn with_text<T: Send + 'static>(
    workspace: &Workspace,
    path: &str,
    work: impl FnOnce(Text) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let (mut file, size) = workspace.open(path).await?;
    if size > LARGEST_TEXT {
        return Err(Failure(format!(
            "the file has {size} bytes, and this tool reads up to {LARGEST_TEXT}; use code"
        )));
    }
    spawn_blocking(move || {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let unmarked = || (if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }, 0);
        let (encoding, bom) = Encoding::for_bom(&bytes).unwrap_or_else(unmarked);
        let text = encoding.decode_without_bom_handling(&bytes[bom..]).0.into_owned();
        if text.contains('\0') {
            return Err(Failure(format!("the file is not text; it has {size} bytes")));
        }
        work(Text { text, is_utf8: encoding == UTF_8, has_bom: bom > 0 })
    })
    .await?
}

/// Read a text file, or some of its lines.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadFile {
    path: String,
    start_line: Option<usize>,
    end_line: Option<usize>,
}

impl Typed for ReadFile {
    const NAME: &str = "read_file";
    const ACCESS: Access = Access::Reads;
    const COMMON: bool = true;

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        const ROOM: usize = LONGEST_OUTPUT - 200;
        let (first, last) =
            (self.start_line.unwrap_or(1).max(1), self.end_line.unwrap_or(usize::MAX));
        with_text(context.workspace, &self.path, move |Text { text, .. }| {
            let total = text.split_inclusive('\n').count();
            if first > total.max(1) || last < first {
                return Err(Failure(format!(
                    "that range is empty; the file has lines 1 to {total}"
                )));
            }
            let (mut output, mut truncated) = (String::new(), false);
            for (number, line) in (1..=last).zip(text.split_inclusive('\n')).skip(first - 1) {
                truncated = output.len() + line.len() > ROOM;
                if truncated {
                    output += &match number == first {
                        true => format!(
                            "{}\n[Line {number} of {total} has {} bytes, and is cut here.]",
                            &line[..line.floor_char_boundary(ROOM)],
                            line.len()
                        ),
                        false => {
                            format!("[The file has {total} lines. Go on with start_line {number}.]")
                        }
                    };
                    break;
                }
                output += line;
            }
            Ok(ToolResult::text(output).with("lines", total).with("truncated", truncated))
        })
        .await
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
    const ACCESS: Access = Access::Writes;
    const COMMON: bool = true;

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
    const ACCESS: Access = Access::Writes;
    const COMMON: bool = true;

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        // This handle saves only over the very version that it has read.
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
    /// The file's text with the edit made.
    async fn edited(self, workspace: &Workspace) -> Result<String, Failure> {
        let Self { path, mut old, mut new, all } = self;
        let edited = with_text(workspace, &path, move |Text { text, is_utf8, has_bom }| {
            let refuse = |why: &str| Err(Failure(why.into()));
            // A model writes plain newlines, whatever the file has.
            if text.contains("\r\n") && !(old.contains('\n') && text.contains(&old)) {
                [old, new] =
                    [old, new].map(|part| part.replace("\r\n", "\n").replace('\n', "\r\n"));
            }
            match text.matches(&old).count() {
                _ if !is_utf8 => refuse(
                    "the file is not UTF-8, and an edit would change its encoding; use code, or write it anew",
                ),
                _ if old.is_empty() => refuse("`old` is empty"),
                0 => refuse("`old` does not occur in the file; read it, and copy the text exactly"),
                count @ 2.. if all != Some(true) => refuse(&format!(
                    "`old` occurs {count} times; give more of the text around it, or set `all`"
                )),
                count if (count * new.len()) as u64 > LARGEST_TEXT => {
                    refuse("the result would be too large")
                }
                _ => {
                    Ok(if has_bom { "\u{feff}" } else { "" }.to_owned() + &text.replace(&old, &new))
                }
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
    const ACCESS: Access = Access::Reads;
    const COMMON: bool = true;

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
                // A file that is not text has no lines to find.
                let found = with_text(workspace, &file.path, move |Text { text, .. }| {
                    Ok(lines_with(&text, &search))
                })
                .await;
                lines.extend(
                    found
                        .unwrap_or_default()
                        .into_iter()
                        .map(|line| format!("{}:{line}", file.path)),
                );
            }
            if lines.len() > MOST_LISTED {
                lines.truncate(MOST_LISTED);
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

fn lines_with(text: &str, search: &str) -> Vec<String> {
    let found = (1..).zip(text.lines()).filter(|(_, line)| line.to_lowercase().contains(search));
    found
        .take(MOST_LISTED + 1)
        .map(|(number, line)| format!("{number}: {}", excerpt(line.trim(), 120)))
        .collect()
}
