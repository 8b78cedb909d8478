//! Group commit.

use ghostswarm_actors::store::Store;

#[actix::test]
async fn a_write_that_fails_or_panics_takes_no_other_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("db")).unwrap();
    store.queue(|db| db.execute_batch("CREATE TABLE t (n UNIQUE)"));
    for sql in [
        "INSERT INTO t VALUES (1)",
        "INSERT INTO t VALUES (5); INSERT INTO t VALUES (1)",
        "panic",
        "INSERT INTO t VALUES (2)",
    ] {
        store.queue(
            move |db| if sql == "panic" { panic!("scripted") } else { db.execute_batch(sql) },
        );
    }
    let rows: String = store
        .read(|db| db.query_row("SELECT group_concat(n) FROM t", [], |row| row.get(0)))
        .await
        .unwrap();
    assert_eq!(rows, "1,2");
}
