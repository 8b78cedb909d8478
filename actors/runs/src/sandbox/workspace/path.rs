//! Validates and normalises the paths in a workspace.

use std::io::{self, ErrorKind};

use ghostswarm_protocol::excerpt;

use super::WorkspaceError;

pub const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 32;
const LONGEST_SHOWN: usize = 120;
const OUTSIDE_WORKSPACE: &str = "it must be relative, and stay inside the workspace";
pub(super) const IS_FOLDER: &str = "it is a folder; name a file in it";
pub(super) const BELOW_FILE: &str = "a part of it is a file, not a folder";

/// Normalises a path to names joined by single slashes, with no `.` or `..` among them.
pub(super) fn normalize(path: &str) -> Result<String, WorkspaceError> {
    let relative =
        path.strip_prefix("/workspace/").map_or(path, |rest| rest.trim_start_matches('/'));
    let names: Vec<_> = relative.split('/').filter(|name| !["", "."].contains(name)).collect();
    let joined = names.join("/");
    let why = if relative.starts_with('/') || names.contains(&"..") {
        OUTSIDE_WORKSPACE
    } else if names.is_empty() {
        "it names no file"
    } else if joined.contains(|character: char| character.is_control() || character == '\\') {
        "it holds a backslash or a control character"
    } else if joined.len() > MAX_PATH_BYTES || names.iter().any(|name| name.len() > MAX_NAME_BYTES)
    {
        "it may have at most 1,024 bytes, and each name in it 255"
    } else if names.len() > MAX_DEPTH {
        "it may have at most 32 levels"
    } else {
        return Ok(joined);
    };
    Err(bad(path, why))
}

/// Fails unless the path is already normalised. A container's paths are checked with this, so that
/// two spellings cannot name one file.
pub(super) fn check_normalized(path: &str) -> Result<(), WorkspaceError> {
    if normalize(path)? == path { Ok(()) } else { Err(bad(path, OUTSIDE_WORKSPACE)) }
}

pub(super) fn bad(path: &str, why: &'static str) -> WorkspaceError {
    WorkspaceError::BadPath { path: excerpt(path, LONGEST_SHOWN), why }
}

/// Returns a path's parent folders, innermost first.
pub(super) fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}

/// Converts an I/O error, and separates the caller's mistakes from failures of the disk.
pub(super) fn classify_error(path: &str, error: io::Error) -> WorkspaceError {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            WorkspaceError::NotFound { path: path.into() }
        }
        ErrorKind::IsADirectory | ErrorKind::DirectoryNotEmpty => bad(path, IS_FOLDER),
        // An error without an OS code comes from cap-std, which refused a path outside the folder.
        ErrorKind::PermissionDenied if error.raw_os_error().is_none() => {
            bad(path, OUTSIDE_WORKSPACE)
        }
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_ways_that_models_spell_a_path_name_one_file() {
        for path in ["a/b.txt", "./a/b.txt", "/workspace/a/b.txt", "a//./b.txt"] {
            assert_eq!(normalize(path).unwrap(), "a/b.txt");
        }
    }

    #[test]
    fn paths_that_lead_out_or_have_no_bound_are_refused() {
        let (long, deep) = ("x".repeat(256), "d/".repeat(33));
        for path in
            ["", ".", "..", "a/../b", "/x", "/workspace/../x", "/workspaces/x", "a\0", "a\\b"]
                .into_iter()
                .chain([&*long, &*deep])
        {
            assert!(matches!(normalize(path), Err(WorkspaceError::BadPath { .. })), "{path:?}");
        }
    }

    proptest! {
        #[test]
        fn an_accepted_path_is_plain_names_only(path in "(/workspace|[./aé]){0,12}") {
            if let Ok(path) = normalize(&path) {
                prop_assert!(path.split('/').all(|name| !["", ".", ".."].contains(&name)));
                prop_assert!(check_normalized(&path).is_ok());
            }
        }
    }
}
