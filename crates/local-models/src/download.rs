//! Getting a model's files: from a folder, the user's cache, or Hugging Face.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use ghostswarm_net as net;
use ghostswarm_net::web_url;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{
    Method, RequestBuilder, Response, StatusCode, Url, header::RETRY_AFTER, redirect::Policy,
};
use sha2::{Digest, Sha256};

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const WEIGHTS: &str = "model.safetensors";
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_RETRIES: usize = 4;
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);
const MAX_RENAMES: usize = 5;

/// Where a model's files are, or will be.
pub struct Source {
    pub folder: PathBuf,
    /// `None` for a folder that the user named.
    repository: Option<String>,
    layout: &'static Layout,
}

/// The files that one kind of model needs, and what an error about them tells the user to change.
struct Layout {
    json_files: &'static [&'static str],
    /// The names that the weights may have, the preferred one first.
    weights: &'static [&'static str],
    setting: &'static str,
    alternative: &'static str,
}

const CHAT: Layout = Layout {
    json_files: &[CONFIG, TOKENIZER],
    weights: &[WEIGHTS],
    setting: "`builtin.model`",
    alternative: "use a model server with --upstream-url",
};

const EMBEDDER: Layout = Layout {
    json_files: &[TOKENIZER],
    weights: &["onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx"],
    setting: "`builtin.embedder`",
    alternative: "set `memory.embedder` to `pool` or `none`",
};

const WHISPER: Layout = Layout {
    setting: "`speech.whisper`",
    alternative: "add a node with `pool = \"speech\"`",
    ..CHAT
};

impl Layout {
    fn weights_names(&self) -> String {
        self.weights.join(" or ")
    }

    fn advice(&self) -> String {
        let (json_files, weights) = (self.json_files.join(", "), self.weights_names());
        format!(
            "set {} to a repository or folder with {json_files} and {weights}, or {}",
            self.setting, self.alternative
        )
    }
}

impl Source {
    pub fn of(name: &str) -> Result<Self> {
        Self::new(name, &CHAT)
    }

    pub fn of_embedder(name: &str) -> Result<Self> {
        Self::new(name, &EMBEDDER)
    }

    pub fn of_whisper(name: &str) -> Result<Self> {
        Self::new(name, &WHISPER)
    }

    fn new(name: &str, layout: &'static Layout) -> Result<Self> {
        let is_part = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        if Path::new(name).is_dir() {
            return Ok(Self { folder: name.into(), repository: None, layout });
        }
        let is_repository =
            name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model));
        ensure!(
            is_repository,
            "{} is `{name}`, which is neither a folder nor a repository like owner/model",
            layout.setting
        );
        let folders = directories::ProjectDirs::from("", "", "ghostswarm")
            .context("this user has no cache folder; set HOME")?;
        Ok(Self {
            folder: folders.cache_dir().join("models").join(name.replace('/', "--")),
            repository: Some(name.into()),
            layout,
        })
    }

    /// Says whether the files are present, without fetching them.
    pub fn describe(&self) -> Result<String> {
        Ok(match self.to_download()? {
            Some(_) => format!("will be downloaded to {} on first use", self.folder.display()),
            None => format!("is in {}", self.folder.display()),
        })
    }

    /// Downloads the files unless they are present, and returns the path of the weights. This
    /// blocks.
    pub fn fetch(&self) -> Result<PathBuf> {
        if let Some(repository) = self.to_download()? {
            self.download(repository).map_err(|error| {
                anyhow!(
                    "{repository} is not in the cache, and downloading it failed: {error:#}. Connect to the internet once, {}",
                    self.layout.advice()
                )
            })?;
        }
        self.weights().context("the model's weights were deleted while it was loading")
    }

    /// The repository to download, if a file is missing. For a user's folder that is an error.
    fn to_download(&self) -> Result<Option<&str>> {
        let repository = |missing| {
            let (folder, advice) = (self.folder.display(), self.layout.advice());
            self.repository
                .as_deref()
                .with_context(|| format!("the folder {folder} has no {missing}; {advice}"))
        };
        self.missing().map(repository).transpose()
    }

    fn missing(&self) -> Option<String> {
        match self.layout.json_files.iter().find(|file| !self.folder.join(file).is_file()) {
            Some(file) => Some(file.to_string()),
            None => self.weights().is_none().then(|| self.layout.weights_names()),
        }
    }

    fn weights(&self) -> Option<PathBuf> {
        self.layout.weights.iter().map(|file| self.folder.join(file)).find(|path| path.is_file())
    }

    /// Downloads beside the folder and then renames, so the folder appears whole or not at all.
    fn download(&self, repository: &str) -> Result<()> {
        let partial = self.folder.with_added_extension("partial");
        fs::create_dir_all(self.folder.parent().unwrap_or(&self.folder))
            .with_context(|| format!("cannot make {}", self.folder.display()))?;
        let lock = fs::File::create(self.folder.with_added_extension("lock"))?;
        lock.lock()?;
        if self.missing().is_none() {
            return Ok(());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let fetched =
            runtime.block_on(fetch_all(repository, self.layout, &partial)).and_then(|()| {
                // An earlier copy that lacks a file may be in the way.
                let _ = fs::remove_dir_all(&self.folder);
                Ok(fs::rename(&partial, &self.folder)?)
            });
        let _ = fs::remove_dir_all(&partial);
        fetched
    }
}

async fn fetch_all(repository: &str, layout: &Layout, folder: &Path) -> Result<()> {
    let (weights, head) = find_weights(repository, layout).await?;
    let header = |name| {
        head.headers()
            .get(name)?
            .to_str()
            .ok()
            .map(|value| value.trim_start_matches("W/").trim_matches('"'))
    };
    let commit = header("x-repo-commit").unwrap_or("main");
    let checksum = header("x-linked-etag").or(header("etag")).filter(|tag| tag.len() == 64);
    let checksum = checksum.with_context(|| format!("the hub gives no SHA-256 for {weights}"))?;

    tracing::warn!("downloading {repository}; this happens once");
    for &file in layout.json_files.iter().chain([&weights]) {
        let response = request(Method::GET, repository, commit, file, Policy::default).await?;
        let path = folder.join(file);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        let digest = save(succeeded(response, file)?, &path, file).await?;
        if file == weights {
            ensure!(
                digest == checksum,
                "{file} arrived damaged: its SHA-256 is {digest}, not {checksum}"
            );
        } else {
            serde_json::from_slice::<serde::de::IgnoredAny>(&fs::read(path)?)
                .with_context(|| format!("{file} arrived damaged"))?;
        }
    }
    Ok(())
}

/// Finds the first weights file that the repository has.
async fn find_weights(repository: &str, layout: &Layout) -> Result<(&'static str, Response)> {
    for &file in layout.weights {
        let head = request(Method::HEAD, repository, "main", file, only_renames).await?;
        if head.status() != StatusCode::NOT_FOUND {
            return Ok((file, succeeded(head, file)?));
        }
    }
    Err(anyhow!("the hub has no {} for it", layout.weights_names()))
}

/// Follows the redirect of a renamed repository, which names the same file on the hub. The redirect
/// to the file's storage is not followed, because only the hub names the commit and the checksum.
fn only_renames() -> Policy {
    Policy::custom(|attempt| {
        let file = |url: &Url| {
            let (_, file) = url.path().split_once("/resolve/")?;
            Some((url.origin(), file.to_owned()))
        };
        let is_rename = attempt.previous().first().and_then(file) == file(attempt.url());
        if is_rename && attempt.previous().len() <= MAX_RENAMES {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

/// Sends a request, and repeats it a few times while the hub is busy.
async fn request(
    method: Method,
    repository: &str,
    revision: &str,
    file: &str,
    redirects: fn() -> Policy,
) -> Result<Response> {
    let hub = env::var("HF_ENDPOINT")
        .ok()
        .filter(|hub| !hub.is_empty())
        .unwrap_or_else(|| "https://huggingface.co".into());
    let url =
        web_url(&format!("{}/{repository}/resolve/{revision}/{file}", hub.trim_end_matches('/')))
            .context("HF_ENDPOINT is not a URL")?;
    let host = url.host_str().unwrap_or_default().to_owned();
    let client = net::builder(&url).redirect(redirects()).read_timeout(READ_TIMEOUT).build()?;
    let token = env::var("HF_TOKEN").ok().filter(|token| !token.is_empty());
    let mut waits = ExponentialBuilder::new().with_max_times(MAX_RETRIES).build();
    loop {
        let request = client.request(method.clone(), url.clone());
        let request = token.iter().fold(request, RequestBuilder::bearer_auth);
        let sent = request.send().await;
        let response =
            sent.map_err(|error| anyhow!("cannot reach {host}: {}", net::cause(error)))?;
        let status = response.status();
        let is_busy = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        let Some(wait) = waits.next().filter(|_| is_busy) else { return Ok(response) };
        let asked =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let wait = asked.map_or(wait, Duration::from_secs).min(MAX_RETRY_WAIT);
        tracing::warn!("{host} answered {status} for {file}; trying again in {wait:?}");
        tokio::time::sleep(wait).await;
    }
}

fn succeeded(response: Response, file: &str) -> Result<Response> {
    let host = response.url().host_str().unwrap_or_default();
    ensure!(response.status().as_u16() < 400, "{host} answered {} for {file}", response.status());
    Ok(response)
}

/// Saves a response to a file with a progress bar, and returns the SHA-256 of its bytes.
async fn save(mut response: Response, path: &Path, label: &'static str) -> Result<String> {
    let style = ProgressStyle::with_template(
        "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
    )?;
    let bar = ProgressBar::new(response.content_length().unwrap_or_default())
        .with_style(style)
        .with_message(label);
    let (mut file, mut digest) = (fs::File::create(path)?, Sha256::new());
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| anyhow!("{label} broke off: {}", net::cause(error)))?
    {
        file.write_all(&chunk).with_context(|| format!("cannot write {}", path.display()))?;
        digest.update(&chunk);
        bar.inc(chunk.len() as u64);
    }
    file.sync_all()?;
    bar.finish_and_clear();
    Ok(hex::encode(digest.finalize()))
}
