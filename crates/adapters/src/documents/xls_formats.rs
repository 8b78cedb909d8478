//! Finds the number format of each cell of an `xls` file, which `calamine` does not tell. [MS-XLS]
//! describes the records.

use std::{
    collections::HashMap,
    io::{Cursor, Read},
    iter,
};

use cfb::CompoundFile;

const FORMULA: u16 = 0x0006;
const END: u16 = 0x000A;
const SHEET: u16 = 0x0085;
const NUMBERS: u16 = 0x00BD;
const STYLE: u16 = 0x00E0;
const NUMBER: u16 = 0x0203;
const SHORT_NUMBER: u16 = 0x027E;
const FORMAT: u16 = 0x041E;
/// The ids of the two dates whose format follows the reader's locale.
const BY_LOCALE: [u16; 2] = [14, 22];

#[derive(Default)]
pub struct XlsFormats {
    stream: Vec<u8>,
    /// The format code of each style.
    codes: Vec<String>,
    /// Where in the stream each sheet starts, by the sheet's name.
    starts: HashMap<String, usize>,
}

impl XlsFormats {
    /// Returns `None` for a file that is damaged, or older than Excel 97.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (mut ole, mut stream) = (CompoundFile::open(Cursor::new(bytes)).ok()?, Vec::new());
        ole.open_stream("/Workbook").ok()?.read_to_end(&mut stream).ok()?;
        let (mut custom, mut ids, mut starts) = (HashMap::new(), Vec::new(), HashMap::new());
        for (kind, data) in records(&stream) {
            match kind {
                FORMAT => {
                    custom.insert(word(data, 0)?, text(data.get(4..)?, word(data, 2)?.into())?);
                }
                STYLE => ids.push(word(data, 2)?),
                SHEET => {
                    let name = text(data.get(7..)?, (*data.get(6)?).into())?;
                    starts.insert(name, u32::from_le_bytes(*data.first_chunk()?) as usize);
                }
                _ => {}
            }
        }
        let code = |id: u16| {
            let code = custom.get(&id).map(String::as_str);
            let code = code.or_else(|| ssfmt::format_code_from_id(id.into()));
            code.filter(|_| !BY_LOCALE.contains(&id)).unwrap_or_default().to_owned()
        };
        Some(Self { codes: ids.into_iter().map(code).collect(), stream, starts })
    }

    /// Returns the format codes of a sheet's numbers, by row and column.
    pub fn of_sheet(&self, name: &str) -> HashMap<(u32, u32), &str> {
        let sheet = self.starts.get(name).and_then(|start| self.stream.get(*start..));
        let mut formats = HashMap::new();
        for (kind, data) in records(sheet.unwrap_or_default()) {
            let count = match kind {
                FORMULA | NUMBER | SHORT_NUMBER => 1,
                NUMBERS => data.len().saturating_sub(6) / 6,
                _ => 0,
            };
            formats.extend((0..count).filter_map(|index| {
                let position =
                    (u32::from(word(data, 0)?), u32::from(word(data, 2)?) + index as u32);
                Some((position, self.codes.get(usize::from(word(data, 4 + 6 * index)?))?.as_str()))
            }));
        }
        formats
    }
}

/// Returns the kind and the data of each record, up to the one that ends the sheet or the header.
fn records(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let (kind, length) = (word(rest, 0)?, word(rest, 2)?);
        let (data, after) = rest[4..].split_at_checked(length.into())?;
        rest = after;
        (kind != END).then_some((kind, data))
    })
}

fn word(data: &[u8], at: usize) -> Option<u16> {
    data.get(at..)?.first_chunk().copied().map(u16::from_le_bytes)
}

/// Decodes a string, whose first byte says whether its characters have two bytes or one.
fn text(data: &[u8], length: usize) -> Option<String> {
    let (flags, data) = data.split_first()?;
    let unit = |at: usize| match flags & 1 {
        0 => data.get(at).copied().map(u16::from),
        _ => word(data, 2 * at),
    };
    Some(String::from_utf16_lossy(&(0..length).map_while(unit).collect::<Vec<_>>()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::documents::samples::ole;

    #[test]
    fn each_number_has_the_format_of_its_style() {
        let record = |kind: u16, data: &[u8]| {
            [&kind.to_le_bytes()[..], &(data.len() as u16).to_le_bytes(), data].concat()
        };
        let styles = [record(STYLE, &[0, 0, 164, 0]), record(STYLE, &[0, 0, 9, 0])].concat();
        let header = [record(FORMAT, b"\xa4\0\x03\0\x00000"), styles].concat();
        let sheet = record(SHEET, &[header.len() as u8 + 17, 0, 0, 0, 0, 0, 1, 0, b'S']);
        let cells = record(NUMBERS, &[3, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 2, 0, 0, 0, 2, 0]);
        let stream = [header, sheet, record(END, &[]), cells].concat();
        let formats = XlsFormats::read(&ole(&[("/Workbook".into(), stream)])).unwrap();
        assert_eq!(formats.of_sheet("S"), HashMap::from([((3, 1), "000"), ((3, 2), "0%")]));
    }
}
