//! The errors of workspace operations. Their messages are written for the model to read.

use std::io;

use ghostswarm_protocol::{ErrorCode, RunError};

use super::tree::MAX_ENTRIES;

pub(in crate::sandbox) const CONFLICT: &str = "conflict: another call wrote this file in the \
    meantime, and its version is kept. Read the file and make your change again, or use another name";

#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("there is no file {path:?}; list the files to see what there is")]
    NotFound { path: String },
    #[error("the path {path:?} cannot be used: {why}")]
    BadPath { path: String, why: &'static str },
    #[error(
        "the workspace holds at most {limit} bytes, in {MAX_ENTRIES} files and folders; delete \
         what is no longer needed"
    )]
    Full { limit: u64 },
    #[error("{path} is not saved: {CONFLICT}")]
    Conflict { path: String },
    #[error("the server's disk failed: {0}")]
    Io(#[from] io::Error),
}

impl From<WorkspaceError> for RunError {
    fn from(error: WorkspaceError) -> Self {
        match error {
            WorkspaceError::Io(_) => Self::new(ErrorCode::StorageFailed, error.to_string()),
            _ => Self::invalid("files", error.to_string()),
        }
    }
}
