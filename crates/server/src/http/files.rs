//! The routes under `/api/files`, which read and write workspace files as raw bytes.

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder,
    body::SizedStream,
    http::{StatusCode, header},
    web::{BytesMut, Data, Json, Path, Payload, Query},
};
use futures_util::stream;
use ghostswarm_protocol::{Owner, RunError, RunId};
use ghostswarm_runs::sandbox::{FileEntry, Workspace, WorkspaceError};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use utoipa::{IntoParams, ToSchema};

use super::{
    body, caller::Caller, deleted::Deleted, error::ApiError, pagination::List, projects, runs,
};
use crate::state::State;

const CHUNK_BYTES: usize = 128 << 10;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    /// Use this run's own workspace, which holds a job's artifacts, instead of the owner's.
    run: Option<RunId>,
    /// Use this project's folder instead of the owner's workspace.
    project: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Saved {
    path: String,
    size: usize,
}

impl From<WorkspaceError> for ApiError {
    fn from(error: WorkspaceError) -> Self {
        match error {
            WorkspaceError::NotFound { .. } => {
                Self::new(StatusCode::NOT_FOUND, "not_found", error.to_string())
            }
            WorkspaceError::BadPath { .. } => Self::invalid("path", error.to_string()),
            WorkspaceError::Full { .. } => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, "workspace_full", error.to_string())
            }
            WorkspaceError::Conflict { .. } => RunError::conflict(error.to_string()).into(),
            WorkspaceError::Io(_) => RunError::from(error).into(),
        }
    }
}

async fn workspace(
    caller: &Caller,
    state: &State,
    Query(query): Query<FileQuery>,
) -> Result<Workspace, ApiError> {
    let workspaces = &state.runtime.services.workspaces;
    if let Some(id) = query.project {
        let owner = projects::owner(caller, state, &id).await?;
        return Ok(state.runtime.services.projects.folder(&owner, &id));
    }
    let Some(id) = query.run else { return Ok(workspaces.of_owner(&caller.owner(None)?)) };
    let run = runs::find(state, caller, id).await?;
    // Files never cross owners, so a request that names a user gets only that user's.
    if caller.list_scope(None)?.user.is_some_and(|user| Some(user) != run.user) {
        return Err(runs::not_found(&run.id));
    }
    Ok(workspaces.of_run(&Owner::new(&run.key, run.user.as_deref()), &run.id))
}

/// List a workspace
#[utoipa::path(get, path = "/api/files", operation_id = "list_files", tag = "Files", params(FileQuery), responses((status = 200, body = List<FileEntry>)))]
pub async fn list(
    caller: Caller,
    state: Data<State>,
    query: Query<FileQuery>,
) -> Result<Json<List<FileEntry>>, ApiError> {
    Ok(Json(List { data: workspace(&caller, &state, query).await?.list().await?, next: None }))
}

/// Download a file
#[utoipa::path(
    get, path = "/api/files/{path}", operation_id = "get_file", tag = "Files", params(("path" = String, Path), FileQuery),
    responses((status = 200, content_type = "application/octet-stream"))
)]
pub async fn get(
    caller: Caller,
    state: Data<State>,
    path: Path<String>,
    query: Query<FileQuery>,
) -> Result<HttpResponse, ApiError> {
    download(&workspace(&caller, &state, query).await?, &path).await
}

pub async fn download(workspace: &Workspace, path: &str) -> Result<HttpResponse, ApiError> {
    let (file, size) = workspace.open(path).await?;
    let mut response = HttpResponse::Ok();
    response
        .content_type("application/octet-stream")
        .insert_header((header::CONTENT_DISPOSITION, "attachment"));
    Ok(send(&mut response, file, size))
}

/// Completes a response with a workspace file as its body.
pub fn send(response: &mut HttpResponseBuilder, file: std::fs::File, size: u64) -> HttpResponse {
    let chunks = stream::try_unfold(tokio::fs::File::from_std(file), async |mut file| {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        file.read_buf(&mut chunk).await.map(|read| (read > 0).then(|| (chunk.freeze(), file)))
    });
    // Untrusted code may have written the file, so a browser must never run it with this server's
    // origin.
    response
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(SizedStream::new(size, chunks))
}

/// Upload a file
#[utoipa::path(
    put, path = "/api/files/{path}", operation_id = "put_file", tag = "Files", params(("path" = String, Path), FileQuery),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Saved))
)]
pub async fn put(
    caller: Caller,
    state: Data<State>,
    path: Path<String>,
    query: Query<FileQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Saved>, ApiError> {
    let (workspace, path) =
        (workspace(&caller, &state, query).await?, Workspace::normal_path(&path)?);
    let content = body::read(&caller, &request, payload).await?;
    let size = content.len();
    workspace.write(&path, content).await?;
    Ok(Json(Saved { path, size }))
}

/// Delete a file
#[utoipa::path(
    delete, path = "/api/files/{path}", operation_id = "delete_file", tag = "Files", params(("path" = String, Path), FileQuery),
    responses((status = 200, body = Deleted))
)]
pub async fn delete(
    caller: Caller,
    state: Data<State>,
    path: Path<String>,
    query: Query<FileQuery>,
) -> Result<Json<Deleted>, ApiError> {
    workspace(&caller, &state, query).await?.delete(&path).await?;
    Ok(Json(Deleted { deleted: true }))
}
