//! Gathers the files that a job's workers made into the job's own workspace.

use std::collections::{BTreeMap, BTreeSet};

use ghostswarm_protocol::{Artifact, Event, RunId};
use ghostswarm_runs::{
    run::Run,
    sandbox::{FileEntry, WorkspaceError},
};
use sha2::{Digest, Sha256};

use crate::{agent::OUTPUTS_FOLDER, services::Services, tools};

/// Copies the files that the authors made. If two made different files at one path, the first keeps
/// the path, the later one gets a number in its name, and a warning says so.
pub(super) async fn collect(
    services: &Services,
    job: &Run,
    authors: &[RunId],
) -> Result<Vec<Artifact>, WorkspaceError> {
    let (mut sources, mut wanted) = (Vec::new(), BTreeSet::new());
    for author in authors {
        let workspace = services.workspaces.of_run(job.owner(), author);
        let mut made = workspace.made().await?;
        made.retain(|file| !file.path.starts_with(OUTPUTS_FOLDER));
        wanted.extend(made.iter().map(|file| file.path.clone()));
        sources.push((author, workspace, made));
    }
    let to = services.workspaces.of_run(job.owner(), job.id());
    let (mut kept, mut contents) = (BTreeMap::new(), BTreeSet::new());
    for (author, workspace, made) in sources {
        let mut files = Vec::new();
        for file in made {
            let content = workspace.read(&file.path).await?;
            if !contents.insert((file.path.clone(), Sha256::digest(&content).to_vec())) {
                continue;
            }
            let path = free_path(&file.path, &kept, &wanted);
            if path != file.path {
                let message = format!(
                    "several workers wrote {}, so that of {author} is kept as {path}",
                    file.path
                );
                job.emit_once(format!("renamed/{path}"), Event::Warning { message }).await;
            }
            files.push((path.clone(), content));
            kept.insert(path.clone(), FileEntry { path, ..file });
        }
        to.write_all(files).await?;
    }
    Ok(tools::artifacts(job, &to, kept.into_values()))
}

/// Returns `path` if it conflicts with no kept file, or else a numbered path that no worker has
/// used.
fn free_path<T>(path: &str, kept: &BTreeMap<String, T>, wanted: &BTreeSet<String>) -> String {
    // A kept file conflicts with its own path, and with any path that needs a folder there.
    let blocker = |path: &str| {
        let mut folders = path.match_indices('/').map(|(end, _)| end);
        let inside = format!("{path}/");
        let is_folder =
            kept.range(inside.clone()..).next().is_some_and(|(it, _)| it.starts_with(&inside));
        let itself = (is_folder || kept.contains_key(path)).then_some(path.len());
        folders.find(|end| kept.contains_key(&path[..*end])).or(itself)
    };
    let Some(end) = blocker(path) else { return path.into() };
    let start = path[..end].rfind('/').map_or(0, |slash| slash + 1);
    let stem = path[start..end].rfind('.').filter(|dot| *dot > 0).map_or(end, |dot| start + dot);
    let numbered = (2..).map(|number: u32| format!("{}-{number}{}", &path[..stem], &path[stem..]));
    let mut free = numbered.filter(|path| blocker(path).is_none() && !wanted.contains(path));
    free.next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_path_gets_a_number_that_no_worker_has_used() {
        let kept = ["a.md", "out", "v1.0/.env", "v1.0/b"].map(|path| (path.to_owned(), ()));
        let (kept, wanted) = (BTreeMap::from(kept), BTreeSet::from(["a-2.md".to_owned()]));
        for (path, free) in [
            ("new.md", "new.md"),
            ("a.md", "a-3.md"),
            ("out/c.txt", "out-2/c.txt"),
            ("v1.0/.env", "v1.0/.env-2"),
            ("v1.0", "v1-2.0"),
        ] {
            assert_eq!(free_path(path, &kept, &wanted), free);
        }
    }
}
