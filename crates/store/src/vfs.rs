//! A SQLite VFS that keeps deleted rows out of the database file.
//!
//! `secure_delete` zeroes a row where it lies when it is deleted. But SQLite also moves rows
//! between pages, and leaves the old copy in the unallocated part of the page that the row came
//! from. Only rewriting the whole file would remove those copies later. This VFS zeroes the
//! unallocated part of each page on its way to the file, so they never get there. In all else it is
//! the default VFS, and the file stays an ordinary SQLite database.
//!
//! The page layout is in <https://www.sqlite.org/fileformat.html#b_tree_pages>.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ops::Range,
    ptr, slice,
    sync::LazyLock,
};

use rusqlite::ffi::{
    SQLITE_OK, SQLITE_OPEN_MAIN_DB, sqlite3_file, sqlite3_int64, sqlite3_io_methods, sqlite3_vfs,
    sqlite3_vfs_find, sqlite3_vfs_register,
};

pub(super) const PAGE_BYTES: usize = 4096;
/// A page that is not part of a b-tree starts with a page number. Up to this one, the first byte of
/// that number is 0 or 1, which is no type of b-tree page. So a database may not have more pages.
pub(super) const MAX_PAGES: u32 = (1 << 25) - 1;
const NAME: &CStr = c"ghostswarm";

/// The default VFS with its `xOpen` replaced. SQLite sees only the first field.
#[repr(C)]
struct Vfs {
    vfs: sqlite3_vfs,
    default: *mut sqlite3_vfs,
}

/// A file's methods with `xWrite` replaced. They lie behind the default VFS's own data for the
/// file.
#[repr(C)]
struct Methods {
    methods: sqlite3_io_methods,
    default: *const sqlite3_io_methods,
}

/// Registers the VFS on the first call, and returns the name to open a database with.
pub(super) fn name() -> &'static CStr {
    static REGISTERED: LazyLock<()> = LazyLock::new(|| {
        // SAFETY: the default VFS is never freed, and ours is leaked, so both outlive every file.
        unsafe {
            let default = sqlite3_vfs_find(ptr::null());
            assert!(!default.is_null(), "SQLite has no default VFS");
            let vfs = sqlite3_vfs {
                zName: NAME.as_ptr(),
                pNext: ptr::null_mut(),
                szOsFile: (methods_offset(default) + size_of::<Methods>()) as c_int,
                xOpen: Some(open),
                ..*default
            };
            sqlite3_vfs_register(Box::into_raw(Box::new(Vfs { vfs, default })).cast(), 0);
        }
    });
    LazyLock::force(&REGISTERED);
    NAME
}

unsafe fn methods_offset(default: *const sqlite3_vfs) -> usize {
    // SAFETY: the caller passes a registered VFS.
    (unsafe { (*default).szOsFile } as usize).next_multiple_of(align_of::<Methods>())
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    path: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: SQLite passes the `Vfs` that `name` registered, and `szOsFile` aligned bytes at
    // `file`, which has room for `Methods`. Every VFS has an `xOpen`, and an open file has methods.
    unsafe {
        let default = (*vfs.cast::<Vfs>()).default;
        let status = (*default).xOpen.unwrap_unchecked()(default, path, file, flags, out_flags);
        if status == SQLITE_OK && flags & SQLITE_OPEN_MAIN_DB != 0 {
            let ours = file.byte_add(methods_offset(default)).cast::<Methods>();
            let default = (*file).pMethods;
            let methods = sqlite3_io_methods { xWrite: Some(write), ..*default };
            ours.write(Methods { methods, default });
            (*file).pMethods = ours.cast();
        }
        status
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    data: *const c_void,
    length: c_int,
    offset: sqlite3_int64,
) -> c_int {
    // SAFETY: `open` pointed the file's methods at a `Methods`, SQLite passes `length` readable
    // bytes, and every file has an `xWrite`.
    unsafe {
        let write = (*(*(*file).pMethods.cast::<Methods>()).default).xWrite.unwrap_unchecked();
        let bytes = slice::from_raw_parts(data.cast::<u8>(), length as usize);
        let Ok(mut page) = <[u8; PAGE_BYTES]>::try_from(bytes) else {
            return write(file, data, length, offset);
        };
        if let Some(gap) = unallocated(&page).and_then(|range| page.get_mut(range)) {
            gap.fill(0);
        }
        write(file, page.as_ptr().cast(), length, offset)
    }
}

/// The bytes of a b-tree page between its cell pointers and its cells. `None` for any other page,
/// and for the first one, which holds only the schema.
fn unallocated(page: &[u8; PAGE_BYTES]) -> Option<Range<usize>> {
    const INTERIOR: [u8; 2] = [2, 5];
    const LEAF: [u8; 2] = [10, 13];
    let header = match page[0] {
        kind if INTERIOR.contains(&kind) => 12,
        kind if LEAF.contains(&kind) => 8,
        _ => return None,
    };
    let number = |at: usize| usize::from(u16::from_be_bytes([page[at], page[at + 1]]));
    Some(header + 2 * number(3)..number(5))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rusqlite::{Connection, OpenFlags};

    use super::*;

    /// Mixes two owners' rows, deletes one owner's, and counts what the file still holds of them.
    fn copies_left(open: impl Fn(&std::path::Path) -> Connection) -> usize {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        let (db, mut random) = (open(&path), fastrand::Rng::with_seed(1));
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;
             CREATE TABLE t (id INTEGER PRIMARY KEY, body TEXT); CREATE INDEX i ON t (body);",
        )
        .unwrap();
        for _ in 0..4000 {
            let mark = if random.bool() { "xyzzy " } else { "plugh " };
            let repeats = if random.u8(..50) == 0 { 2000 } else { random.usize(1..60) };
            let body = format!("{} {}", random.u16(..), mark.repeat(repeats));
            db.execute("INSERT OR REPLACE INTO t VALUES (?, ?)", (random.u16(..3000), body))
                .unwrap();
        }
        let kept = |db: &Connection| -> String {
            let all = "SELECT group_concat(body ORDER BY id) FROM t WHERE body LIKE '%plugh%'";
            db.query_row(all, [], |row| row.get(0)).unwrap()
        };
        let before = kept(&db);
        db.execute("DELETE FROM t WHERE body LIKE '%xyzzy%'", []).unwrap();
        drop(db);

        let db = Connection::open(&path).unwrap();
        let verdict: String = db.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
        assert_eq!((verdict.as_str(), kept(&db)), ("ok", before));
        fs::read(&path).unwrap().windows(5).filter(|bytes| bytes == b"xyzzy").count()
    }

    #[test]
    fn the_file_keeps_no_copy_of_a_deleted_row_as_it_does_with_the_default_vfs() {
        assert!(copies_left(|path| Connection::open(path).unwrap()) > 0);
        let ours = |path: &std::path::Path| {
            Connection::open_with_flags_and_vfs(path, OpenFlags::default(), name()).unwrap()
        };
        assert_eq!(copies_left(ours), 0);
    }
}
