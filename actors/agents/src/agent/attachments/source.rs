//! Gets an attachment's bytes from its `data:` URL, or from the workspace that its id points into.

use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_protocol::{
    Content, DataUrl, FilePart, FileSource, Image, Part, Prompt, RunError, excerpt, from_base64,
    path_of_file_id, ports::InputFile, safe_file_name,
};
use ghostswarm_runs::{
    run::Run,
    sandbox::{Workspace, WorkspaceError},
};
use tokio::task::spawn_blocking;

use crate::services::Services;

const MAX_UPLOAD_BYTES: u64 = 32 << 20;
pub(super) const PDF: &str = "application/pdf";
/// The formats that model servers take as they are, by their first bytes.
const MEDIA_TYPES: [(&[u8], &str); 4] = [
    (b"%PDF-", PDF),
    (b"\x89PNG", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"GIF8", "image/gif"),
];

pub(super) fn invalid(message: String) -> RunError {
    RunError::invalid("file", message)
}

/// Decodes a `data:` URL. A file with no name gets one whose extension comes from its type.
pub(super) async fn from_data_url(name: Option<&str>, url: &str) -> Result<InputFile, RunError> {
    let not_base64 = || {
        let name = excerpt(name.unwrap_or("file"), 80);
        invalid(format!(
            "the data of `{name}` must be in base64, as in data:text/plain;base64,SGk="
        ))
    };
    let data = DataUrl::parse(url).ok_or_else(not_base64)?;
    let header = &url["data:".len()..url.len() - data.base64.len()];
    let content_type = excerpt(header.trim_end_matches(";base64,"), 200);
    let extension = match data.media_type.rsplit(['/', '.']).next().unwrap_or_default() {
        "plain" => "txt",
        "document" => "docx",
        "sheet" => "xlsx",
        "presentation" => "pptx",
        subtype @ ("pdf" | "csv" | "html" | "json" | "png" | "jpeg") => subtype,
        _ => "",
    };
    let last_name = name.and_then(|name| name.rsplit(['/', '\\']).next());
    let name = match last_name.filter(|name| !name.trim().is_empty()) {
        Some(name) => safe_file_name(name),
        None => format!("attachment.{extension}").trim_end_matches('.').into(),
    };
    let base64 = data.base64.to_owned();
    let bytes = spawn_blocking(move || from_base64(&base64)).await.ok().flatten();
    Ok(InputFile { name, content_type, encoding: None, bytes: bytes.ok_or_else(not_base64)? })
}

/// Reads the file that an id names, which gets its path as its name. Returns `None` if the workspace
/// has no such file.
pub(super) async fn from_id(
    workspace: &Workspace,
    id: &str,
) -> Result<Option<InputFile>, RunError> {
    let path = path_of_file_id(id).and_then(|path| Workspace::normal_path(&path).ok());
    let Some(entry) = workspace.list_only(path).await?.pop() else { return Ok(None) };
    if entry.size > MAX_UPLOAD_BYTES {
        let (name, most) = (entry.path, MAX_UPLOAD_BYTES >> 20);
        return Err(invalid(format!("`{name}` is larger than the limit of {most} MB; split it")));
    }
    match workspace.read(&entry.path).await {
        Ok(bytes) => Ok(Some(InputFile { name: entry.path, bytes, ..InputFile::default() })),
        Err(WorkspaceError::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn unknown_id(id: &str) -> RunError {
    invalid(format!(
        "there is no file `{}`; upload it to /v1/files for the same user as this request, with `?user=` or the header X-Ghost-User",
        excerpt(id, 80)
    ))
}

/// Returns the file's type, if it is a PDF or an image that model servers take.
pub(super) fn media_type(bytes: &[u8]) -> Option<&'static str> {
    let is_webp = bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP");
    let known = MEDIA_TYPES.iter().find(|(start, _)| bytes.starts_with(start));
    known.map(|(_, media_type)| *media_type).or(is_webp.then_some("image/webp"))
}

pub(super) fn data_url(media_type: &str, bytes: &[u8]) -> String {
    DataUrl { media_type, base64: &BASE64_STANDARD.encode(bytes) }.to_string()
}

pub(super) fn file_parts(content: &mut Content) -> impl Iterator<Item = &mut Part> {
    let parts = if let Content::Parts(parts) = content { &mut parts[..] } else { &mut [] };
    parts.iter_mut().filter(|part| matches!(part, Part::File { .. }))
}

/// Replaces each id of our own `/v1/files` with the file, for a plain call. An id of another form may
/// be the provider's, and is passed on.
pub(crate) async fn inline_uploads(
    run: &Run,
    services: &Services,
    prompt: &mut Prompt,
) -> Result<(), RunError> {
    let mut room = MAX_UPLOAD_BYTES as usize;
    for part in prompt.messages.iter_mut().flat_map(|message| file_parts(&mut message.content)) {
        let Part::File { file: FilePart { source: FileSource::Id(id), .. } } = part else {
            continue;
        };
        let workspace = services.workspaces.of_owner(run.owner());
        let InputFile { name, bytes, .. } = match from_id(&workspace, id).await? {
            Some(file) => file,
            None if path_of_file_id(id).is_some() => return Err(unknown_id(id)),
            None => continue,
        };
        room = room.checked_sub(bytes.len()).ok_or_else(|| {
            invalid(format!("the files may have {} MB together", MAX_UPLOAD_BYTES >> 20))
        })?;
        let other =
            if str::from_utf8(&bytes).is_ok() { "text/plain" } else { "application/octet-stream" };
        let media_type = media_type(&bytes).unwrap_or(other);
        let url = data_url(media_type, &bytes);
        *part = match media_type.starts_with("image/") {
            true => Part::Image { image: Image::at(url) },
            false => Part::File { file: FilePart::new(Some(name), FileSource::Url(url)) },
        };
    }
    Ok(())
}
