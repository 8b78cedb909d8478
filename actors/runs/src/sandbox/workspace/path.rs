//! Which paths a workspace takes, and their one spelling.

use std::io::{self, ErrorKind};

use ghostswarm_protocol::excerpt;

use super::WorkspaceError;

pub const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 32;
const LONGEST_SHOWN: usize = 120;
const LEADS_OUT: &str = "it must be relative, and stay inside the workspace";
pub(super) const IS_FOLDER: &str = "it is a folder; name a file in it";
pub(super) const BELOW_FILE: &str = "a part of it is a file, not a folder";

/// Names joined by single slashes, with no `.` or `..` among them.
pub(super) fn normal(path: &str) -> Result<String, WorkspaceError> {
    let relative =
        path.strip_prefix("/workspace/").map_or(path, |rest| rest.trim_start_matches('/'));
    let names: Vec<_> = relative.split('/').filter(|name| !["", "."].contains(name)).collect();
    let joined = names.join("/");
    let why = if relative.starts_with('/') || names.contains(&"..") {
        LEADS_OUT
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

/// For a container's paths, which must not be another spelling of something else.
pub(super) fn check_normal(path: &str) -> Result<(), WorkspaceError> {
    if normal(path)? == path { Ok(()) } else { Err(bad(path, LEADS_OUT)) }
}

pub(super) fn bad(path: &str, why: &'static str) -> WorkspaceError {
    WorkspaceError::BadPath { path: excerpt(path, LONGEST_SHOWN), why }
}

/// The folders around a path, innermost first.
pub(super) fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}

/// Tells the caller's mistakes from the disk's failures.
pub(super) fn explain(path: &str, error: io::Error) -> WorkspaceError {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            WorkspaceError::NotFound { path: path.into() }
        }
        ErrorKind::IsADirectory | ErrorKind::DirectoryNotEmpty => bad(path, IS_FOLDER),
        // This is how cap-std, rather than the kernel, refuses.
        ErrorKind::PermissionDenied if error.raw_os_error().is_none() => bad(path, LEADS_OUT),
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
            assert_eq!(normal(path).unwrap(), "a/b.txt");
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
            assert!(matches!(normal(path), Err(WorkspaceError::BadPath { .. })), "{path:?}");
        }
    }

    proptest! {
        #[test]
        fn an_accepted_path_is_plain_names_only(path in "(/workspace|[./aé]){0,12}") {
            if let Ok(path) = normal(&path) {
                prop_assert!(path.split('/').all(|name| !["", ".", ".."].contains(&name)));
                prop_assert!(check_normal(&path).is_ok());
            }
        }
    }
}
