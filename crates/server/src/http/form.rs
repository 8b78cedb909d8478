//! Parsing `multipart/form-data` bodies.

use actix_multipart::{Multipart, MultipartError};
use actix_web::{HttpRequest, web::Bytes};
use futures_util::{TryStreamExt, stream};
use ghostswarm_protocol::excerpt;

use super::error::ApiError;

const MAX_FIELDS: usize = 1000;

pub struct Field {
    pub name: String,
    pub file_name: Option<String>,
    pub content_type: String,
    pub bytes: Vec<u8>,
}

impl Field {
    pub fn text(&self) -> Result<String, ApiError> {
        String::from_utf8(self.bytes.clone()).map_err(|_| {
            let name = excerpt(&self.name, 80);
            ApiError::invalid(&name, format!("`{name}` is not UTF-8"))
        })
    }
}

/// Splits a form into its fields. `example` is the file name to show in an error's `curl` example.
pub async fn fields(
    request: &HttpRequest,
    body: Vec<u8>,
    example: &str,
) -> Result<Vec<Field>, ApiError> {
    let broken = |error: MultipartError| {
        ApiError::invalid(
            "file",
            format!(
                "the body must be multipart/form-data, as `curl -F file=@{example}` sends it: {error}"
            ),
        )
    };
    let mut form = Multipart::new(request.headers(), stream::iter([Ok(Bytes::from(body))]));
    let mut fields = Vec::new();
    while let Some(mut field) = form.try_next().await.map_err(broken)? {
        if fields.len() == MAX_FIELDS {
            let message = format!("a form may hold at most {MAX_FIELDS} fields");
            return Err(ApiError::invalid("file", message));
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = field.try_next().await.map_err(broken)? {
            bytes.extend_from_slice(&chunk);
        }
        let file_name = field.content_disposition().and_then(|header| header.get_filename());
        fields.push(Field {
            name: field.name().unwrap_or_default().into(),
            file_name: file_name.map(Into::into),
            content_type: field.content_type().map(ToString::to_string).unwrap_or_default(),
            bytes,
        });
    }
    Ok(fields)
}
