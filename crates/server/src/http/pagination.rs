//! The response format and the query parameters of paginated lists.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::error::ApiError;

#[derive(Serialize, ToSchema)]
pub struct List<T> {
    pub data: Vec<T>,
    /// The `cursor` of the next page.
    pub next: Option<String>,
}

impl<T> List<T> {
    /// Builds a page from up to `limit + 1` rows. The extra row only shows that another page
    /// follows.
    pub fn page(mut rows: Vec<T>, limit: u32, cursor: impl FnOnce(&T) -> String) -> Self {
        let more = rows.len() > limit as usize;
        rows.truncate(limit as usize);
        Self { next: rows.last().filter(|_| more).map(cursor), data: rows }
    }
}

pub fn page_size(requested: Option<u32>, default: u32) -> Result<u32, ApiError> {
    const MAX_PAGE_SIZE: u32 = 1000;
    Some(requested.unwrap_or(default)).filter(|size| (1..=MAX_PAGE_SIZE).contains(size)).ok_or_else(
        || ApiError::invalid("limit", format!("`limit` must be from 1 to {MAX_PAGE_SIZE}")),
    )
}

/// The query parameters that select a page of a list.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The `next` value of the previous page.
    pub cursor: Option<String>,
    /// The page size, from 1 to 1000; 100 by default.
    pub limit: Option<u32>,
}

impl PageQuery {
    pub fn size(&self) -> Result<u32, ApiError> {
        page_size(self.limit, 100)
    }

    /// Parses the cursor of a list that is ordered by number. The first page starts after 0.
    pub fn after(&self) -> Result<u32, ApiError> {
        let number = self.cursor.as_deref().map_or(Ok(0), str::parse);
        number.map_err(|_| ApiError::invalid("cursor", "`cursor` must be the `next` of a page"))
    }
}
