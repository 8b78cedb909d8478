//! Reads the files and folders that `--files` and `--check-files` name.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ghostswarm_adapters::documents::Documents;
use ghostswarm_protocol::{
    ConfigError, FileContent, Files, TextFiles,
    ports::{DocumentReader, InputFile},
};
use ghostswarm_runs::sandbox::Workspace;
use walkdir::WalkDir;

use super::input::{self, TextEncoding};

const MAX_FILES: usize = 10_000;
const MAX_TOTAL_BYTES: u64 = 64 << 20;
/// A repository's history is large, and its config may hold credentials.
const SKIPPED_FOLDER: &str = ".git";

/// Local files, by the path that each gets in the workspace.
pub struct LocalFiles {
    files: BTreeMap<String, PathBuf>,
    /// The workspace paths of the files that were named themselves, and not through a folder.
    pub named: Vec<String>,
    /// The workspace paths of the folders that were named.
    pub folders: Vec<String>,
    bytes: u64,
}

impl LocalFiles {
    /// Finds the files. A file or folder outside the current folder keeps only its own name.
    pub fn find(paths: &[PathBuf]) -> Result<Self, ConfigError> {
        let mut found =
            Self { files: BTreeMap::new(), named: Vec::new(), folders: Vec::new(), bytes: 0 };
        for path in paths {
            let name = workspace_path(path);
            if path.is_dir() {
                found.add_folder(path, &name)?;
                found.folders.push(name);
            } else {
                let name = found.add(path, &name)?;
                found.named.extend((!found.named.contains(&name)).then_some(name));
            }
        }
        Ok(found)
    }

    fn add_folder(&mut self, folder: &Path, name: &str) -> Result<(), ConfigError> {
        let root = folder.canonicalize().map_err(|error| cannot_give(folder, error))?;
        let walk = WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
        let mut is_empty = true;
        for entry in walk.filter_entry(|entry| entry.file_name() != SKIPPED_FOLDER) {
            let entry = entry.map_err(|error| cannot_give(folder, error))?;
            let path = entry.path();
            // The user has not seen the target of a link, and may not want it sent.
            if entry.path_is_symlink() && !path.canonicalize().is_ok_and(|it| it.starts_with(&root))
            {
                return Err(cannot_give(path, "it is a link that leads out of its folder"));
            }
            if entry.file_type().is_file() {
                let inner = path.strip_prefix(folder).ok().and_then(with_slashes);
                let inner = inner.ok_or_else(|| cannot_give(path, "its name is not UTF-8"))?;
                self.add(path, &format!("{name}/{inner}"))?;
                is_empty = false;
            } else if !entry.file_type().is_dir() {
                return Err(cannot_give(path, "it is not a regular file"));
            }
        }
        if is_empty { Err(cannot_give(folder, "it holds no file")) } else { Ok(()) }
    }

    fn add(&mut self, path: &Path, name: &str) -> Result<String, ConfigError> {
        let name = Workspace::normal_path(name).map_err(|error| cannot_give(path, error))?;
        match self.files.insert(name.clone(), path.into()) {
            Some(other) if other.canonicalize().ok() != path.canonicalize().ok() => {
                return Err(ConfigError(format!(
                    "two files would both be {name} in the workspace"
                )));
            }
            Some(_) => {}
            None => self.bytes += path.metadata().map_or(0, |metadata| metadata.len()),
        }
        if self.files.len() > MAX_FILES || self.bytes > MAX_TOTAL_BYTES {
            let most = MAX_TOTAL_BYTES >> 20;
            return Err(cannot_give(
                path,
                format!("the limit is {MAX_FILES} files and {most} MiB in all"),
            ));
        }
        Ok(name)
    }

    /// Reads the files as they are. If an encoding is named, the text files in it become UTF-8.
    pub fn read(&self, encoding: &TextEncoding) -> Result<Files, ConfigError> {
        let read = |(name, path): (&String, &PathBuf)| {
            let file =
                InputFile { name: name.clone(), bytes: input::read(path)?, ..InputFile::default() };
            // A document holds its own encodings, and would be damaged by another.
            let is_document = || {
                Documents.is_formatted(&file) && !file.bytes.trim_ascii_start().starts_with(b"<")
            };
            let converts = encoding.encoding.is_some() && !is_document();
            let text = converts.then(|| encoding.decode(&file.bytes).ok()).flatten();
            let bytes = text.map_or(file.bytes, String::into_bytes);
            Ok((name.clone(), FileContent::new(bytes, is_executable(path))))
        };
        self.files.iter().map(read).collect()
    }

    pub fn read_texts(&self, encoding: &TextEncoding) -> Result<TextFiles, ConfigError> {
        let read = |(name, path): (&String, &PathBuf)| {
            Ok((name.clone(), input::read_text(path, encoding)?))
        };
        self.files.iter().map(read).collect()
    }
}

/// Returns the path that a named file or folder gets in the workspace. The current folder is `.`.
fn workspace_path(path: &Path) -> String {
    let relative = with_slashes(path).filter(|_| path.is_relative());
    if let Some(inside) = relative.and_then(|path| Workspace::normal_path(&path).ok()) {
        return inside;
    }
    let whole = path.canonicalize().unwrap_or_else(|_| path.into());
    if Path::new(".").canonicalize().is_ok_and(|current| current == whole) {
        return ".".into();
    }
    path.file_name().or(whole.file_name()).unwrap_or_default().to_string_lossy().into()
}

fn with_slashes(path: &Path) -> Option<String> {
    Some(path.to_str()?.replace(std::path::MAIN_SEPARATOR, "/"))
}

fn cannot_give(path: &Path, why: impl std::fmt::Display) -> ConfigError {
    ConfigError(format!("cannot give {}: {why}", path.display()))
}

#[cfg(unix)]
fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o100 != 0)
}

#[cfg(not(unix))]
fn is_executable(_: &Path) -> bool {
    false
}
