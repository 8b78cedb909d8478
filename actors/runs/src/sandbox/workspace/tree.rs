//! The listing of a workspace: its paths and their versions, without the contents.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The limit on files and folders in one workspace.
pub const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    pub path: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
}

/// The entries by path. In this order a folder comes before its contents.
pub type Tree = BTreeMap<String, Version>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    Folder,
    File { size: u64, executable: bool },
}

/// One version of a file or a folder. No two writes are given the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    #[serde(rename = "shape")]
    pub kind: EntryKind,
    pub modified_ns: i64,
}

impl Version {
    pub const FOLDER: Self = Self { kind: EntryKind::Folder, modified_ns: 0 };
}

impl EntryKind {
    pub fn size(self) -> u64 {
        match self {
            Self::Folder => 0,
            Self::File { size, .. } => size,
        }
    }

    pub fn is_executable(self) -> bool {
        matches!(self, Self::File { executable: true, .. })
    }
}

pub fn bytes_in(tree: &Tree) -> u64 {
    tree.values().map(|stored| stored.kind.size()).sum()
}

pub(super) fn files(tree: Tree) -> Vec<FileEntry> {
    tree.into_iter()
        .filter(|(_, stored)| stored.kind != EntryKind::Folder)
        .map(|(path, stored)| FileEntry {
            path,
            size: stored.kind.size(),
            modified: DateTime::from_timestamp_nanos(stored.modified_ns),
        })
        .collect()
}
