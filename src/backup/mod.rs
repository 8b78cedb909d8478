//! Backups of a data folder. A backup is a tar archive that holds a manifest, the folder under
//! `data/`, and a checksum. All functions here block.
//!
//! All of it blocks.

mod format;
mod pack;
mod scratch;
mod unpack;

pub use self::{
    format::{Contents, is_backup, sync_folder},
    pack::pack,
    scratch::{ScratchDir, remove_stale_scratch_dirs},
    unpack::unpack,
};
