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

use super::signals::Signals;
use crate::{
    backup,
    backup::{Contents, ScratchDir, sync_folder},
    config::ConfigSources,
    data_dir::{DataDir, RESTORE_STAGING},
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
    pub async fn run(mut self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let folder = data_dir.0.display().to_string();
        ensure!(
            data_dir.database().try_exists().with_context(|| format!("cannot read {folder}"))?,
            "{folder} holds no database, so there is nothing to back up; give the server's --data-dir"
        );
        if sources.file_required && !is_inside(&sources.file, &data_dir) {
            tracing::warn!(
                "the config {} is outside the data folder, so it is not in the backup",
                sources.file.display()
            );
        }
        if self.file == Path::new(STANDARD_STREAM) {
            if io::stdout().is_terminal() {
                bail!(ConfigError("a backup is not text; send it to a file or a pipe".into()));
            }
            let scratch = ScratchDir::new_in(&data_dir.0)?;
            let scratch_path = scratch.path().to_owned();
            let pack = move || backup::pack(&data_dir, &scratch_path, BufWriter::new(io::stdout()));
            eprintln!(
                "{}",
                summary(&run_until_signal(pack).await?, self.json, "Backed up", &folder)
            );
            return Ok(());
        }

        if self.file.is_symlink() {
            self.file = self.file.canonicalize().unwrap_or(self.file);
        }
        let (file, folder_of_file) = (self.file.display(), self.destination_folder(&data_dir)?);
        let scratch = ScratchDir::new_in(&folder_of_file)?;
        let (scratch_path, temp_file) =
            (scratch.path().to_owned(), tempfile::NamedTempFile::new_in(scratch.path())?);
        let out = BufWriter::new(temp_file.reopen()?);
        let contents = run_until_signal(move || backup::pack(&data_dir, &scratch_path, out)).await;
        let contents = contents.with_context(|| format!("{file} is not written"))?;
        temp_file.as_file().sync_all().with_context(|| format!("cannot write {file}"))?;
        temp_file.persist(&self.file).with_context(|| format!("cannot write {file}"))?;
        sync_folder(&folder_of_file)?;
        let summary = summary(&contents, self.json, "Backed up", &format!("{folder} to {file}"));
        Ok(writeln!(io::stdout(), "{summary}")?)
    }

    /// Returns the folder that the archive goes in, after checking that writing it can destroy
    /// nothing.
    fn destination_folder(&self, data_dir: &DataDir) -> Result<PathBuf> {
        let refuse = |why| Err(ConfigError(format!("{} {why}", self.file.display())).into());
        if is_inside(&self.file, data_dir) {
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
    pub async fn run(self, data_dir: DataDir) -> Result<()> {
        let (file, folder) = (self.file.display(), data_dir.0.display());
        let from: Box<dyn Read + Send> = if self.file == Path::new(STANDARD_STREAM) {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&self.file).with_context(|| format!("cannot read {file}"))?)
        };
        // Taking the start lock creates files, so first refuse a folder that belongs to something
        // else.
        if !data_dir.was_ever_used() {
            refuse_unless_empty(&data_dir)?;
        }
        let start_lock = data_dir.lock_for_start()?;
        ensure!(
            !start_lock.is_in_use()?,
            "{folder} is in use by a running ghostswarm; give an empty folder with --data-dir"
        );
        refuse_unless_empty(&data_dir)?;

        let staging = data_dir.0.join(RESTORE_STAGING);
        let _ = fs::remove_dir_all(&staging);
        fs::create_dir(&staging).with_context(|| format!("cannot write in {folder}"))?;
        let into = staging.clone();
        let contents = run_until_signal(move || backup::unpack(from, &into)).await;
        let contents = contents
            .inspect_err(|_| drop(fs::remove_dir_all(&staging)))
            .with_context(|| format!("nothing is restored from {file}"))?;
        start_lock.reset_retention();
        for entry in fs::read_dir(&staging)?.collect::<io::Result<Vec<_>>>()? {
            fs::rename(entry.path(), data_dir.0.join(entry.file_name()))?;
        }
        sync_folder(&data_dir.0)?;
        fs::remove_dir(&staging)?;
        sync_folder(&data_dir.0)?;
        let summary = summary(&contents, self.json, "Restored", &format!("{file} to {folder}"));
        Ok(writeln!(io::stdout(), "{summary}")?)
    }
}

fn refuse_unless_empty(data_dir: &DataDir) -> Result<()> {
    for entry in fs::read_dir(&data_dir.0).into_iter().flatten() {
        let name = entry?.file_name().to_string_lossy().into_owned();
        ensure!(
            DataDir::is_bookkeeping(&name) || name == RESTORE_STAGING,
            "{} is not empty (it holds {name}); move it aside, or give another --data-dir",
            data_dir.0.display()
        );
    }
    Ok(())
}

fn folder_of(file: &Path) -> Result<PathBuf> {
    let file = std::path::absolute(file)?;
    Ok(file.parent().unwrap_or(&file).to_owned())
}

fn is_inside(file: &Path, data_dir: &DataDir) -> bool {
    let folder = folder_of(file).ok().and_then(|folder| folder.canonicalize().ok());
    folder
        .zip(data_dir.0.canonicalize().ok())
        .is_some_and(|(folder, data_dir)| folder.starts_with(data_dir))
}

/// Runs blocking work on a thread, and returns early at a signal, so that the caller can still
/// clean up.
async fn run_until_signal(
    work: impl FnOnce() -> Result<Contents> + Send + 'static,
) -> Result<Contents> {
    let (mut signals, (done, result)) = (Signals::listen()?, oneshot::channel());
    thread::spawn(move || drop(done.send(work())));
    tokio::select! {
        result = result => result?,
        () = signals.stop() => bail!("stopped by a signal"),
    }
}

fn summary(contents: &Contents, json: bool, verb: &str, what: &str) -> String {
    let Contents { taken_at, files, bytes, .. } = contents;
    let (size, time) = (ByteSize(*bytes).display().si(), taken_at.format("%F %T UTC"));
    let plural = if *files == 1 { "" } else { "s" };
    if json {
        to_json(contents)
    } else {
        format!("{verb} {what}: {files} file{plural}, {size}, as of {time}")
    }
}
