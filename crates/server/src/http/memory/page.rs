//! Pagination for the lists of memory, whose cursor is a memory id.

use ghostswarm_protocol::MemoryId;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::http::{
    error::ApiError,
    pagination::{List, page_size},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// The `next` value of the previous page.
    cursor: Option<MemoryId>,
    /// The page size, from 1 to 1000; 1000 by default.
    limit: Option<u32>,
}

impl Page {
    /// Fetches this page. `id` gives the cursor of a row.
    pub async fn of<T, E: Into<ApiError>>(
        self,
        fetch: impl AsyncFnOnce(Option<MemoryId>, u32) -> Result<Vec<T>, E>,
        id: impl FnOnce(&T) -> MemoryId,
    ) -> Result<List<T>, ApiError> {
        let limit = page_size(self.limit, 1000)?;
        Ok(List::page(fetch(self.cursor, limit + 1).await.map_err(Into::into)?, limit, |row| {
            id(row).to_string()
        }))
    }
}
