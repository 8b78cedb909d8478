//! Reads the files in a zip archive. What is past a limit is left out with a warning, because an
//! archive that cannot be read whole is still of use to an agent that can unpack it.

use std::{
    io::{Cursor, Read},
    path::Path,
};

use ghostswarm_protocol::ports::InputFile;
use zip::ZipArchive;

use super::{
    error::{MAX_FILE_BYTES, MAX_TEXT_BYTES, ReadError},
    normalize::one_line,
    parsed::{ParseFile, Parsed},
};

const MAX_FILES: usize = 1000;
/// The names that tools add for their own use.
const SKIPPED: [&str; 3] = [".git", "__MACOSX", ".DS_Store"];

/// Whether the name is that of an archive. Many programs save their own formats as zip packages,
/// whose parts mean nothing to a reader.
pub fn is_named_so(file: &InputFile) -> bool {
    Path::new(&file.name).extension().is_none_or(|it| it.eq_ignore_ascii_case("zip"))
}

pub fn parse(file: &InputFile, parse_file: ParseFile<'_>) -> Result<Parsed, ReadError> {
    let mut zip = ZipArchive::new(Cursor::new(&file.bytes[..])).map_err(|_| ReadError::Damaged)?;
    let is_wanted =
        |name: &str| !name.ends_with('/') && !name.split('/').any(|it| SKIPPED.contains(&it));
    let names = zip.file_names().enumerate().filter(|(_, name)| is_wanted(name));
    let names: Vec<_> = names.map(|(index, name)| (index, one_line(name))).collect();
    let (mut parsed, mut room) = (Parsed::default(), MAX_TEXT_BYTES);
    if names.len() > MAX_FILES {
        parsed.missing.push(format!("only {MAX_FILES} of its {} files are read", names.len()));
    }
    for (index, name) in names.into_iter().take(MAX_FILES) {
        let place = format!("file {name}");
        let inner = unpacked(&mut zip, index).and_then(|bytes| {
            let encoding = file.encoding.clone();
            parse_file(&InputFile { name, encoding, bytes, ..InputFile::default() })
        });
        let Some(left) = room.checked_sub(inner.as_ref().map_or(0, Parsed::text_bytes)) else {
            parsed.missing.insert(0, format!("all from {place} on is past the limit on text"));
            break;
        };
        room = left;
        if !matches!(inner, Err(ReadError::Empty)) {
            parsed.add(&place, inner);
        }
    }
    if parsed.parts.is_empty() {
        let why = parsed.missing.first().map_or("it is empty", String::as_str);
        return Err(ReadError::Unsupported(format!("a zip archive with no readable file ({why})")));
    }
    Ok(parsed)
}

fn unpacked(zip: &mut ZipArchive<Cursor<&[u8]>>, index: usize) -> Result<Vec<u8>, ReadError> {
    if zip.by_index_raw(index).is_ok_and(|entry| entry.encrypted()) {
        return Err(ReadError::Locked);
    }
    let (entry, mut bytes) = (zip.by_index(index).map_err(|_| ReadError::Damaged)?, Vec::new());
    let mut entry = entry.take(MAX_FILE_BYTES as u64 + 1);
    entry.read_to_end(&mut bytes).map_err(|_| ReadError::Damaged)?;
    if bytes.len() > MAX_FILE_BYTES { Err(ReadError::TooLarge) } else { Ok(bytes) }
}
