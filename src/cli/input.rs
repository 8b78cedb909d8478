//! Reads and checks the files and values that commands are given.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use clap::{Args, builder::PossibleValuesParser};
use ghostswarm_protocol::{ConfigError, StrategyName, Usd, text};
use ghostswarm_server::{http, http::JobRequest};
use serde_json::{Map, Value};

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Args, Clone, Default)]
pub struct TextEncoding {
    /// The encoding of the text that is read, like windows-1251 [default: UTF-8, or as a byte order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding_label)]
    pub encoding: Option<String>,
}

impl TextEncoding {
    /// Decodes `bytes`. The error continues a sentence that starts with the name of the input.
    pub fn decode(&self, bytes: &[u8]) -> Result<String, String> {
        text::decode(bytes, self.encoding.as_deref()).map_err(|error| error.with_hint("--encoding"))
    }
}

fn encoding_label(label: &str) -> Result<String, &'static str> {
    text::encoding_for_label(label)
        .map(|_| label.to_owned())
        .map_err(|_| "write a name like utf-8, windows-1251 or shift_jis")
}

pub fn strategies() -> PossibleValuesParser {
    PossibleValuesParser::new(StrategyName::selectable().into_iter().map(StrategyName::as_str))
}

pub fn dollars(text: &str) -> Result<Usd, &'static str> {
    text.parse::<f64>().map_err(|_| "write a number, like 0.25")?.try_into()
}

/// Reads a file, or standard input if the path is `-`.
pub fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    let mut fill = |source: &mut dyn Read| source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    let length = if path == "-" {
        fill(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| fill(&mut file))
    };
    match length {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => Ok(bytes),
        Ok(_) => Err(ConfigError(format!(
            "{} is larger than {} MiB, the most that this command reads",
            path.display(),
            MAX_FILE_BYTES >> 20
        ))),
        Err(error) => Err(ConfigError(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Reads a job file, and checks that it is a valid job request.
pub fn job(path: &Path) -> Result<Map<String, Value>, ConfigError> {
    let bytes = read(path)?;
    http::parse_json::<JobRequest>(&bytes)
        .and_then(|_| http::parse_json(&bytes))
        .map_err(|error| ConfigError(format!("{}: {error}", path.display())))
}

/// Refuses an output path that cannot be written or would overwrite an input, before any results
/// are paid for.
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

pub fn read_text(path: &Path, encoding: &TextEncoding) -> Result<String, ConfigError> {
    let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
    encoding.decode(&read(path)?).map_err(|error| ConfigError(format!("{name} {error}")))
}
