//! Tests of copying files into a container and out of it.

use futures_util::future::{join, join_all};

use super::*;

fn unsaved(executed: &Executed) -> Vec<&str> {
    let mut paths: Vec<_> = executed.unsaved.iter().map(|file| file.path.as_str()).collect();
    paths.sort_unstable();
    paths
}

#[actix::test]
async fn edits_deletions_folders_and_the_executable_bit_travel_both_ways() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    let ann = fixture.of("ann");
    let noise: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(3_000_001).collect();
    ann.write("in/noise é.bin", noise.clone()).await.unwrap();
    ann.write("old", b"1".into()).await.unwrap();
    ann.write("same", b"1".into()).await.unwrap();
    let code = "cp in/* copy; rm old; mkdir empty; echo 'echo ran' > go; chmod +x go
        mkdir locked; touch locked/file; chmod 0 locked/file locked";
    let first = fixture.bash(code).await;
    assert_eq!(first.changed, ["copy", "go", "locked/file"]);
    assert_eq!(first.deleted, ["old"]);
    assert!(ann.read("copy").await.unwrap() == noise);

    ann.delete("copy").await.unwrap();
    ann.write("go", b"echo edited".into()).await.unwrap();
    let look = "./go; echo *";
    assert_eq!(fixture.bash(look).await.output, "edited\nempty go in locked same\n");
    fixture.sandbox.release_containers(&ann);
    assert_eq!(fixture.bash(look).await.output, "edited\nempty go in locked same\n");

    let swapped = fixture.bash("rm -r in same; touch in; mkdir same; touch same/file").await;
    assert_eq!(swapped.changed, ["in", "same/file"]);
    assert_eq!(swapped.deleted, ["in/noise é.bin", "same"]);
    for digit in 0..10 {
        assert_eq!(fixture.bash(&format!("echo {digit} > in")).await.changed, ["in"]);
    }
}

#[actix::test]
async fn links_pipes_odd_names_and_huge_files_are_reported_and_not_kept() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    let ann = fixture.of("ann");
    ann.write("data", b"precious".into()).await.unwrap();
    let code = r"ln -s /etc/passwd link; mkfifo pipe; truncate -s 1T sparse
        touch $'new\nline' $'\xff' small; head -c 100M /dev/zero >> data";
    let executed = fixture.bash(code).await;
    assert!(executed.output.contains("No space left"), "{executed:?}");
    assert_eq!(executed.changed, ["small"]);
    assert_eq!(unsaved(&executed), ["data", "link", "new\nline", "pipe", "sparse", "\u{fffd}"]);
    assert_eq!(ann.read("data").await.unwrap(), b"precious");
    assert_eq!(fixture.bash("echo *; cat data").await.output, "data small\nprecious");

    let deep =
        fixture.python("import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')").await;
    assert!(deep.notes()[0].contains("at most 32 levels"), "{:?}", deep.notes());
}

#[actix::test]
async fn two_workers_of_one_owner_see_nothing_of_each_other() {
    let Some(fixture) = Fixture::new(SandboxSettings { max_containers: 2, ..settings() }).await
    else {
        return;
    };
    let (owner, ann) = (Owner::new("key", Some("ann")), fixture.of("ann"));
    ann.write("task", b"given".into()).await.unwrap();
    join_all(["w1", "w2", "w3"].map(async |name| {
        let copy = fixture.workspaces.of_run(&owner, &name.into());
        copy.fill_from(&ann).await.unwrap();
        let code = format!("touch {name} /tmp/{name}; echo more >> task; sleep 1; echo * /tmp/*");
        let execution = Execution { language: Language::Bash, code, timeout: None };
        let executed = fixture.sandbox.execute(&copy, execution).await.unwrap();
        assert_eq!(executed.output, format!("task {name} /tmp/{name}\n"));
        assert_eq!(copy.made().await.unwrap().len(), 2);
    }))
    .await;
    assert_eq!(ann.read("task").await.unwrap(), b"given");
}

#[actix::test]
async fn calls_at_once_on_one_workspace_both_keep_their_files() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    join(fixture.bash("echo 1 > one; sleep 1"), fixture.bash("echo 2 > two; sleep 1")).await;
    let (first, second) = join(fixture.bash("cat one two"), fixture.bash("cat one two")).await;
    assert_eq!([first.output, second.output], ["1\n2\n"; 2]);
}
