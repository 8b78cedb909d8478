//! Writing a backup of a folder that may be in use.
//!
//! The database is a snapshot of one moment. A file is never changed in place, so each is a whole
//! version; a later entry of the same name is a later version.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::{self, Read, Write},
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use chrono::Utc;
use ghostswarm_protocol::to_json;
use ghostswarm_store as store;
use tar::{Builder, EntryType, Header};

use super::{Contents, DATA, LAYOUT, MANIFEST, MODIFIED, Manifest, SEAL, Seal};
use crate::home::{DATABASE, DRAFT, Home, WORKSPACES};

/// `scratch` is an empty folder with room for the database.
pub fn pack(home: &Home, scratch: &Path, out: impl Write) -> Result<Contents> {
    let (taken_at, version) = (Utc::now(), env!("CARGO_PKG_VERSION").into());
    let mut packer = Packer {
        archive: Builder::new(out),
        seal: Seal::default(),
        packed: HashMap::new(),
        names: HashMap::new(),
    };
    packer.add_text(MANIFEST, &to_json(&Manifest { layout: LAYOUT, version, taken_at }))?;

    // A job deletes its workers' files as it ends. So one that is unfinished in the snapshot needs
    // the files from just before that, and one that is finished those from after. The first look
    // takes the time, and the others add only what has changed.
    packer.add_folder(&home.0, "")?;
    packer.add_folder(&home.0, "")?;
    let (database, snapshot) = (home.database(), scratch.join(DATABASE));
    let database_format = store::snapshot(&database, &snapshot)
        .with_context(|| format!("cannot copy {}", database.display()))?;
    packer.add_folder(&home.0, "")?;
    packer.add_file(&snapshot, DATABASE)?;

    packer.add_text(SEAL, &packer.seal.text())?;
    packer.archive.into_inner()?.flush()?;
    let sizes = || packer.packed.values().flatten().map(|version| version.size);
    Ok(Contents { taken_at, database_format, files: sizes().count() as u64, bytes: sizes().sum() })
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Version {
    size: u64,
    modified: Duration,
    executable: bool,
    /// Its device and inode, where the system tells.
    identity: Option<(u64, u64)>,
}

impl Version {
    fn of(file: &Metadata) -> io::Result<Self> {
        #[cfg(unix)]
        let (executable, identity) = {
            use std::os::unix::fs::MetadataExt;
            (file.mode() & 0o100 != 0, Some((file.dev(), file.ino())))
        };
        #[cfg(not(unix))]
        let (executable, identity) = (false, None);
        let modified = file.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Self { size: file.len(), modified, executable, identity })
    }
}

struct Packer<W: Write> {
    archive: Builder<W>,
    seal: Seal,
    /// What the archive holds under each name. `None` is a folder.
    packed: HashMap<String, Option<Version>>,
    /// A name of each file, since a swarm's workers share theirs through hard links.
    names: HashMap<Version, String>,
}

impl<W: Write> Packer<W> {
    /// `prefix` is the folder's place in the data folder: empty, or a path that ends in a slash.
    fn add_folder(&mut self, folder: &Path, prefix: &str) -> Result<()> {
        let cannot = |path: &Path| format!("cannot back up {}", path.display());
        let entries =
            unless_gone(fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>));
        for entry in entries.with_context(|| cannot(folder))?.unwrap_or_default() {
            let (path, own_name) = (entry.path(), entry.file_name());
            let own_name = own_name.to_str().context("its name is not UTF-8");
            let name = format!("{prefix}{}", own_name.with_context(|| cannot(&path))?);
            if is_left_out(&name) {
                continue;
            }
            let kind = unless_gone(entry.metadata()).with_context(|| cannot(&path))?;
            let Some(mut kind) = kind else { continue };
            // An operator may have linked the config, or a folder on another disk. The server does
            // not follow a link in a workspace, so neither does this.
            if kind.is_symlink() && !prefix.starts_with(&format!("{WORKSPACES}/")) {
                let target = fs::metadata(&path).context("what it links to cannot be read");
                kind = target.with_context(|| cannot(&path))?;
            }
            if kind.is_dir() {
                if self.packed.insert(name.clone(), None) != Some(None) {
                    let archived = format!("{DATA}/{name}");
                    self.seal.note(&archived, "", "");
                    let mut header = header(EntryType::Directory, 0, true, Duration::ZERO);
                    self.archive.append_data(&mut header, archived, io::empty())?;
                }
                self.add_folder(&path, &format!("{name}/"))?;
            } else if kind.is_file() && self.packed.get(&name) != Some(&Some(Version::of(&kind)?)) {
                self.add_file(&path, &name).with_context(|| cannot(&path))?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, name: &str) -> io::Result<()> {
        let Some(file) = unless_gone(File::open(path))? else { return Ok(()) };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(());
        }
        let (version, archived) = (Version::of(&metadata)?, format!("{DATA}/{name}"));
        let Version { size, modified, executable, .. } = version;
        let is_still_there = |twin: &&String| self.packed.get(*twin) == Some(&Some(version));
        let twin = self.names.get(&version).filter(is_still_there);
        if let Some(twin) = twin.map(|twin| format!("{DATA}/{twin}")) {
            self.seal.note(&archived, &twin, "");
            let mut header = header(EntryType::Link, 0, executable, modified);
            self.archive.append_link(&mut header, archived, twin)?;
        } else {
            let exactly = format!("{}.{:09}", modified.as_secs(), modified.subsec_nanos());
            self.seal.note(&archived, "", &exactly);
            self.archive.append_pax_extensions([(MODIFIED, exactly.as_bytes())])?;
            // A command's journal may grow or shrink meanwhile, and an entry must be of its size.
            let content = self.seal.over(file.chain(io::repeat(b'\n')).take(size));
            let mut header = header(EntryType::Regular, size, executable, modified);
            self.archive.append_data(&mut header, archived, content)?;
            self.names.extend(version.identity.map(|_| (version, name.to_owned())));
        }
        self.packed.insert(name.to_owned(), Some(version));
        Ok(())
    }

    fn add_text(&mut self, name: &str, text: &str) -> io::Result<()> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut header = header(EntryType::Regular, text.len() as u64, false, now);
        self.archive.append_data(&mut header, name, text.as_bytes())
    }
}

fn header(kind: EntryType, size: u64, executable: bool, modified: Duration) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(if executable { 0o700 } else { 0o600 });
    header.set_mtime(modified.as_secs());
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Locks, the live database with its log and copies, and whatever is half written.
fn is_left_out(name: &str) -> bool {
    match name.split('/').collect::<Vec<_>>()[..] {
        [top] => Home::is_fixture(top) || top.starts_with(DATABASE) || top.starts_with(DRAFT),
        // A workspace that is being made or deleted has an extension.
        [WORKSPACES, _, workspace] => workspace.contains('.'),
        [WORKSPACES, _, _, part] => part == "incoming",
        _ => false,
    }
}

/// `None` for what was deleted or replaced while we looked.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}
