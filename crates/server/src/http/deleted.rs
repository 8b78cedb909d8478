//! The response of every route that deletes something.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    pub deleted: bool,
}
