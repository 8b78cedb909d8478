//! Reading a backup, which may be cut short, damaged, or no backup at all.
//!
//! It makes only folders, files and hard links between them, so nothing can lead out of its folder.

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

use super::{Contents, DATA, LAYOUT, MANIFEST, MODIFIED, Manifest, SEAL, Seal, sync_folder};
use crate::home::{DATABASE, Home, RESTORING};

const LONGEST_TEXT: u64 = 4096;
const FOREIGN: &str = "it is not a ghostswarm backup; if it is compressed, decompress it first";
const CUT_SHORT: &str = "it is cut short";

/// Fills `folder`, which is empty. If this fails, what is in there is of no use.
pub fn unpack(from: impl Read, folder: &Path) -> Result<Contents> {
    let mut archive = Archive::new(BufReader::new(from));
    let mut entries = archive.entries()?;
    let first = entries.next().and_then(Result::ok);
    let first = first.filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let manifest = text(first.context(FOREIGN)?)?;
    let Manifest { layout, version, taken_at } = serde_json::from_str(&manifest)
        .map_err(|_| anyhow!("it is cut short or damaged: its manifest cannot be read"))?;
    ensure!(
        layout <= LAYOUT,
        "ghostswarm {} wrote it in layout {layout}, and this one reads up to {LAYOUT}; upgrade ghostswarm",
        excerpt(&version, 40)
    );

    let mut unpacker =
        Unpacker { folder, seal: Seal::default(), sizes: HashMap::new(), folders: HashSet::new() };
    let seal = loop {
        let entry = entries.next().context(CUT_SHORT)?.context("it is cut short or damaged")?;
        if *entry.path_bytes() == *SEAL.as_bytes() {
            break text(entry)?;
        }
        unpacker.place(entry)?;
    };
    ensure!(seal == unpacker.seal.text(), "it is damaged: its contents do not match its checksum");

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
    seal: Seal,
    /// Of each file that is made.
    sizes: HashMap<PathBuf, u64>,
    folders: HashSet<PathBuf>,
}

impl Unpacker<'_> {
    fn place(&mut self, mut entry: Entry<'_, impl Read>) -> Result<()> {
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (path, shown) = (self.inside(&name)?, excerpt(&name, 200));
        let cannot = || format!("cannot write {shown:?}");
        let kind = entry.header().entry_type();
        // A later entry replaces an earlier one, and must not write through its hard links.
        match fs::metadata(&path) {
            Ok(old) if old.is_file() => fs::remove_file(&path)?,
            Ok(_) if kind != EntryType::Directory => fs::remove_dir_all(&path)?,
            _ => {}
        }
        match kind {
            EntryType::Directory => {
                self.seal.note(&name, "", "");
                fs::create_dir_all(&path).with_context(cannot)?;
                self.folders.insert(path);
            }
            EntryType::Link => {
                let twin = entry.link_name_bytes().unwrap_or_default();
                let twin = String::from_utf8_lossy(&twin);
                self.seal.note(&name, &twin, "");
                let twin = self.inside(&twin)?;
                // Some disks have no hard links, and all limit their number.
                if fs::hard_link(&twin, &path).is_err() {
                    fs::copy(&twin, &path).with_context(cannot)?;
                    let modified = fs::metadata(&twin)?.modified()?;
                    settle(&File::options().write(true).open(&path)?, Some(modified))?;
                }
                self.sizes.insert(path.clone(), fs::metadata(path)?.len());
            }
            EntryType::Regular => {
                let records = entry.pax_extensions()?.into_iter().flatten().flatten();
                let exactly = records.filter(|record| record.key() == Ok(MODIFIED)).last();
                let exactly = exactly.and_then(|time| time.value().ok()).unwrap_or("").to_owned();
                self.seal.note(&name, "", &exactly);
                let (size, mode) = (entry.size(), entry.header().mode()?);
                let mut file = create(&path, mode & 0o100 != 0).with_context(cannot)?;
                let copied =
                    io::copy(&mut self.seal.over(entry), &mut file).with_context(cannot)?;
                ensure!(copied == size, CUT_SHORT);
                settle(&file, time(&exactly)).with_context(cannot)?;
                self.sizes.insert(path, size);
            }
            _ => bail!("it holds {shown:?}, which is neither a file nor a folder"),
        }
        Ok(())
    }

    fn inside(&self, name: &str) -> Result<PathBuf> {
        let is_ours = |top: &str| Home::is_fixture(top) || top == RESTORING;
        let is_plain = |below: &&Path| {
            below.components().all(|part| matches!(part, Component::Normal(_)))
                && below.iter().next().and_then(|top| top.to_str()).is_some_and(|top| !is_ours(top))
        };
        let below = Path::new(name).strip_prefix(DATA).ok().filter(is_plain);
        below.map(|below| self.folder.join(below)).with_context(|| {
            format!("it holds the path {:?}, which is outside a backup's data", excerpt(name, 200))
        })
    }
}

fn text(entry: impl Read) -> Result<String> {
    io::read_to_string(entry.take(LONGEST_TEXT)).context("it is damaged")
}

fn time(exactly: &str) -> Option<SystemTime> {
    let (seconds, nanos) = exactly.split_once('.')?;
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

fn settle(file: &File, modified: Option<SystemTime>) -> io::Result<()> {
    modified.into_iter().try_for_each(|time| file.set_modified(time))?;
    file.sync_all()
}
