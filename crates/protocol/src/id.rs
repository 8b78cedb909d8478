//! Who owns a thing, and which run it is.

use std::{fmt, sync::Arc};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A key's name and, optionally, one of its end users. Everything stored belongs to one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub key: Arc<str>,
    pub user: Option<Arc<str>>,
}

impl Owner {
    /// An empty user is no user.
    pub fn new(key: &str, user: Option<&str>) -> Self {
        Self {
            key: key.into(),
            user: user.filter(|user| !user.is_empty()).map(Into::into),
        }
    }

    /// The user as a column value. Never null, so that it can be part of a primary key.
    pub fn user_or_empty(&self) -> &str {
        self.user.as_deref().unwrap_or_default()
    }
}

/// Root ids sort by time of creation. A child's id is its parent's, a dot and the child's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct RunId(Arc<str>);

impl RunId {
    pub fn fresh() -> Self {
        Self(crate::fresh_id("run").into())
    }

    /// Sorts after the ids that were made before `time`, and before the others.
    pub fn first_at(time: DateTime<Utc>) -> Self {
        Self(format!("run_{:012x}", time.timestamp_millis().max(0)).into())
    }

    /// The same name gives the same id, which is how a replay finds its children again.
    pub fn child(&self, name: &str) -> Self {
        Self(format!("{self}.{name}").into())
    }

    pub fn parent(&self) -> Option<Self> {
        self.lineage().nth(1).map(Self::from)
    }

    pub fn is_root(&self) -> bool {
        !self.0.contains('.')
    }

    pub fn root(&self) -> Self {
        self.lineage()
            .last()
            .map_or_else(|| self.clone(), Self::from)
    }

    /// This id, then its parent's, and so on to the root.
    pub fn lineage(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |id| Some(id.rsplit_once('.')?.0))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for RunId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl std::borrow::Borrow<str> for RunId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Such ids sort by time of creation.
pub fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}
