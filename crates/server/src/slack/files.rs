//! File transfers from a Slack message to the workspace, and from a run to its Slack thread.

use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_net as net;
use ghostswarm_protocol::{Artifact, Owner, Part, excerpt};
use ghostswarm_runs::sandbox::Workspace;
use reqwest::{Url, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::{api::Fault, bot::Bot, envelope::SharedFile, reply::Place};

/// A character takes up to four bytes, so this many stay under the file system's limit of 255
/// bytes.
const LONGEST_NAME: usize = 60;
/// The image types that model servers accept.
const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub struct Received {
    pub path: String,
    pub image: Option<Part>,
}

#[derive(Deserialize)]
struct FileInfo {
    file: SharedFile,
}

#[derive(Deserialize)]
struct Slot {
    upload_url: String,
    file_id: String,
}

/// Saves a shared file in the workspace that the owner's next chat will use. An error is a sentence
/// for the user.
pub async fn receive(
    bot: &Bot,
    owner: &Owner,
    file: &SharedFile,
    largest: usize,
) -> Result<Received, String> {
    let saved = async {
        let (file, content) = fetch(bot, file, largest).await?;
        let name = safe_name(file.name.as_deref().unwrap_or_default());
        let path = format!("slack/{}/{name}", safe_name(&file.id));
        let image = file.mimetype.filter(|kind| IMAGES.contains(&kind.as_str())).map(|kind| {
            let url = format!("data:{kind};base64,{}", BASE64_STANDARD.encode(&content));
            Part::ImageUrl { image_url: json!({"url": url}) }
        });
        let toolbox = &bot.runtime.toolbox;
        let workspace = match toolbox.projects.active(owner).await? {
            Some(project) => toolbox.projects.folder(owner, &project),
            None => toolbox.workspaces.of_owner(owner),
        };
        workspace.write(&path, content).await?;
        anyhow::Ok(Received { path, image })
    };
    let name = safe_name(file.name.as_deref().unwrap_or(&file.id));
    saved.await.map_err(|why| format!("The file {name} could not be read: {why}."))
}

async fn fetch(
    bot: &Bot,
    file: &SharedFile,
    largest: usize,
) -> Result<(SharedFile, Vec<u8>), Fault> {
    let file = match file.file_access.as_deref() {
        Some("check_file_info") => {
            bot.api.call::<FileInfo>("files.info", json!({"file": file.id})).await?.file
        }
        _ => file.clone(),
    };
    if file.size.is_some_and(|size| size > largest) {
        return Err(too_large(largest));
    }
    let url = file.url_private_download.as_deref();
    let url = url.ok_or_else(|| Fault::Unfit("Slack does not hold its content".into()))?;
    let response = bot.api.download(url).await?;
    // If the token may not read files, Slack returns its sign-in page with status 200.
    let kind = response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes());
    let is_page = kind.is_some_and(|kind| kind.starts_with(b"text/html"));
    let (content, has_more) = net::read_at_most(response, largest).await?;
    if is_page && file.size != Some(content.len()) {
        let why = "Slack sent a web page in its place; the app needs the scope files:read";
        return Err(Fault::Unfit(why.into()));
    }
    if has_more { Err(too_large(largest)) } else { Ok((file, content)) }
}

pub async fn send_artifact(
    bot: &Bot,
    place: &Place,
    owner: &Owner,
    artifact: &Artifact,
) -> Result<(), Fault> {
    let largest = bot.setup().settings.max_file;
    let read = async {
        let (file, size) = workspace_of(bot, owner, artifact).open(&artifact.path).await?;
        anyhow::ensure!(size <= largest as u64, too_large(largest));
        let mut content = Vec::new();
        tokio::fs::File::from_std(file).read_to_end(&mut content).await?;
        Ok(content)
    };
    let content = read.await.map_err(|why| Fault::Unfit(why.to_string()))?;
    send(bot, place, &artifact.path, content).await
}

pub async fn send(bot: &Bot, place: &Place, path: &str, content: Vec<u8>) -> Result<(), Fault> {
    if content.is_empty() {
        return Err(Fault::Unfit("Slack takes no empty file".into()));
    }
    let arguments = json!({"filename": path.rsplit('/').next(), "length": content.len()});
    let slot: Slot = bot.api.call("files.getUploadURLExternal", arguments).await?;
    bot.api.upload(&slot.upload_url, content).await?;
    let arguments = json!({
        "files": [{"id": slot.file_id, "title": path}],
        "channel_id": place.channel,
        "thread_ts": place.thread,
    });
    bot.api.call::<Value>("files.completeUploadExternal", arguments).await.map(drop)
}

/// Returns the workspace that an artifact's URL names.
fn workspace_of(bot: &Bot, owner: &Owner, artifact: &Artifact) -> Workspace {
    let url = Url::parse(&format!("file://{}", artifact.url)).ok();
    let holder = url.iter().flat_map(Url::query_pairs).find(|(name, _)| name != "user");
    let workspaces = &bot.runtime.toolbox.workspaces;
    match holder {
        Some((_, id)) => workspaces.of_run(owner, &id.as_ref().into()),
        None => workspaces.of_owner(owner),
    }
}

fn too_large(largest: usize) -> Fault {
    Fault::Unfit(format!("it has more than {largest} bytes (`slack.max_file`)"))
}

/// Turns any name into one safe path component, and keeps its extension.
fn safe_name(name: &str) -> String {
    let name = name.replace(|c: char| c.is_control() || matches!(c, '/' | '\\'), "_");
    match name.rsplit_once('.') {
        _ if name.trim_matches(['.', ' ']).is_empty() => "file".into(),
        _ if name.chars().count() <= LONGEST_NAME => name,
        Some((stem, extension)) if extension.len() < 10 => {
            format!("{}.{extension}", excerpt(stem, LONGEST_NAME))
        }
        _ => excerpt(&name, LONGEST_NAME),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_one_that_a_workspace_takes() {
        let long = format!("{}.csv", "😀".repeat(300));
        for name in ["", ".", "..", "../../a", "a\\b\n", "/", &long, &"😀".repeat(300)] {
            let path = format!("slack/F1/{}", safe_name(name));
            assert_eq!(Workspace::normal_path(&path).unwrap(), path);
            assert_eq!(path.matches('/').count(), 2);
        }
        assert!(safe_name(&long).ends_with(".csv"));
        assert_eq!(safe_name("Q3 résumé.pdf"), "Q3 résumé.pdf");
    }
}
