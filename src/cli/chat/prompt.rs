//! Where the lines come from: a line editor with a history, or a pipe.

use std::{
    fs::File,
    io::{self, BufRead, IsTerminal, Read},
    path::PathBuf,
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use console::style;
use ghostswarm_protocol::text;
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
use crate::{cli::keyboard::Modes, command_files::CHAT_HISTORY, home::Home};

const HISTORY_LINES: usize = 1000;
const LONGEST_PIPED_LINE: u64 = 16 << 20;
const MARK: &str = "> ";

/// `None` is the end of the input.
type Input = Result<Option<String>>;

/// It reads only when asked, so that in between an approval has the keyboard. Its thread is never
/// joined, so that the command can end while it waits.
pub struct Prompt {
    wanted: mpsc::Sender<oneshot::Sender<Input>>,
    coming: Option<oneshot::Receiver<Input>>,
    _modes: Modes,
}

impl Prompt {
    /// Without `keeps_history`, the history lasts only for this session.
    pub fn typed(home: &Home, keeps_history: bool) -> Result<Self> {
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
        editor.set_helper(Some(Assistant));
        let load = |file: PathBuf| Ok(editor.load_history(&file).map(|()| file)?);
        let mut history = keeps_history
            .then(|| history_file(home).and_then(load))
            .and_then(|loaded| loaded.inspect_err(warn).ok());
        Ok(Self::of(move || edit(&mut editor, &mut history)))
    }

    pub fn piped() -> Self {
        Self::of(|| {
            let mut line = Vec::new();
            io::stdin().lock().take(LONGEST_PIPED_LINE + 1).read_until(b'\n', &mut line)?;
            let mebibytes = LONGEST_PIPED_LINE >> 20;
            ensure!(line.len() as u64 <= LONGEST_PIPED_LINE, "a line is over {mebibytes} MiB");
            let decode = || text::decode(&line).map_err(|_| anyhow!("a line is not UTF-8 text"));
            (!line.is_empty()).then(decode).transpose()
        })
    }

    fn of(mut read: impl FnMut() -> Input + Send + 'static) -> Self {
        let (wanted, wishes) = mpsc::channel::<oneshot::Sender<Input>>();
        thread::spawn(move || wishes.into_iter().for_each(|reply| drop(reply.send(read()))));
        Self { wanted, coming: None, _modes: Modes::save() }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Input {
        let coming = self.coming.get_or_insert_with(|| {
            let (reply, coming) = oneshot::channel();
            let _ = self.wanted.send(reply);
            coming
        });
        let input = coming.await;
        self.coming = None;
        input.context("the line editor has died")?
    }
}

/// Makes the file, readable only by this user, if there is none.
fn history_file(home: &Home) -> Result<PathBuf> {
    drop(home.enter()?);
    let (path, mut options) = (home.0.join(CHAT_HISTORY), File::options());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let made = options.create(true).append(true).open(&path);
    made.with_context(|| format!("cannot open {}", path.display())).map(|_| path)
}

fn warn(error: &anyhow::Error) {
    tracing::warn!("the history of this chat will not be saved: {error:#}");
}

fn edit(editor: &mut Editor<Assistant, FileHistory>, history: &mut Option<PathBuf>) -> Input {
    let line = match editor.readline(&(MARK, style(MARK).cyan().bold().to_string())) {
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
struct Assistant;

impl Helper for Assistant {}

impl Highlighter for Assistant {}

impl Hinter for Assistant {
    type Hint = String;
}

impl Completer for Assistant {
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

impl Validator for Assistant {
    fn validate(&self, typed: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let goes_on = typed.input().ends_with('\\');
        Ok(if goes_on { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}
