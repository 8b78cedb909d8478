//! The `/api/memory/documents` routes, which add and list the knowledge base's documents.

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload, Query},
};
use ghostswarm_protocol::{Document, excerpt, ports::InputFile};
use serde::Serialize;
use utoipa::ToSchema;

use super::{embedding::wait_for_embedding, page::Page};
use crate::{
    http::{body, caller::Caller, error::ApiError, form, pagination::List},
    state::State,
};

const MAX_FILES: usize = 100;

#[derive(Default, ToSchema)]
pub struct Upload {
    user: Option<String>,
    /// A name to use instead of the file's own.
    name: Option<String>,
    /// The encoding of every text file in the form, such as `windows-1251`. A byte order mark
    /// overrides it. If omitted, a file's declared `charset` is used, or else UTF-8.
    encoding: Option<String>,
    /// Respond when everything is embedded, instead of as soon as it is stored.
    wait: Option<bool>,
    #[schema(value_type = Vec<String>, format = Binary)]
    file: Vec<File>,
}

struct File {
    name: String,
    content_type: String,
    bytes: Vec<u8>,
}

#[derive(Serialize, ToSchema)]
pub struct Uploaded {
    #[serde(flatten)]
    documents: List<Document>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

/// Add documents to the knowledge base
///
/// Each file replaces the document of the same name. If any file cannot be read, none is stored.
#[utoipa::path(
    post, path = "/api/memory/documents", operation_id = "upload_documents", tag = "Memory", request_body(content = Upload, content_type = "multipart/form-data"), responses((status = 200, body = Uploaded))
)]
pub async fn upload(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Uploaded>, ApiError> {
    let Upload { user, name, encoding, wait, file: mut files } =
        read_form(&request, body::read(&caller, &request, payload).await?).await?;
    let (owner, memory) = (caller.owner(user.as_deref())?, state.memory());
    match (&mut files[..], name) {
        ([], _) => {
            return Err(ApiError::invalid(
                "file",
                "the form holds no file; send one as in `curl -F file=@notes.md`",
            ));
        }
        ([only], Some(name)) => only.name = name,
        (_, Some(_)) => return Err(ApiError::invalid("name", "`name` can go with only one file")),
        _ => {}
    }
    encoding.as_deref().map(body::encoding).transpose()?;
    let (mut read, mut warnings) = (Vec::<(String, _)>::new(), Vec::new());
    for File { name, content_type, bytes } in files {
        if read.iter().any(|(other, _)| *other == name) {
            return Err(ApiError::invalid(
                "file",
                format!("two files are named {name}, and one would replace the other"),
            ));
        }
        let text = memory
            .read_document(InputFile {
                name: name.clone(),
                content_type,
                encoding: encoding.clone(),
                bytes,
            })
            .await?;
        warnings.extend(text.warning);
        read.push((name, text.passages));
    }
    let mut data = Vec::new();
    for (name, passages) in read {
        data.push(memory.add_document(&owner, &name, passages).await?);
    }
    warnings.extend(wait_for_embedding(&state, &owner, wait).await?);
    Ok(Json(Uploaded {
        documents: List { data, next: None },
        warning: (!warnings.is_empty()).then(|| warnings.join("; ")),
    }))
}

async fn read_form(request: &HttpRequest, body: Vec<u8>) -> Result<Upload, ApiError> {
    let mut upload = Upload::default();
    for field in form::fields(request, body, "notes.md").await? {
        match (field.name.as_str(), &field.file_name) {
            (_, Some(_)) if upload.file.len() == MAX_FILES => {
                return Err(ApiError::invalid(
                    "file",
                    format!("a form may hold at most {MAX_FILES} files"),
                ));
            }
            (_, Some(name)) => {
                let (content_type, bytes) = (field.content_type, field.bytes);
                upload.file.push(File { name: name.clone(), content_type, bytes });
            }
            ("user", _) => upload.user = Some(field.text()?),
            ("name", _) => upload.name = Some(field.text()?),
            ("encoding", _) => upload.encoding = Some(field.text()?),
            ("wait", _) => {
                upload.wait =
                    Some(
                        field.text()?.to_lowercase().parse().map_err(|_| {
                            ApiError::invalid("wait", "`wait` must be true or false")
                        })?,
                    )
            }
            (other, _) => {
                let other = excerpt(other, 80);
                return Err(ApiError::invalid(
                    &other,
                    format!(
                        "`{other}` is not a file with a name, nor one of `user`, `name`, `encoding` and `wait`"
                    ),
                ));
            }
        }
    }
    Ok(upload)
}

/// List the knowledge base's documents
#[utoipa::path(get, path = "/api/memory/documents", operation_id = "list_documents", tag = "Memory", params(Page), responses((status = 200, body = List<Document>)))]
pub async fn list(
    caller: Caller,
    state: Data<State>,
    Query(page): Query<Page>,
) -> Result<Json<List<Document>>, ApiError> {
    let owner = caller.owner(None)?;
    page.of(
        async |after, limit| state.memory().documents(&owner, after, limit).await,
        |document| document.id,
    )
    .await
    .map(Json)
}
