//! What a workspace holds, without the contents.

use std::collections::BTreeMap;

use chrono::DateTime;
use serde::{Deserialize, Serialize};

use super::FileEntry;

/// By path, so a folder comes before all that is in it.
pub type Tree = BTreeMap<String, Stored>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Folder,
    File { size: u64, executable: bool },
}

/// One version of a file or a folder. No two writes are given the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub shape: Shape,
    pub modified_ns: i64,
}

impl Stored {
    pub const FOLDER: Self = Self { shape: Shape::Folder, modified_ns: 0 };
}

impl Shape {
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
    tree.values().map(|stored| stored.shape.size()).sum()
}

pub(super) fn files(tree: Tree) -> Vec<FileEntry> {
    tree.into_iter()
        .filter(|(_, stored)| stored.shape != Shape::Folder)
        .map(|(path, stored)| FileEntry {
            path,
            size: stored.shape.size(),
            modified: DateTime::from_timestamp_nanos(stored.modified_ns),
        })
        .collect()
}
