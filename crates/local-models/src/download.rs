//! Getting a model's files: from a folder, the user's cache, or Hugging Face.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use ghostswarm_net as net;
use ghostswarm_net::web_url;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Method, Response, redirect::Policy};
use sha2::{Digest, Sha256};

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const WEIGHTS: &str = "model.safetensors";
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// Where a model's files are, or will be.
pub struct Source {
    pub folder: PathBuf,
    /// `None` for a folder that the user named.
    repository: Option<String>,
    advice: Advice,
}

/// What an error tells the user to change.
struct Advice {
    setting: &'static str,
    alternative: &'static str,
}

impl Source {
    pub fn of(name: &str) -> Result<Self> {
        let alternative = "use a model server with --upstream-url";
        Self::new(name, Advice { setting: "`builtin.model`", alternative })
    }

    pub fn of_embedder(name: &str) -> Result<Self> {
        let alternative = "set `memory.embedder` to `pool` or `none`";
        Self::new(name, Advice { setting: "`builtin.embedder`", alternative })
    }

    pub fn of_whisper(name: &str) -> Result<Self> {
        let alternative = "add a node with `pool = \"speech\"`";
        Self::new(name, Advice { setting: "`speech.whisper`", alternative })
    }

    fn new(name: &str, advice: Advice) -> Result<Self> {
        let is_part = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        if Path::new(name).is_dir() {
            return Ok(Self { folder: name.into(), repository: None, advice });
        }
        let is_repository =
            name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model));
        ensure!(
            is_repository,
            "{} is `{name}`, which is neither a folder nor a repository like owner/model",
            advice.setting
        );
        let folders = directories::ProjectDirs::from("", "", "ghostswarm")
            .context("this user has no cache folder; set HOME")?;
        Ok(Self {
            folder: folders.cache_dir().join("models").join(name.replace('/', "--")),
            repository: Some(name.into()),
            advice,
        })
    }

    /// Whether the files are at hand, without fetching them.
    pub fn describe(&self) -> Result<String> {
        Ok(match self.to_download()? {
            Some(_) => format!("will be downloaded to {} on first use", self.folder.display()),
            None => format!("is in {}", self.folder.display()),
        })
    }

    fn to_download(&self) -> Result<Option<&str>> {
        let repository = |missing| {
            self.repository
                .as_deref()
                .with_context(|| format!("the folder {} has no {missing}", self.folder.display()))
        };
        self.missing().map(repository).transpose()
    }

    fn missing(&self) -> Option<&'static str> {
        [CONFIG, TOKENIZER, WEIGHTS].into_iter().find(|file| !self.folder.join(file).is_file())
    }

    /// Makes sure that the files are there. It blocks.
    pub fn fetch(&self) -> Result<()> {
        let Some(repository) = self.to_download()? else { return Ok(()) };
        let Advice { setting, alternative } = self.advice;
        self.download(repository).map_err(|error| {
            anyhow!(
                "{repository} is not in the cache, and downloading it failed: {error:#}. Connect to the internet once, set {setting} to \
                 a folder with {CONFIG}, {TOKENIZER} and {WEIGHTS}, or {alternative}"
            )
        })
    }

    /// The folder appears whole or not at all.
    fn download(&self, repository: &str) -> Result<()> {
        let partial = self.folder.with_added_extension("partial");
        fs::create_dir_all(self.folder.parent().unwrap_or(&self.folder))
            .with_context(|| format!("cannot make {}", self.folder.display()))?;
        let turn = fs::File::create(self.folder.with_added_extension("lock"))?;
        turn.lock()?;
        if self.missing().is_none() {
            return Ok(());
        }
        fs::create_dir_all(&partial)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let fetched = runtime.block_on(fetch_all(repository, &partial)).and_then(|()| {
            // What is left of a copy that lost a file.
            let _ = fs::remove_dir_all(&self.folder);
            Ok(fs::rename(&partial, &self.folder)?)
        });
        let _ = fs::remove_dir_all(&partial);
        fetched
    }
}

async fn fetch_all(repository: &str, folder: &Path) -> Result<()> {
    // The answer is a redirect to a file server, whose own headers say neither of these.
    let head = request(Method::HEAD, repository, "main", WEIGHTS, Policy::none()).await?;
    let header = |name| {
        head.headers()
            .get(name)?
            .to_str()
            .ok()
            .map(|value| value.trim_start_matches("W/").trim_matches('"'))
    };
    let commit = header("x-repo-commit").unwrap_or("main");
    let checksum = header("x-linked-etag").or(header("etag")).filter(|tag| tag.len() == 64);
    let checksum = checksum.with_context(|| format!("the hub gives no SHA-256 for {WEIGHTS}"))?;

    tracing::warn!("downloading {repository}; this happens once");
    for file in [CONFIG, TOKENIZER, WEIGHTS] {
        let response = request(Method::GET, repository, commit, file, Policy::default()).await?;
        let digest = save(response, &folder.join(file), file).await?;
        if file == WEIGHTS {
            ensure!(
                digest == checksum,
                "{file} arrived damaged: its SHA-256 is {digest}, not {checksum}"
            );
        } else {
            serde_json::from_slice::<serde::de::IgnoredAny>(&fs::read(folder.join(file))?)
                .with_context(|| format!("{file} arrived damaged"))?;
        }
    }
    Ok(())
}

async fn request(
    method: Method,
    repository: &str,
    revision: &str,
    file: &str,
    redirects: Policy,
) -> Result<Response> {
    let hub = env::var("HF_ENDPOINT")
        .ok()
        .filter(|hub| !hub.is_empty())
        .unwrap_or_else(|| "https://huggingface.co".into());
    let url =
        web_url(&format!("{}/{repository}/resolve/{revision}/{file}", hub.trim_end_matches('/')))
            .context("HF_ENDPOINT is not a URL")?;
    let host = url.host_str().unwrap_or_default().to_owned();
    let mut request = net::builder(&url)
        .redirect(redirects)
        .read_timeout(LONGEST_SILENCE)
        .build()?
        .request(method, url);
    if let Some(token) = env::var("HF_TOKEN").ok().filter(|token| !token.is_empty()) {
        request = request.bearer_auth(token);
    }
    let response = request
        .send()
        .await
        .map_err(|error| anyhow!("cannot reach {host}: {}", net::cause(error)))?;
    ensure!(response.status().as_u16() < 400, "{host} answered {} for {file}", response.status());
    Ok(response)
}

/// Gives the SHA-256 of what it saved.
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
