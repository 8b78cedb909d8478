//! Tests of workspaces on a temporary folder.

use std::io::{self, Write};

use futures_util::future::join_all;
use ghostswarm_protocol::Owner;
use serde_json::json;
use tempfile::TempDir;

use super::{quota::Quota, *};

const LIMIT: u64 = 100;

fn ann() -> Owner {
    Owner::new("key", Some("ann"))
}

fn workspaces() -> (TempDir, Workspaces) {
    let home = TempDir::new().unwrap();
    let all = Workspaces::new(home.path().join("workspaces"), LIMIT);
    (home, all)
}

fn paths(files: Result<Vec<FileEntry>, WorkspaceError>) -> Vec<String> {
    files.unwrap().into_iter().map(|file| file.path).collect()
}

fn file(size: u64) -> serde_json::Value {
    json!({"file": {"size": size, "executable": false}})
}

/// Stages the changes that a container reports, and fills the files with `x`.
async fn stage(
    workspace: &Workspace,
    removed: &[&str],
    added: serde_json::Value,
) -> PendingChanges {
    let changes = json!({"removed": removed, "added": added, "unfit": []});
    let given = workspace.tree().await.unwrap();
    let pending = PendingChanges::begin(workspace, serde_json::from_value(changes).unwrap(), given)
        .await
        .unwrap();
    for (path, size) in pending.files() {
        pending.create(path).await.unwrap().write_all(&vec![b'x'; size as usize]).unwrap();
    }
    pending
}

#[actix::test]
async fn a_file_is_written_listed_read_and_deleted_and_looking_makes_no_folder() {
    let (home, all) = workspaces();
    let own = all.of_owner(&ann());
    assert!(own.list().await.unwrap().is_empty());
    assert!(matches!(own.read("a").await, Err(WorkspaceError::NotFound { .. })));
    own.destroy().await.unwrap();
    assert_eq!(std::fs::read_dir(home.path()).unwrap().count(), 0);

    own.write("/workspace/data/b.csv", b"1,2".into()).await.unwrap();
    own.write("a.txt", b"old".into()).await.unwrap();
    let (mut reader, length) = own.open("a.txt").await.unwrap();
    own.write("./a.txt", b"newer".into()).await.unwrap();
    assert_eq!((io::read_to_string(&mut reader).unwrap().as_str(), length), ("old", 3));
    assert_eq!(own.read("a.txt").await.unwrap(), b"newer");
    assert_eq!(paths(own.list().await), ["a.txt", "data/b.csv"]);

    for wrong in [own.write("data", vec![]).await, own.write("a.txt/x", vec![]).await] {
        assert!(matches!(wrong, Err(WorkspaceError::BadPath { .. })));
    }
    assert!(matches!(own.read("data").await, Err(WorkspaceError::BadPath { .. })));
    assert!(matches!(own.delete("data").await, Err(WorkspaceError::BadPath { .. })));
    own.delete("data/b.csv").await.unwrap();
    assert!(matches!(own.delete("data/b.csv").await, Err(WorkspaceError::NotFound { .. })));
    assert_eq!(own.tree().await.unwrap().len(), 1);
}

#[actix::test]
async fn owners_with_awkward_names_and_their_runs_are_kept_apart() {
    let (home, all) = workspaces();
    let owners = [("ab", "c"), ("a", "bc"), ("a", "../.."), ("a", "")];
    for (key, user) in owners {
        let owner = Owner::new(key, Some(user));
        for workspace in [all.of_owner(&owner), all.of_run(&owner, &"own".into())] {
            assert!(workspace.list().await.unwrap().is_empty());
            workspace.write("x", vec![]).await.unwrap();
        }
    }
    assert_eq!(std::fs::read_dir(home.path().join("workspaces")).unwrap().count(), owners.len());
}

#[cfg(unix)]
#[actix::test]
async fn a_planted_link_does_not_lead_out() {
    let (home, all) = workspaces();
    let (own, secret) = (all.of_owner(&ann()), home.path().join("secret"));
    std::fs::write(&secret, "private").unwrap();
    own.write("a", vec![]).await.unwrap();
    std::os::unix::fs::symlink(home.path(), own.folder().join("files/out")).unwrap();
    std::os::unix::fs::symlink(&secret, own.folder().join("files/link")).unwrap();

    assert!(own.read("link").await.is_err());
    assert!(matches!(own.read("out/secret").await, Err(WorkspaceError::BadPath { .. })));
    assert!(own.write("out/secret", vec![]).await.is_err());
    assert!(own.delete("out/secret").await.is_err());
    assert_eq!(paths(own.list().await), ["a"]);
    own.write("link", b"mine".into()).await.unwrap();
    own.destroy().await.unwrap();
    assert_eq!(std::fs::read_to_string(secret).unwrap(), "private");
}

#[actix::test]
async fn writers_at_once_cannot_pass_the_limit_and_an_overfull_workspace_can_shrink() {
    let (_home, all) = workspaces();
    let own = all.of_owner(&ann());
    let names: Vec<_> = (0..10).map(|number| number.to_string()).collect();
    let writes = join_all(names.iter().map(|name| own.write(name, vec![0; 30]))).await;
    let refused = writes.iter().filter(|write| matches!(write, Err(WorkspaceError::Full { .. })));
    assert_eq!(refused.count(), 7);

    all.set_limit(10);
    let kept = paths(own.list().await).remove(0);
    own.write(&kept, vec![0; 20]).await.unwrap();
    assert!(own.write(&kept, vec![0; 21]).await.is_err());
}

#[test]
fn folders_count_towards_the_limit_on_entries() {
    let tree = (1..MAX_ENTRIES).map(|number| (number.to_string(), Version::FOLDER)).collect();
    let (mut quota, empty) =
        (Quota::new(&tree, LIMIT), EntryKind::File { size: 0, executable: false });
    assert!(matches!(quota.put("new/file", empty), Err(WorkspaceError::Full { .. })));
    quota.put("1/file", empty).unwrap();
}

#[actix::test]
async fn a_copy_is_filled_once_and_knows_what_it_made_after_a_restart() {
    let (home, all) = workspaces();
    let (own, copy) = (all.of_owner(&ann()), all.of_run(&ann(), &"run.w1".into()));
    for path in ["kept", "deep/edited", "deleted"] {
        own.write(path, b"old".into()).await.unwrap();
    }
    // A crash left an earlier attempt half done.
    std::fs::create_dir_all(copy.folder().with_extension("draft").join("files/junk")).unwrap();
    copy.fill_from(&own).await.unwrap();
    assert_eq!(copy.tree().await.unwrap(), own.tree().await.unwrap());
    copy.write("deep/edited", b"new".into()).await.unwrap();
    copy.write("added", vec![]).await.unwrap();
    copy.delete("deleted").await.unwrap();
    own.write("kept", b"later".into()).await.unwrap();

    let restarted = Workspaces::new(home.path().join("workspaces"), LIMIT);
    let copy = restarted.of_run(&ann(), &"run.w1".into());
    copy.fill_from(&own).await.unwrap();
    assert_eq!(paths(copy.made().await), ["added", "deep/edited"]);
    assert_eq!(copy.read("kept").await.unwrap(), b"old");
    copy.destroy().await.unwrap();
    assert!(copy.list().await.unwrap().is_empty());
    assert_eq!(own.read("deep/edited").await.unwrap(), b"old");
}

#[actix::test]
async fn a_false_report_saves_nothing_outside_or_over_the_limit() {
    let (_home, all) = workspaces();
    let own = all.of_owner(&ann());
    let added = json!({
        "../up": file(1), "/root": file(1), "./ok": file(1), "ok": file(1), "ok/below": file(2),
        "huge": file(u64::MAX),
    });
    let (saved, _) = stage(&own, &["../own", "missing"], added).await.commit().await.unwrap();
    assert_eq!((saved.changed, saved.unsaved.len()), (vec!["ok".to_owned()], 5));
    assert_eq!(paths(own.list().await), ["ok"]);
}

#[actix::test]
async fn a_move_frees_its_own_space_but_one_that_does_not_fit_deletes_nothing() {
    let (_home, all) = workspaces();
    let own = all.of_owner(&ann());
    own.write("a/data", vec![0; 80]).await.unwrap();
    let (saved, held) =
        stage(&own, &["a", "a/data"], json!({"a": file(80)})).await.commit().await.unwrap();
    assert_eq!((saved.changed, saved.deleted), (vec!["a".into()], vec!["a/data".to_owned()]));
    assert_eq!(held, own.tree().await.unwrap());

    let added = json!({"grown": file(101), "note": file(5)});
    let (saved, _) = stage(&own, &["a"], added).await.commit().await.unwrap();
    assert_eq!(saved.unsaved.iter().map(|file| &file.path).collect::<Vec<_>>(), ["grown", "a"]);
    assert_eq!(paths(own.list().await), ["a", "note"]);
}

#[actix::test]
async fn code_does_not_delete_a_version_that_was_written_while_it_ran() {
    let (_home, all) = workspaces();
    let own = all.of_owner(&ann());
    own.write("notes", b"one".into()).await.unwrap();
    let pending = stage(&own, &["notes"], json!({})).await;
    own.write("notes", b"two".into()).await.unwrap();
    assert!(pending.commit().await.unwrap().0.deleted.is_empty());
    assert_eq!(own.read("notes").await.unwrap(), b"two");
}
