//! Owners and run ids.

use std::{fmt, sync::Arc};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An API key's name and, optionally, one of its end users. All stored data belongs to an owner.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub key: Arc<str>,
    pub user: Option<Arc<str>>,
}

impl Owner {
    /// An empty `user` counts as no user.
    pub fn new(key: &str, user: Option<&str>) -> Self {
        Self { key: key.into(), user: user.filter(|user| !user.is_empty()).map(Into::into) }
    }

    /// Returns the user as a column value. It is never null, so that it can be part of a primary
    /// key.
    pub fn user_or_empty(&self) -> &str {
        self.user.as_deref().unwrap_or_default()
    }
}

/// A run's id. Root ids sort by time of creation. A child's id is its parent's id, a dot and the
/// child's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct RunId(Arc<str>);

impl RunId {
    pub fn fresh() -> Self {
        Self(crate::fresh_id("run").into())
    }

    /// Returns a bound that sorts after the ids made before `time`, and before all later ones.
    pub fn first_at(time: DateTime<Utc>) -> Self {
        Self(format!("run_{:012x}", time.timestamp_millis().max(0)).into())
    }

    /// Returns the id of a child run. The same name gives the same id, so a replay finds its
    /// children again.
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
        self.lineage().last().map_or_else(|| self.clone(), Self::from)
    }

    /// Returns this id, then its parent's, and so on up to the root.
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

/// Returns a new unique id. Ids with the same prefix sort by time of creation.
pub fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}
