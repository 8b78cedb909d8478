//! `ghostswarm backup` and `ghostswarm restore`.

use std::{
    fs::{self, File},
    io::{self, BufWriter, IsTerminal, Read, Write},
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use ghostswarm_protocol::{ConfigError, to_json};
use tokio::sync::oneshot;

use super::watch::Signals;
use crate::{
    backup,
    backup::{Contents, Scratch, sync_folder},
    config::Sources,
    home::{Home, RESTORING},
};

const STANDARD_STREAM: &str = "-";

#[derive(Args)]
pub struct Backup {
    /// The archive to write, or to replace if it is a backup; `-` is standard output
    file: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Restore {
    /// The archive to read; `-` is standard input
    file: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

impl Backup {
    pub async fn run(mut self, home: Home, sources: Sources) -> Result<()> {
        let folder = home.0.display().to_string();
        ensure!(
            home.database().try_exists().with_context(|| format!("cannot read {folder}"))?,
            "{folder} holds no database, so there is nothing to back up; give the server's --data-dir"
        );
        if sources.file_required && !is_inside(&sources.file, &home) {
            tracing::warn!(
                "the config {} is outside the data folder, so it is not in the backup",
                sources.file.display()
            );
        }
        if self.file == Path::new(STANDARD_STREAM) {
            if io::stdout().is_terminal() {
                bail!(ConfigError("a backup is not text; send it to a file or a pipe".into()));
            }
            let scratch = Scratch::new_in(&home.0)?;
            let room = scratch.path().to_owned();
            let pack = move || backup::pack(&home, &room, BufWriter::new(io::stdout()));
            eprintln!("{}", summary(&stoppable(pack).await?, self.json, "Backed up", &folder));
            return Ok(());
        }

        if self.file.is_symlink() {
            self.file = self.file.canonicalize().unwrap_or(self.file);
        }
        let (file, beside) = (self.file.display(), self.place(&home)?);
        let scratch = Scratch::new_in(&beside)?;
        let (room, draft) =
            (scratch.path().to_owned(), tempfile::NamedTempFile::new_in(scratch.path())?);
        let out = BufWriter::new(draft.reopen()?);
        let contents = stoppable(move || backup::pack(&home, &room, out)).await;
        let contents = contents.with_context(|| format!("{file} is not written"))?;
        draft.as_file().sync_all().with_context(|| format!("cannot write {file}"))?;
        draft.persist(&self.file).with_context(|| format!("cannot write {file}"))?;
        sync_folder(&beside)?;
        let summary = summary(&contents, self.json, "Backed up", &format!("{folder} to {file}"));
        Ok(writeln!(io::stdout(), "{summary}")?)
    }

    /// The folder of the file, if writing it there can harm nothing.
    fn place(&self, home: &Home) -> Result<PathBuf> {
        let refuse = |why| Err(ConfigError(format!("{} {why}", self.file.display())).into());
        if is_inside(&self.file, home) {
            return refuse("is inside the data folder; put the backup somewhere else");
        }
        match fs::metadata(&self.file) {
            Ok(old) if !old.is_file() => refuse("is not a file; name one, or `-` for a pipe"),
            Ok(old) if old.len() > 0 && !backup::is_backup(&self.file) => {
                refuse("exists and is not a backup, so it is not replaced")
            }
            _ => folder_of(&self.file),
        }
    }
}

impl Restore {
    pub async fn run(self, home: Home) -> Result<()> {
        let (file, folder) = (self.file.display(), home.0.display());
        let from: Box<dyn Read + Send> = if self.file == Path::new(STANDARD_STREAM) {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&self.file).with_context(|| format!("cannot read {file}"))?)
        };
        // Entering leaves locks behind, which somebody else's folder should be spared.
        if !home.was_entered() {
            refuse_unless_empty(&home)?;
        }
        let starting = home.enter()?;
        ensure!(
            !starting.is_in_use()?,
            "{folder} is in use by a running ghostswarm; give an empty folder with --data-dir"
        );
        refuse_unless_empty(&home)?;

        let stage = home.0.join(RESTORING);
        let _ = fs::remove_dir_all(&stage);
        fs::create_dir(&stage).with_context(|| format!("cannot write in {folder}"))?;
        let into = stage.clone();
        let contents = stoppable(move || backup::unpack(from, &into)).await;
        let contents = contents
            .inspect_err(|_| drop(fs::remove_dir_all(&stage)))
            .with_context(|| format!("nothing is restored from {file}"))?;
        starting.reset_retention();
        for entry in fs::read_dir(&stage)?.collect::<io::Result<Vec<_>>>()? {
            fs::rename(entry.path(), home.0.join(entry.file_name()))?;
        }
        sync_folder(&home.0)?;
        fs::remove_dir(&stage)?;
        sync_folder(&home.0)?;
        let summary = summary(&contents, self.json, "Restored", &format!("{file} to {folder}"));
        Ok(writeln!(io::stdout(), "{summary}")?)
    }
}

fn refuse_unless_empty(home: &Home) -> Result<()> {
    for entry in fs::read_dir(&home.0).into_iter().flatten() {
        let name = entry?.file_name().to_string_lossy().into_owned();
        ensure!(
            Home::is_fixture(&name) || name == RESTORING,
            "{} is not empty (it holds {name}); move it aside, or give another --data-dir",
            home.0.display()
        );
    }
    Ok(())
}

fn folder_of(file: &Path) -> Result<PathBuf> {
    let file = std::path::absolute(file)?;
    Ok(file.parent().unwrap_or(&file).to_owned())
}

fn is_inside(file: &Path, home: &Home) -> bool {
    let folder = folder_of(file).ok().and_then(|folder| folder.canonicalize().ok());
    folder.zip(home.0.canonicalize().ok()).is_some_and(|(folder, home)| folder.starts_with(home))
}

/// Does blocking work until a signal comes, so that the caller can still clear up after it.
async fn stoppable(work: impl FnOnce() -> Result<Contents> + Send + 'static) -> Result<Contents> {
    let (mut signals, (done, result)) = (Signals::listen()?, oneshot::channel());
    thread::spawn(move || drop(done.send(work())));
    tokio::select! {
        result = result => result?,
        () = signals.stop() => bail!("stopped by a signal"),
    }
}

fn summary(contents: &Contents, json: bool, did: &str, what: &str) -> String {
    let Contents { taken_at, files, bytes, .. } = contents;
    let (size, time) = (ByteSize(*bytes).display().si(), taken_at.format("%F %T UTC"));
    let plural = if *files == 1 { "" } else { "s" };
    if json {
        to_json(contents)
    } else {
        format!("{did} {what}: {files} file{plural}, {size}, as of {time}")
    }
}
