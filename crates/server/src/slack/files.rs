//! File transfers from a Slack message to the workspace, and from a run to its Slack thread.

use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_net as net;
use ghostswarm_protocol::{
    Artifact, FilePart, FileSource, Image, Owner, Part, file_id,
    ports::{InputFile, UnreadableKind},
    safe_file_name,
};
use ghostswarm_runs::sandbox::Workspace;
use reqwest::{Url, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::{api::SlackError, bot::Bot, destination::Destination, envelope::SharedFile};

/// The image types that model servers accept.
const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub struct Received {
    pub path: String,
    pub image: Option<Part>,
    /// The attachment that shows the model the file's text, unless the file is no document. An error
    /// is a sentence that says why a document cannot be read.
    pub document: Result<Option<Part>, String>,
}

#[derive(Deserialize)]
struct FileInfo {
    file: SharedFile,
}

#[derive(Deserialize)]
struct UploadTarget {
    upload_url: String,
    file_id: String,
}

/// Saves a shared file in the workspace that the owner's next chat will use. An error is a sentence
/// for the user.
pub async fn receive(
    bot: &Bot,
    owner: &Owner,
    file: &SharedFile,
    max_bytes: usize,
) -> Result<Received, String> {
    let saved = async {
        let (file, content) = fetch(bot, file, max_bytes).await?;
        let name = safe_file_name(file.name.as_deref().unwrap_or_default());
        let path = format!("slack/{}/{name}", safe_file_name(&file.id));
        let image = file.mimetype.filter(|kind| IMAGES.contains(&kind.as_str())).map(|kind| {
            let url = format!("data:{kind};base64,{}", BASE64_STANDARD.encode(&content));
            Part::Image { image: Image::at(url) }
        });
        let services = &bot.runtime.services;
        let workspace = match services.projects.active(owner).await? {
            Some(project) => services.projects.folder(owner, &project),
            None => services.workspaces.of_owner(owner),
        };
        workspace.write(&path, content.clone()).await?;
        let document = as_document(bot, owner, &path, content).await;
        anyhow::Ok(Received { path, image, document })
    };
    let name = safe_file_name(file.name.as_deref().unwrap_or(&file.id));
    saved.await.map_err(|why| format!("The file {name} could not be read: {why}."))
}

/// Reads a file ahead of the chat, which would be refused for a document that cannot be read. The
/// chat then finds the text in the cache.
async fn as_document(
    bot: &Bot,
    owner: &Owner,
    path: &str,
    bytes: Vec<u8>,
) -> Result<Option<Part>, String> {
    let file = InputFile { name: path.into(), bytes, ..InputFile::default() };
    match bot.runtime.services.file_texts.read(owner, file).await {
        Err(why) if why.kind == UnreadableKind::Binary => Ok(None),
        Err(why) if why.scanned_pages().is_none() || !bot.runtime.accepts_pdfs() => {
            let name = path.rsplit('/').next().unwrap_or_default();
            Err(format!("The file {}.", why.explain(name, "a message to me")))
        }
        _ => Ok(Some(Part::File { file: FilePart::new(None, FileSource::Id(file_id(path))) })),
    }
}

async fn fetch(
    bot: &Bot,
    file: &SharedFile,
    max_bytes: usize,
) -> Result<(SharedFile, Vec<u8>), SlackError> {
    let file = match file.file_access.as_deref() {
        Some("check_file_info") => {
            bot.api.call::<FileInfo>("files.info", json!({"file": file.id})).await?.file
        }
        _ => file.clone(),
    };
    if file.size.is_some_and(|size| size > max_bytes) {
        return Err(too_large(max_bytes));
    }
    let url = file.url_private_download.as_deref();
    let url = url.ok_or_else(|| SlackError::Permanent("Slack does not hold its content".into()))?;
    let response = bot.api.download(url).await?;
    // If the token may not read files, Slack returns its sign-in page with status 200.
    let kind = response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes());
    let is_page = kind.is_some_and(|kind| kind.starts_with(b"text/html"));
    let (content, has_more) = net::read_at_most(response, max_bytes).await?;
    if is_page && file.size != Some(content.len()) {
        let why = "Slack sent a web page in its place; the app needs the scope files:read";
        return Err(SlackError::Permanent(why.into()));
    }
    if has_more { Err(too_large(max_bytes)) } else { Ok((file, content)) }
}

pub async fn send_artifact(
    bot: &Bot,
    destination: &Destination,
    owner: &Owner,
    artifact: &Artifact,
) -> Result<(), SlackError> {
    let max_bytes = bot.config().settings.max_file;
    let read = async {
        let (file, size) = workspace_of(bot, owner, artifact).open(&artifact.path).await?;
        anyhow::ensure!(size <= max_bytes as u64, too_large(max_bytes));
        let mut content = Vec::new();
        tokio::fs::File::from_std(file).read_to_end(&mut content).await?;
        Ok(content)
    };
    let content = read.await.map_err(|why| SlackError::Permanent(why.to_string()))?;
    send(bot, destination, &artifact.path, content).await
}

pub async fn send(
    bot: &Bot,
    destination: &Destination,
    path: &str,
    content: Vec<u8>,
) -> Result<(), SlackError> {
    if content.is_empty() {
        return Err(SlackError::Permanent("Slack takes no empty file".into()));
    }
    let arguments = json!({"filename": path.rsplit('/').next(), "length": content.len()});
    let target: UploadTarget = bot.api.call("files.getUploadURLExternal", arguments).await?;
    bot.api.upload(&target.upload_url, content).await?;
    let arguments = json!({
        "files": [{"id": target.file_id, "title": path}],
        "channel_id": destination.channel,
        "thread_ts": destination.thread,
    });
    bot.api.call::<Value>("files.completeUploadExternal", arguments).await.map(drop)
}

/// Returns the workspace that an artifact's URL names.
fn workspace_of(bot: &Bot, owner: &Owner, artifact: &Artifact) -> Workspace {
    let url = Url::parse(&format!("file://{}", artifact.url)).ok();
    let holder = url.iter().flat_map(Url::query_pairs).find(|(name, _)| name != "user");
    let workspaces = &bot.runtime.services.workspaces;
    match holder {
        Some((_, id)) => workspaces.of_run(owner, &id.as_ref().into()),
        None => workspaces.of_owner(owner),
    }
}

fn too_large(max_bytes: usize) -> SlackError {
    SlackError::Permanent(format!("it has more than {max_bytes} bytes (`slack.max_file`)"))
}
