//! The `owners` table, which gives each owner a range of memory ids.

use ghostswarm_protocol::{MemoryId, Owner};
use rusqlite::{OptionalExtension, params};

use crate::{Result, Tx, columns::Id};

/// An owner's range of memory ids: those whose upper 32 bits are the owner's number. An owner who
/// is forgotten and returns gets a new range, so a late write to the old one fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OwnerIdRange {
    pub(super) number: i64,
    pub(super) salt: i64,
}

impl OwnerIdRange {
    pub fn find(db: &Tx, owner: &Owner) -> Result<Option<Self>> {
        db.prepare_cached("SELECT number, salt FROM owners WHERE key = ? AND user = ?")?
            .query_row(params![owner.key, owner.user_or_empty()], |row| {
                Ok(Self { number: row.get(0)?, salt: row.get(1)? })
            })
            .optional()
    }

    pub fn find_or_make(db: &Tx, owner: &Owner) -> Result<Self> {
        if let Some(id_range) = Self::find(db, owner)? {
            return Ok(id_range);
        }
        db.prepare_cached(
            "INSERT INTO owners (key, user, salt) VALUES (?, ?, random()) RETURNING number, salt",
        )?
        .query_row(params![owner.key, owner.user_or_empty()], |row| {
            Ok(Self { number: row.get(0)?, salt: row.get(1)? })
        })
    }

    /// Returns the owner and the range that an id belongs to, or `None` if the owner has been
    /// forgotten.
    pub fn holding(db: &Tx, id: MemoryId) -> Result<Option<(Owner, Self)>> {
        let number = id.0 >> 32;
        db.prepare_cached(
            "SELECT key, user, salt FROM owners WHERE number = ? AND key IS NOT NULL",
        )?
        .query_row([number], |row| {
            let (key, user, salt): (String, String, _) = row.try_into()?;
            Ok((Owner::new(&key, Some(&user)), Self { number, salt }))
        })
        .optional()
    }

    /// The ranges of forgotten owners that still hold rows.
    pub fn detached(db: &Tx) -> Result<Vec<Self>> {
        db.prepare_cached("SELECT number, salt FROM owners WHERE key IS NULL")?
            .query_map([], |row| Ok(Self { number: row.get(0)?, salt: row.get(1)? }))?
            .collect()
    }

    /// Detaches the range from its owner, so that nothing reads it or adds to it any more.
    pub fn detach(self, db: &Tx) -> Result<()> {
        db.execute("UPDATE owners SET key = NULL, user = NULL WHERE number = ?", [self.number])
            .map(drop)
    }

    /// Deletes up to `limit` memories of a detached range, and returns how many. With the last of
    /// them, the owner's other rows go too.
    pub fn purge(self, db: &Tx, limit: usize) -> Result<usize> {
        let some = "(SELECT id FROM memories WHERE id BETWEEN ?1 AND ?2 ORDER BY id LIMIT ?3)";
        let range = params![Id(self.lower_bound()), Id(self.last()), limit];
        db.execute(&format!("DELETE FROM memory_words WHERE rowid IN {some}"), range)?;
        let deleted = db.execute(&format!("DELETE FROM memories WHERE id IN {some}"), range)?;
        if deleted < limit {
            db.execute("DELETE FROM owners WHERE number = ?", [self.number])?;
        }
        Ok(deleted)
    }

    /// Returns the id just below the owner's first memory. No memory has this id, so it serves as
    /// the cursor of a first page, and as the id of a memory that is not stored yet.
    pub fn lower_bound(self) -> MemoryId {
        MemoryId(self.number << 32)
    }

    pub fn last(self) -> MemoryId {
        Self::end_of_range(self.lower_bound())
    }

    pub fn end_of_range(id: MemoryId) -> MemoryId {
        MemoryId(id.0 | i64::from(u32::MAX))
    }

    pub fn holds(self, id: MemoryId) -> bool {
        id.0 >> 32 == self.number
    }

    pub(super) fn next_id(self, db: &Tx) -> Result<MemoryId> {
        db.prepare_cached(
            "UPDATE owners SET last_id = last_id + 1 WHERE number = ? AND key IS NOT NULL",
        )?
        .execute([self.number])?;
        self.newest(db)
    }

    /// Returns the last id that was assigned. Fails once the owner is forgotten.
    pub fn newest(self, db: &Tx) -> Result<MemoryId> {
        db.prepare_cached("SELECT last_id FROM owners WHERE number = ? AND key IS NOT NULL")?
            .query_row([self.number], |row| {
                Ok(MemoryId(self.lower_bound().0 + i64::from(row.get::<_, u32>(0)?)))
            })
    }

    pub(super) fn next_revision(self, db: &Tx) -> Result<i64> {
        db.prepare_cached("UPDATE owners SET revision = revision + 1 WHERE number = ?")?
            .execute([self.number])?;
        db.prepare_cached("SELECT revision FROM owners WHERE number = ?")?
            .query_row([self.number], |row| row.get(0))
    }
}
