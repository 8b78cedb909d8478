//! The files and amounts that commands are given.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use ghostswarm_protocol::{ConfigError, Files, Usd, text};
use ghostswarm_runs::sandbox::Workspace;
use ghostswarm_server::{http, http::JobRequest};
use serde_json::{Map, Value};

const LARGEST_FILE: u64 = 64 << 20;

pub fn dollars(text: &str) -> Result<Usd, &'static str> {
    text.parse::<f64>().map_err(|_| "write a number, like 0.25")?.try_into()
}

/// `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    let mut fill = |source: &mut dyn Read| source.take(LARGEST_FILE + 1).read_to_end(&mut bytes);
    let length = if path == "-" {
        fill(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| fill(&mut file))
    };
    match length {
        Ok(length) if length as u64 <= LARGEST_FILE => Ok(bytes),
        Ok(_) => Err(ConfigError(format!(
            "{} is larger than {} MiB, the most that this command reads",
            path.display(),
            LARGEST_FILE >> 20
        ))),
        Err(error) => Err(ConfigError(format!("cannot read {}: {error}", path.display()))),
    }
}

/// The fields of a job file, which a job must be able to have.
pub fn job(path: &Path) -> Result<Map<String, Value>, ConfigError> {
    let bytes = read(path)?;
    http::parse_json::<JobRequest>(&bytes)
        .and_then(|_| http::parse_json(&bytes))
        .map_err(|error| ConfigError(format!("{}: {error}", path.display())))
}

/// Refuses a path for results now, which would otherwise fail or do harm once they are paid for.
pub fn check_output<'a>(
    path: &Path,
    flag: &str,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<(), ConfigError> {
    let is_input = |input: &Path| {
        path.canonicalize().is_ok_and(|path| input.canonicalize().ok() == Some(path))
    };
    let why = if path.is_dir() {
        "is a folder"
    } else if path.parent().is_some_and(|folder| folder != "" && !folder.is_dir()) {
        "is in a folder that does not exist"
    } else if inputs.into_iter().any(is_input) {
        "would overwrite the input"
    } else {
        return Ok(());
    };
    Err(ConfigError(format!("the {flag} {} {why}; give another --{flag}", path.display())))
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
    text::decode(&read(path)?).map_err(|error| ConfigError(format!("{name} {error}")))
}

/// Local files as a run's workspace. One that lies outside this folder keeps only its name.
pub fn files(paths: &[PathBuf]) -> Result<Files, ConfigError> {
    let mut files = Files::new();
    for path in paths {
        let inside = path
            .to_str()
            .filter(|_| path.is_relative())
            .and_then(|path| Workspace::normal_path(path).ok());
        let name =
            inside.unwrap_or_else(|| path.file_name().unwrap_or_default().to_string_lossy().into());
        if files.insert(name.clone(), read_text(path)?).is_some() {
            return Err(ConfigError(format!("two files would both be {name} in the workspace")));
        }
    }
    Ok(files)
}
