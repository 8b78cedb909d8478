//! Reads the chat's input, from a line editor with a history or from a pipe.

use std::{
    fs::File,
    io::{self, BufRead, IsTerminal, Read},
    path::PathBuf,
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use console::style;
use rustyline::{
    Behavior, CompletionType, Config, Editor, Helper,
    completion::Completer,
    error::ReadlineError,
    highlight::Highlighter,
    hint::Hinter,
    history::FileHistory,
    validate::{ValidationContext, ValidationResult, Validator},
};
use tokio::sync::oneshot;

use super::commands::COMMANDS;
use crate::{
    cli::{input::TextEncoding, keyboard::TerminalModes},
    data_dir::{CHAT_HISTORY, DataDir},
};

const HISTORY_LINES: usize = 1000;
const MAX_PIPED_LINE_BYTES: u64 = 16 << 20;
const PROMPT: &str = "> ";

/// A line, or `None` at the end of the input.
type Input = Result<Option<String>>;

/// Reads lines on a thread, and only on request, so that an approval prompt can use the keyboard in
/// between. The thread is never joined, so the command can exit while it waits for input.
pub struct Prompt {
    requests: mpsc::Sender<oneshot::Sender<Input>>,
    pending: Option<oneshot::Receiver<Input>>,
    _modes: TerminalModes,
}

impl Prompt {
    /// Without `keeps_history`, the history lasts only for this session.
    pub fn interactive(data_dir: &DataDir, keeps_history: bool) -> Result<Self> {
        let config = Config::builder()
            .max_history_size(HISTORY_LINES)?
            .history_ignore_space(true)
            .completion_type(CompletionType::List)
            .behavior(if io::stdout().is_terminal() {
                Behavior::Stdio
            } else {
                Behavior::PreferTerm
            });
        let mut editor = Editor::with_config(config.build())?;
        editor.set_helper(Some(LineHelper));
        let load = |file: PathBuf| Ok(editor.load_history(&file).map(|()| file)?);
        let mut history = keeps_history
            .then(|| history_file(data_dir).and_then(load))
            .and_then(|loaded| loaded.inspect_err(warn).ok());
        Ok(Self::of(move || edit(&mut editor, &mut history)))
    }

    pub fn piped(encoding: TextEncoding) -> Self {
        Self::of(move || {
            let mut line = Vec::new();
            io::stdin().lock().take(MAX_PIPED_LINE_BYTES + 1).read_until(b'\n', &mut line)?;
            let mebibytes = MAX_PIPED_LINE_BYTES >> 20;
            ensure!(line.len() as u64 <= MAX_PIPED_LINE_BYTES, "a line is over {mebibytes} MiB");
            let decode = || {
                encoding
                    .decode(&line)
                    .map_err(|why| anyhow!("a line {}", why.replacen(" (line 1)", "", 1)))
            };
            (!line.is_empty()).then(decode).transpose()
        })
    }

    fn of(mut read: impl FnMut() -> Input + Send + 'static) -> Self {
        let (requests, receiver) = mpsc::channel::<oneshot::Sender<Input>>();
        thread::spawn(move || receiver.into_iter().for_each(|reply| drop(reply.send(read()))));
        Self { requests, pending: None, _modes: TerminalModes::save() }
    }

    /// Returns the next line. The future is safe to cancel.
    pub async fn next(&mut self) -> Input {
        let pending = self.pending.get_or_insert_with(|| {
            let (reply, pending) = oneshot::channel();
            let _ = self.requests.send(reply);
            pending
        });
        let input = pending.await;
        self.pending = None;
        input.context("the line editor has died")?
    }
}

/// Returns the path of the history file. A missing file is created, readable only by this user.
fn history_file(data_dir: &DataDir) -> Result<PathBuf> {
    drop(data_dir.lock_for_start()?);
    let (path, mut options) = (data_dir.0.join(CHAT_HISTORY), File::options());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let made = options.create(true).append(true).open(&path);
    made.with_context(|| format!("cannot open {}", path.display())).map(|_| path)
}

fn warn(error: &anyhow::Error) {
    tracing::warn!("the history of this chat will not be saved: {error:#}");
}

fn edit(editor: &mut Editor<LineHelper, FileHistory>, history: &mut Option<PathBuf>) -> Input {
    let line = match editor.readline(&(PROMPT, style(PROMPT).cyan().bold().to_string())) {
        Ok(line) => line,
        Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
        Err(ReadlineError::Eof) => return Ok(None),
        Err(error) => return Err(error).context("cannot read from the terminal"),
    };
    editor.add_history_entry(&line)?;
    history
        .take_if(|file| editor.append_history(file).map_err(|error| warn(&error.into())).is_err());
    Ok(Some(line.replace("\\\n", "\n")))
}

/// Completes the names of commands, and lets a line go on after a backslash.
struct LineHelper;

impl Helper for LineHelper {}

impl Highlighter for LineHelper {}

impl Hinter for LineHelper {
    type Hint = String;
}

impl Completer for LineHelper {
    type Candidate = &'static str;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<&'static str>)> {
        let names = COMMANDS.iter().map(|(name, ..)| *name);
        Ok((0, names.filter(|name| cursor > 0 && name.starts_with(&line[..cursor])).collect()))
    }
}

impl Validator for LineHelper {
    fn validate(&self, typed: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let continues = typed.input().ends_with('\\');
        Ok(if continues { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}
