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

use super::format::{CHECKSUM, Checksum, Contents, DATA, LAYOUT, MANIFEST, MTIME_RECORD, Manifest};
use crate::data_dir::{DATABASE, DataDir, TEMP_PREFIX, WORKSPACES, unless_missing};

/// Writes a backup of `data_dir` to `out`. `scratch` is an empty folder with room for a copy of the
/// database.
pub fn pack(data_dir: &DataDir, scratch: &Path, out: impl Write) -> Result<Contents> {
    let (taken_at, version) = (Utc::now(), env!("CARGO_PKG_VERSION").into());
    let mut packer = Packer {
        archive: Builder::new(out),
        checksum: Checksum::default(),
        packed: HashMap::new(),
        names: HashMap::new(),
    };
    packer.add_text(MANIFEST, &to_json(&Manifest { layout: LAYOUT, version, taken_at }))?;

    // A job deletes its workers' files as it ends. So a job that is unfinished in the snapshot
    // needs the files from just before the snapshot, and a finished job needs those from after it.
    // The first pass is the slow one. The later passes add only what has changed, so they stay
    // close to the snapshot in time.
    packer.add_folder(&data_dir.0, "")?;
    packer.add_folder(&data_dir.0, "")?;
    let (database, snapshot) = (data_dir.database(), scratch.join(DATABASE));
    let database_format = store::snapshot(&database, &snapshot)
        .with_context(|| format!("cannot copy {}", database.display()))?;
    packer.add_folder(&data_dir.0, "")?;
    packer.add_file(&snapshot, DATABASE)?;

    packer.add_text(CHECKSUM, &packer.checksum.text())?;
    packer.archive.into_inner()?.flush()?;
    let sizes = || packer.packed.values().flatten().map(|version| version.size);
    Ok(Contents { taken_at, database_format, files: sizes().count() as u64, bytes: sizes().sum() })
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Version {
    size: u64,
    modified: Duration,
    executable: bool,
    /// The file's device and inode, on systems that report them.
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
    checksum: Checksum,
    /// What the archive holds under each name. `None` is a folder.
    packed: HashMap<String, Option<Version>>,
    /// One archived name for each file. A swarm's workers share files through hard links, and
    /// further names are archived as links to this one.
    names: HashMap<Version, String>,
}

impl<W: Write> Packer<W> {
    /// Adds a folder recursively. `prefix` is its path in the data folder, which is empty or ends
    /// in a slash.
    fn add_folder(&mut self, folder: &Path, prefix: &str) -> Result<()> {
        let failure = |path: &Path| format!("cannot back up {}", path.display());
        let entries =
            unless_missing(fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>));
        for entry in entries.with_context(|| failure(folder))?.unwrap_or_default() {
            let (path, entry_name) = (entry.path(), entry.file_name());
            let entry_name = entry_name.to_str().context("its name is not UTF-8");
            let name = format!("{prefix}{}", entry_name.with_context(|| failure(&path))?);
            if is_excluded(&name) {
                continue;
            }
            let kind = unless_missing(entry.metadata()).with_context(|| failure(&path))?;
            let Some(mut kind) = kind else { continue };
            // Follow symbolic links, because an operator may have linked the config, or a folder on
            // another disk. Links inside a workspace are not followed, just as the server does not
            // follow them.
            if kind.is_symlink() && !prefix.starts_with(&format!("{WORKSPACES}/")) {
                let target = fs::metadata(&path).context("what it links to cannot be read");
                kind = target.with_context(|| failure(&path))?;
            }
            if kind.is_dir() {
                if self.packed.insert(name.clone(), None) != Some(None) {
                    let archived = format!("{DATA}/{name}");
                    self.checksum.add_entry(&archived, "", "");
                    let mut header = header(EntryType::Directory, 0, true, Duration::ZERO);
                    self.archive.append_data(&mut header, archived, io::empty())?;
                }
                self.add_folder(&path, &format!("{name}/"))?;
            } else if kind.is_file() && self.packed.get(&name) != Some(&Some(Version::of(&kind)?)) {
                self.add_file(&path, &name).with_context(|| failure(&path))?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, name: &str) -> io::Result<()> {
        let Some(file) = unless_missing(File::open(path))? else { return Ok(()) };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(());
        }
        let (version, archived) = (Version::of(&metadata)?, format!("{DATA}/{name}"));
        let Version { size, modified, executable, .. } = version;
        let is_still_there =
            |link_target: &&String| self.packed.get(*link_target) == Some(&Some(version));
        let link_target = self.names.get(&version).filter(is_still_there);
        if let Some(link_target) = link_target.map(|link_target| format!("{DATA}/{link_target}")) {
            self.checksum.add_entry(&archived, &link_target, "");
            let mut header = header(EntryType::Link, 0, executable, modified);
            self.archive.append_link(&mut header, archived, link_target)?;
        } else {
            let mtime = format!("{}.{:09}", modified.as_secs(), modified.subsec_nanos());
            self.checksum.add_entry(&archived, "", &mtime);
            self.archive.append_pax_extensions([(MTIME_RECORD, mtime.as_bytes())])?;
            // A command's journal may grow or shrink while it is read. Cut or pad it, because a tar
            // entry must have the size that its header states.
            let content = self.checksum.hashing(file.chain(io::repeat(b'\n')).take(size));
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

/// Whether a backup leaves this path out. It leaves out locks, the live database with its log and
/// copies, and half-written files.
fn is_excluded(name: &str) -> bool {
    match name.split('/').collect::<Vec<_>>()[..] {
        [top] => {
            DataDir::is_bookkeeping(top)
                || top.starts_with(DATABASE)
                || top.starts_with(TEMP_PREFIX)
        }
        // A workspace that is being made or deleted has an extension.
        [WORKSPACES, _, workspace] => workspace.contains('.'),
        [WORKSPACES, _, _, part] => part == "incoming",
        _ => false,
    }
}
