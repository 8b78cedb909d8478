//! The full-text index. It stores each word as a hash salted by owner. So an owner's posting lists
//! hold only their own memories, however many others use the word, and no query can contain FTS5
//! syntax.
//!
//! The table `shelves` holds the numbers of memories and words in each [`Corpus`] of an owner.

use ghostswarm_protocol::{MemoryId, MemoryKind};
use rusqlite::{OptionalExtension, params};

use super::OwnerIdRange;
use crate::{Result, Tx, columns, columns::Id};

/// Memories that are searched together, and have statistics of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Corpus {
    Episodes = 0,
    Facts = 1,
    Skills = 2,
    Passages = 3,
    Summaries = 4,
}

impl Corpus {
    pub fn of(kind: MemoryKind) -> Self {
        match kind {
            MemoryKind::Message | MemoryKind::Step => Self::Episodes,
            MemoryKind::Passage => Self::Passages,
            MemoryKind::Fact => Self::Facts,
            MemoryKind::Skill => Self::Skills,
            MemoryKind::Summary => Self::Summaries,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub memories: u64,
    pub words: u64,
}

/// Hashes a term with FNV-1a, as ten digits in base 32. The hash is part of the stored format.
pub fn hash(id_range: OwnerIdRange, corpus: Corpus, term: &str) -> String {
    let bytes = id_range.salt.to_le_bytes().into_iter().chain([corpus as u8]).chain(term.bytes());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let hash = hash ^ (hash >> 50);
    (0..10).filter_map(|digit| char::from_digit((hash >> (5 * digit)) as u32 & 31, 32)).collect()
}

pub(super) fn add(
    db: &Tx,
    id_range: OwnerIdRange,
    corpus: Corpus,
    id: MemoryId,
    terms: &[String],
) -> Result<()> {
    let hashes: Vec<_> = terms.iter().map(|term| hash(id_range, corpus, term)).collect();
    db.prepare_cached("INSERT INTO memory_words (rowid, hashes) VALUES (?, ?)")?
        .execute(params![Id(id), hashes.join(" ")])?;
    count(db, id_range, corpus, 1, terms.len() as i64)
}

pub(super) fn remove(
    db: &Tx,
    id_range: OwnerIdRange,
    corpus: Corpus,
    id: MemoryId,
    words: i64,
) -> Result<()> {
    db.prepare_cached("DELETE FROM memory_words WHERE rowid = ?")?.execute([Id(id)])?;
    count(db, id_range, corpus, -1, -words)
}

fn count(db: &Tx, id_range: OwnerIdRange, corpus: Corpus, memories: i64, words: i64) -> Result<()> {
    db.prepare_cached("INSERT INTO shelves VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET memories = memories + ?3, words = words + ?4")?
        .execute(params![id_range.number, corpus as u8, memories, words])
        .map(drop)
}

pub fn statistics(db: &Tx, id_range: OwnerIdRange, corpus: Corpus) -> Result<Statistics> {
    db.prepare_cached("SELECT memories, words FROM shelves WHERE owner = ? AND shelf = ?")?
        .query_row(params![id_range.number, corpus as u8], |row| {
            Ok(Statistics { memories: row.get(0)?, words: row.get(1)? })
        })
        .optional()
        .map(Option::unwrap_or_default)
}

/// The newest memories that hold all of the hashes.
pub fn postings(
    db: &Tx,
    id_range: OwnerIdRange,
    hashes: &[&str],
    limit: usize,
) -> Result<Vec<MemoryId>> {
    db.prepare_cached("SELECT rowid FROM memory_words WHERE memory_words MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?")?
        .query_map(params![hashes.join(" "), Id(id_range.lower_bound()), Id(id_range.last()), limit], |row| columns::id(row, 0))?
        .collect()
}

/// Returns a memory's hashes, separated by spaces.
pub fn hashes_of(db: &Tx, id: MemoryId) -> Result<String> {
    db.prepare_cached("SELECT hashes FROM memory_words WHERE rowid = ?")?
        .query_row([Id(id)], |row| row.get(0))
}

pub fn add_speaker(db: &Tx, id_range: OwnerIdRange, word: &str, name: &str) -> Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO speakers VALUES (?, ?, ?)")?
        .execute(params![id_range.number, word, name])
        .map(drop)
}

/// The speakers who have this word in their name.
pub fn speakers(db: &Tx, id_range: OwnerIdRange, word: &str) -> Result<Vec<String>> {
    db.prepare_cached("SELECT name FROM speakers WHERE owner = ? AND word = ? LIMIT 8")?
        .query_map(params![id_range.number, word], |row| row.get(0))?
        .collect()
}
