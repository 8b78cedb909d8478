//! Reading a backup, which may be cut short, damaged, or no backup at all.
//!
//! Only folders, files and hard links between them are created, so no path can leave the folder.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, BufReader, Read},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ghostswarm_protocol::excerpt;
use ghostswarm_store as store;
use tar::{Archive, Entry, EntryType};

use super::format::{
    CHECKSUM, Checksum, Contents, DATA, LAYOUT, MANIFEST, MTIME_RECORD, Manifest, sync_folder,
};
use crate::data_dir::{DATABASE, DataDir, RESTORE_STAGING};

const MAX_TEXT_BYTES: u64 = 4096;
const NOT_A_BACKUP: &str =
    "it is not a ghostswarm backup; if it is compressed, decompress it first";
const TRUNCATED: &str = "it is cut short";

/// Unpacks a backup into the empty `folder`. After an error, the caller must discard the folder's
/// contents.
pub fn unpack(from: impl Read, folder: &Path) -> Result<Contents> {
    let mut archive = Archive::new(BufReader::new(from));
    let mut entries = archive.entries()?;
    let first = entries.next().and_then(Result::ok);
    let first = first.filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let manifest = text(first.context(NOT_A_BACKUP)?)?;
    let Manifest { layout, version, taken_at } = serde_json::from_str(&manifest)
        .map_err(|_| anyhow!("it is cut short or damaged: its manifest cannot be read"))?;
    ensure!(
        layout <= LAYOUT,
        "ghostswarm {} wrote it in layout {layout}, and this one reads up to {LAYOUT}; upgrade ghostswarm",
        excerpt(&version, 40)
    );

    let mut unpacker = Unpacker {
        folder,
        checksum: Checksum::default(),
        sizes: HashMap::new(),
        folders: HashSet::new(),
    };
    let checksum = loop {
        let entry = entries.next().context(TRUNCATED)?.context("it is cut short or damaged")?;
        if *entry.path_bytes() == *CHECKSUM.as_bytes() {
            break text(entry)?;
        }
        unpacker.extract(entry)?;
    };
    ensure!(
        checksum == unpacker.checksum.text(),
        "it is damaged: its contents do not match its checksum"
    );

    let database = folder.join(DATABASE);
    ensure!(database.is_file(), "it holds no database");
    let database_format = store::inspect(&database)?;
    let mut folders = unpacker.folders.iter().filter(|folder| folder.is_dir());
    folders.try_for_each(|folder| sync_folder(folder))?;
    let (files, bytes) = (unpacker.sizes.len() as u64, unpacker.sizes.values().sum());
    Ok(Contents { taken_at, database_format, files, bytes })
}

struct Unpacker<'a> {
    folder: &'a Path,
    checksum: Checksum,
    /// The size of each file that has been created.
    sizes: HashMap<PathBuf, u64>,
    folders: HashSet<PathBuf>,
}

impl Unpacker<'_> {
    fn extract(&mut self, mut entry: Entry<'_, impl Read>) -> Result<()> {
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (path, shown) = (self.safe_path(&name)?, excerpt(&name, 200));
        let failure = || format!("cannot write {shown:?}");
        let kind = entry.header().entry_type();
        // A later entry replaces an earlier one, and must not write through its hard links.
        match fs::metadata(&path) {
            Ok(old) if old.is_file() => fs::remove_file(&path)?,
            Ok(_) if kind != EntryType::Directory => fs::remove_dir_all(&path)?,
            _ => {}
        }
        match kind {
            EntryType::Directory => {
                self.checksum.add_entry(&name, "", "");
                fs::create_dir_all(&path).with_context(failure)?;
                self.folders.insert(path);
            }
            EntryType::Link => {
                let link_target = entry.link_name_bytes().unwrap_or_default();
                let link_target = String::from_utf8_lossy(&link_target);
                self.checksum.add_entry(&name, &link_target, "");
                let link_target = self.safe_path(&link_target)?;
                // Some disks have no hard links, and all limit their number.
                if fs::hard_link(&link_target, &path).is_err() {
                    fs::copy(&link_target, &path).with_context(failure)?;
                    let modified = fs::metadata(&link_target)?.modified()?;
                    set_mtime_and_sync(&File::options().write(true).open(&path)?, Some(modified))?;
                }
                self.sizes.insert(path.clone(), fs::metadata(path)?.len());
            }
            EntryType::Regular => {
                let records = entry.pax_extensions()?.into_iter().flatten().flatten();
                let mtime = records.filter(|record| record.key() == Ok(MTIME_RECORD)).last();
                let mtime = mtime.and_then(|time| time.value().ok()).unwrap_or("").to_owned();
                self.checksum.add_entry(&name, "", &mtime);
                let (size, mode) = (entry.size(), entry.header().mode()?);
                let mut file = create(&path, mode & 0o100 != 0).with_context(failure)?;
                let copied =
                    io::copy(&mut self.checksum.hashing(entry), &mut file).with_context(failure)?;
                ensure!(copied == size, TRUNCATED);
                set_mtime_and_sync(&file, time(&mtime)).with_context(failure)?;
                self.sizes.insert(path, size);
            }
            _ => bail!("it holds {shown:?}, which is neither a file nor a folder"),
        }
        Ok(())
    }

    fn safe_path(&self, name: &str) -> Result<PathBuf> {
        let is_reserved = |top: &str| DataDir::is_bookkeeping(top) || top == RESTORE_STAGING;
        let is_plain = |below: &&Path| {
            below.components().all(|part| matches!(part, Component::Normal(_)))
                && below
                    .iter()
                    .next()
                    .and_then(|top| top.to_str())
                    .is_some_and(|top| !is_reserved(top))
        };
        let below = Path::new(name).strip_prefix(DATA).ok().filter(is_plain);
        below.map(|below| self.folder.join(below)).with_context(|| {
            format!("it holds the path {:?}, which is outside a backup's data", excerpt(name, 200))
        })
    }
}

fn text(entry: impl Read) -> Result<String> {
    io::read_to_string(entry.take(MAX_TEXT_BYTES)).context("it is damaged")
}

fn time(mtime: &str) -> Option<SystemTime> {
    let (seconds, nanos) = mtime.split_once('.')?;
    let whole = UNIX_EPOCH.checked_add(Duration::from_secs(seconds.parse().ok()?))?;
    whole.checked_add(Duration::from_nanos(nanos.parse().ok()?))
}

#[cfg_attr(not(unix), allow(unused_variables, reason = "only Unix has file modes"))]
fn create(path: &Path, executable: bool) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if executable { 0o700 } else { 0o600 });
    options.write(true).create_new(true).open(path)
}

fn set_mtime_and_sync(file: &File, modified: Option<SystemTime>) -> io::Result<()> {
    modified.into_iter().try_for_each(|time| file.set_modified(time))?;
    file.sync_all()
}
