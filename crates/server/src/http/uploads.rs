//! OpenAI's Files API, under `/v1/files`. Its files are those of the owner's workspace, and a file's
//! id stands for its path there.

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Data, Json, Path, Payload, Query, ServiceConfig, resource},
};
use chrono::DateTime;
use ghostswarm_protocol::{excerpt, file_id, path_of_file_id, safe_file_name};
use ghostswarm_runs::sandbox::{FileEntry, Workspace, WorkspaceError};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::{body, caller::Caller, error::ApiError, files, form};
use crate::state::State;

/// An upload whose name is taken goes into a new folder below this one.
const FOLDER: &str = "uploads/";
/// A workspace keeps no purpose for a file, so every stored file reports this one.
const PURPOSE: &str = "user_data";
const MAX_PAGE_SIZE: usize = 10_000;

#[derive(OpenApi)]
#[openapi(paths(create, list, get, content, delete))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/v1/files").post(create).get(list))
        .service(resource("/v1/files/{id}").get(get).delete(delete))
        .service(resource("/v1/files/{id}/content").get(content));
}

#[derive(Default, ToSchema)]
pub struct FileUpload {
    #[schema(value_type = String, format = Binary)]
    file: Option<(String, Vec<u8>)>,
    purpose: Option<String>,
    user: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct FileObject {
    id: String,
    object: &'static str,
    bytes: u64,
    created_at: i64,
    filename: String,
    purpose: String,
    status: &'static str,
    /// The file's path in the workspace.
    path: String,
}

impl From<FileEntry> for FileObject {
    fn from(FileEntry { path, size, modified }: FileEntry) -> Self {
        let renamed = path.strip_prefix(FOLDER).and_then(|rest| rest.split_once('/'));
        Self {
            id: file_id(&path),
            object: "file",
            bytes: size,
            created_at: modified.timestamp(),
            filename: renamed.map_or(path.as_str(), |(_, name)| name).into(),
            purpose: PURPOSE.into(),
            status: "processed",
            path,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct FileList {
    object: &'static str,
    data: Vec<FileObject>,
    first_id: Option<String>,
    last_id: Option<String>,
    has_more: bool,
}

#[derive(Serialize, ToSchema)]
pub struct DeletedFile {
    id: String,
    object: &'static str,
    deleted: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// The id of the last file of the page before.
    after: Option<String>,
    limit: Option<usize>,
    /// `asc` for the oldest first. The default is `desc`.
    order: Option<String>,
}

fn workspace(caller: &Caller, state: &State, user: Option<&str>) -> Result<Workspace, ApiError> {
    Ok(state.runtime.services.workspaces.of_owner(&caller.owner(user)?))
}

async fn find(workspace: &Workspace, id: &str) -> Result<FileEntry, ApiError> {
    let path = path_of_file_id(id).and_then(|path| Workspace::normal_path(&path).ok());
    workspace.list_only(path).await?.pop().ok_or_else(|| {
        let message = format!("there is no file `{}`", excerpt(id, 80));
        ApiError::new(StatusCode::NOT_FOUND, "not_found", message)
    })
}

/// Upload a file, as to OpenAI
///
/// The file is saved in the workspace under its name. It never replaces another file.
#[utoipa::path(
    post, path = "/v1/files", operation_id = "create_openai_file", tag = "Files",
    request_body(content = FileUpload, content_type = "multipart/form-data"), responses((status = 200, body = FileObject))
)]
async fn create(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<FileObject>, ApiError> {
    let FileUpload { file, purpose, user } =
        read_form(&request, body::read(&caller, &request, payload).await?).await?;
    let (name, bytes) = file.ok_or_else(|| {
        ApiError::invalid(
            "file",
            "the form holds no file; send one as in `curl -F file=@notes.pdf`",
        )
    })?;
    let workspace = workspace(&caller, &state, user.as_deref())?;
    let name = safe_file_name(name.rsplit(['/', '\\']).next().unwrap_or_default());
    let path = save(&workspace, name, bytes).await?;
    let saved = FileObject::from(find(&workspace, &file_id(&path)).await?);
    Ok(Json(FileObject { purpose: purpose.unwrap_or_else(|| PURPOSE.into()), ..saved }))
}

async fn save(workspace: &Workspace, name: String, bytes: Vec<u8>) -> Result<String, ApiError> {
    if workspace.list_only([name.clone()]).await?.is_empty() {
        // This handle refuses to replace a file that someone has written meanwhile.
        match workspace.watched(DateTime::UNIX_EPOCH).write(&name, bytes.clone()).await {
            Err(WorkspaceError::Conflict { .. } | WorkspaceError::BadPath { .. }) => {}
            saved => return Ok(saved.map(|()| name)?),
        }
    }
    let path = format!("{FOLDER}{:012x}/{name}", fastrand::u64(..1 << 48));
    workspace.write(&path, bytes).await?;
    Ok(path)
}

async fn read_form(request: &HttpRequest, body: Vec<u8>) -> Result<FileUpload, ApiError> {
    let mut upload = FileUpload::default();
    for field in form::fields(request, body, "notes.pdf").await? {
        match field.name.as_str() {
            "file" if upload.file.is_none() => {
                upload.file = Some((field.file_name.unwrap_or_default(), field.bytes));
            }
            "purpose" => upload.purpose = Some(excerpt(&field.text()?, 80)),
            "user" => upload.user = Some(field.text()?),
            other => {
                let other = excerpt(other, 80);
                let message = format!(
                    "`{other}` is not supported here; the form takes one `file`, `purpose` and `user`, and a file is kept until it is deleted"
                );
                return Err(ApiError::invalid(&other, message));
            }
        }
    }
    Ok(upload)
}

/// List the workspace's files, as OpenAI does
#[utoipa::path(get, path = "/v1/files", operation_id = "list_openai_files", tag = "Files", params(ListQuery), responses((status = 200, body = FileList)))]
async fn list(
    caller: Caller,
    state: Data<State>,
    Query(query): Query<ListQuery>,
) -> Result<Json<FileList>, ApiError> {
    let limit = query.limit.unwrap_or(MAX_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&limit) {
        return Err(ApiError::invalid(
            "limit",
            format!("`limit` must be from 1 to {MAX_PAGE_SIZE}"),
        ));
    }
    let mut entries = workspace(&caller, &state, None)?.list().await?;
    entries.sort_by_key(|entry| entry.modified);
    match query.order.as_deref() {
        Some("asc") => {}
        None | Some("desc") => entries.reverse(),
        Some(_) => return Err(ApiError::invalid("order", "`order` must be `asc` or `desc`")),
    }
    // A client that deletes each file as it lists them names a file that is gone. All files before
    // that one are gone too, so its next page is the first.
    let after = query.after.as_deref().and_then(path_of_file_id);
    let start =
        entries.iter().position(|it| Some(&it.path) == after.as_ref()).map_or(0, |at| at + 1);
    let has_more = entries.len() > start + limit;
    let data: Vec<_> = entries.into_iter().skip(start).take(limit).map(FileObject::from).collect();
    let [first_id, last_id] = [data.first(), data.last()].map(|file| file.map(|it| it.id.clone()));
    Ok(Json(FileList { object: "list", data, first_id, last_id, has_more }))
}

/// Describe a file, as OpenAI does
#[utoipa::path(get, path = "/v1/files/{id}", operation_id = "get_openai_file", tag = "Files", params(("id" = String, Path)), responses((status = 200, body = FileObject)))]
async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<FileObject>, ApiError> {
    Ok(Json(find(&workspace(&caller, &state, None)?, &id).await?.into()))
}

/// Download a file, as from OpenAI
#[utoipa::path(
    get, path = "/v1/files/{id}/content", operation_id = "get_openai_file_content", tag = "Files", params(("id" = String, Path)),
    responses((status = 200, content_type = "application/octet-stream"))
)]
async fn content(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<HttpResponse, ApiError> {
    let workspace = workspace(&caller, &state, None)?;
    files::download(&workspace, &find(&workspace, &id).await?.path).await
}

/// Delete a file, as at OpenAI
#[utoipa::path(delete, path = "/v1/files/{id}", operation_id = "delete_openai_file", tag = "Files", params(("id" = String, Path)), responses((status = 200, body = DeletedFile)))]
async fn delete(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<DeletedFile>, ApiError> {
    let workspace = workspace(&caller, &state, None)?;
    workspace.delete(&find(&workspace, &id).await?.path).await?;
    Ok(Json(DeletedFile { id: id.into_inner(), object: "file", deleted: true }))
}
