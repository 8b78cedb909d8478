//! The `link_secret` table, which holds the key that signs links to files.

use crate::{Result, Tx};

pub fn get(db: &Tx) -> Result<[u8; 32]> {
    db.prepare_cached("SELECT secret FROM link_secret")?.query_row([], |row| row.get(0))
}
