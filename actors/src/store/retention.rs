//! Finding and deleting what has expired. Searches are scans, so they are for readers; each
//! deletion is small enough for the writer.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use rusqlite::{Connection, Result, params};

use super::{
    columns::{self, Time},
    messages::Hash,
};
use crate::protocol::{Owner, RunId};

pub const ROWS_A_COMMIT: usize = 200;
const BATCH_ROWS_A_COMMIT: usize = 2000;
/// How many old messages, or other rows, are looked at in one go.
const ROWS_A_SCAN: usize = 250_000;

/// The next runs to delete, from the root `from` on. A root comes after all its descendants, so
/// what a crash leaves of a tree is found again.
pub fn expired_runs(
    db: &Connection,
    from: &str,
    before: DateTime<Utc>,
) -> Result<Vec<(Owner, RunId)>> {
    let mut roots = db.prepare_cached(
        r#"SELECT id FROM runs WHERE id >= ?1 AND id < ?2 AND parent IS NULL AND ended_at < ?3
           AND id NOT IN (SELECT last_run FROM schedules WHERE last_run NOT NULL)
           AND id NOT IN (SELECT run FROM projects WHERE run NOT NULL)
           AND NOT EXISTS (SELECT 1 FROM deliveries WHERE run = runs.id AND due_at NOT NULL)
           AND NOT EXISTS (SELECT 1 FROM sleeps JOIN sleep_changes USING (run)
                           WHERE run = runs.id AND undone_at IS NULL AND undo != '"nothing"')
           ORDER BY id"#,
    )?;
    let mut tree = db.prepare_cached(
        "SELECT id, key, user FROM runs WHERE id >= ?1 AND id < ?1 || '/' ORDER BY id DESC LIMIT ?2",
    )?;
    let (mut roots, mut expired) =
        (roots.query(params![from, RunId::first_at(before), Time(before)])?, Vec::new());
    while expired.len() < ROWS_A_COMMIT
        && let Some(root) = roots.next()?
    {
        let wanted = params![root.get::<_, RunId>(0)?, ROWS_A_COMMIT - expired.len()];
        for run in tree.query_map(wanted, |row| Ok((columns::owner(row)?, row.get("id")?)))? {
            expired.push(run?);
        }
    }
    Ok(expired)
}

/// Steps, events, approvals and deliveries go with their runs. Gives how many roots are gone; a
/// batch with many rows takes several calls.
pub fn delete_runs(db: &Connection, runs: &[(Owner, RunId)]) -> Result<u64> {
    let mut rows = db.prepare_cached(
        "DELETE FROM batch_rows WHERE rowid IN (SELECT rowid FROM batch_rows WHERE batch = ? LIMIT ?)",
    )?;
    let mut run = db.prepare_cached("DELETE FROM runs WHERE id = ?")?;
    let (mut room, mut roots) = (BATCH_ROWS_A_COMMIT, 0);
    for (_, id) in runs {
        room -= rows.execute(params![id, room])?;
        if room == 0 {
            break;
        }
        roots += u64::from(run.execute([id])? > 0 && id.is_root());
    }
    Ok(roots)
}

/// A message, and the one before it.
pub type Link = (Hash, Option<Hash>);

/// Old messages that are in no run's conversation, each before its predecessor. It looks at those
/// below the row `below`, and also gives the row to go on below, if there are more.
pub fn unused_messages(
    db: &Connection,
    below: i64,
    before: DateTime<Utc>,
) -> Result<(Vec<Link>, Option<i64>)> {
    struct Old {
        previous: Option<Hash>,
        uses: u32,
    }
    let (mut old, mut last) = (HashMap::<Hash, Old>::new(), None);
    let mut select = db.prepare(
        "SELECT rowid, hash, previous FROM messages WHERE rowid < ? AND time < ? ORDER BY rowid DESC LIMIT ?",
    )?;
    let mut rows = select.query(params![below, Time(before), ROWS_A_SCAN])?;
    while let Some(row) = rows.next()? {
        last = Some(row.get(0)?);
        old.insert(row.get(1)?, Old { previous: row.get(2)?, uses: 0 });
    }
    if old.is_empty() {
        return Ok((Vec::new(), None));
    }
    // Indexes on these two columns would cost every chat turn more than this scan does.
    let mut uses = db.prepare(
        "SELECT previous FROM messages WHERE previous NOT NULL
         UNION ALL SELECT head FROM runs WHERE head NOT NULL",
    )?;
    for used in uses.query_map([], |row| row.get::<_, Hash>(0))? {
        old.entry(used?).and_modify(|message| message.uses += 1);
    }
    let leaves = old.iter().filter(|(_, message)| message.uses == 0);
    let leaves: Vec<Link> = leaves.map(|(hash, message)| (*hash, message.previous)).collect();
    let mut unused = Vec::new();
    for leaf in leaves {
        unused.extend(std::iter::successors(Some(leaf), |(_, previous)| {
            let (hash, message) = ((*previous)?, old.get_mut(previous.as_ref()?)?);
            message.uses -= 1;
            (message.uses == 0).then_some((hash, message.previous))
        }));
    }
    Ok((unused, last.filter(|_| old.len() == ROWS_A_SCAN)))
}

/// Deletes messages, but none that a chat has sent again since they were found, nor those before
/// it. `spared` carries that from one call to the next.
pub fn delete_messages(
    db: &Connection,
    unused: &[Link],
    mut spared: HashSet<Hash>,
    before: DateTime<Utc>,
) -> Result<HashSet<Hash>> {
    let mut delete = db.prepare_cached("DELETE FROM messages WHERE hash = ? AND time < ?")?;
    for (hash, previous) in unused {
        if spared.remove(hash) || delete.execute(params![hash, Time(before)])? == 0 {
            spared.extend(previous);
        }
    }
    Ok(spared)
}

/// Rows that serve conversations or a day's budget, and that nothing else depends on.
#[derive(Clone, Copy)]
pub struct Leftovers {
    table: &'static str,
    expired: &'static str,
}

impl Leftovers {
    pub const ALL: [Self; 5] = [
        Self {
            table: "summaries",
            expired: "time < ?1 AND NOT EXISTS (SELECT 1 FROM messages WHERE hash = summaries.hash)",
        },
        Self { table: "call_extras", expired: "time < ?1" },
        Self {
            table: "slack_messages",
            expired: "time < ?1 AND body IS NULL AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = run)",
        },
        Self { table: "slack_posts", expired: "time < ?1" },
        Self { table: "erased_sleeps", expired: "day < date(?1 / 1000, 'unixepoch')" },
    ];

    pub fn find(self, db: &Connection, before: DateTime<Utc>) -> Result<Vec<i64>> {
        let Self { table, expired } = self;
        db.prepare(&format!("SELECT rowid FROM {table} WHERE {expired} LIMIT {ROWS_A_SCAN}"))?
            .query_map([Time(before)], |row| row.get(0))?
            .collect()
    }

    pub fn delete(self, db: &Connection, rows: &[i64], before: DateTime<Utc>) -> Result<()> {
        let Self { table, expired } = self;
        let mut delete =
            db.prepare(&format!("DELETE FROM {table} WHERE rowid = ?2 AND {expired}"))?;
        rows.iter().try_for_each(|row| delete.execute(params![Time(before), row]).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        protocol::{Message, Role},
        store::{
            in_memory,
            messages::{self, Chain},
        },
    };

    #[test]
    fn a_history_that_is_sent_again_while_it_is_pruned_stays_whole() {
        let (db, at) = (in_memory(), |millis| DateTime::from_timestamp_millis(millis).unwrap());
        let say = |texts: &[&str], millis| {
            let said: Vec<_> = texts.iter().map(|text| Message::new(Role::User, *text)).collect();
            let chain = Chain::of(&Owner::new("key", None), &said);
            messages::keep(&db, &"gone".into(), &chain, at(millis)).unwrap();
        };
        say(&["a", "b", "c", "d"], 1);
        say(&["a", "x"], 1);
        say(&["z"], 1);
        let (unused, more) = unused_messages(&db, i64::MAX, at(2)).unwrap();
        assert_eq!((unused.len(), more), (6, None));

        say(&["a", "b", "c", "e"], 3);
        let delete = |spared, link: &[Link]| delete_messages(&db, link, spared, at(2)).unwrap();
        unused.chunks(1).fold(HashSet::new(), delete);
        let left = "SELECT group_concat(body ->> 'content' ORDER BY body) FROM messages";
        assert_eq!(db.query_row(left, [], |row| row.get::<_, String>(0)).unwrap(), "a,b,c,e");
    }
}
