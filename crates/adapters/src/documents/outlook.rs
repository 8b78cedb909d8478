//! Reads an Outlook message (`.msg`), which is an OLE file with a stream for each property of text.
//! [MS-OXMSG] describes the layout, and [MS-OXPROPS] the ids.

use std::io::{Cursor, Read};

use cfb::CompoundFile;
use chrono::DateTime;
use encoding_rs::UTF_16LE;
use ghostswarm_protocol::{ports::InputFile, text};

use super::{
    error::ReadError,
    normalize::{one_line, without_controls},
    parsed::{Body, ParseFile, Parsed, Part},
    sections,
};

const SUBJECT: u16 = 0x0037;
const SENT_AT: u16 = 0x0039;
const SENDER_NAME: u16 = 0x0C1A;
const SENDER_ADDRESSES: [u16; 2] = [0x5D01, 0x0C1F];
const CC: u16 = 0x0E03;
const TO: u16 = 0x0E04;
const TEXT_BODY: u16 = 0x1000;
const RTF_BODY: u16 = 0x1009;
const HTML_BODY: u16 = 0x1013;
const ATTACHED_DATA: u16 = 0x3701;
const ATTACHED_NAMES: [u16; 3] = [0x3707, 0x3704, 0x3001];
const BODY_CODE_PAGE: u16 = 0x3FDE;
const CODE_PAGE: u16 = 0x3FFD;

const OBJECT: u16 = 0x000D;
const NARROW_TEXT: u16 = 0x001E;
const WIDE_TEXT: u16 = 0x001F;
const BINARY: u16 = 0x0102;

/// The stream that holds the properties of fixed size.
const FIXED: &str = "__properties_version1.0";
const SECONDS_FROM_1601_TO_1970: i64 = 11_644_473_600;

pub fn is_message(bytes: &[u8]) -> bool {
    CompoundFile::open(Cursor::new(bytes))
        .is_ok_and(|ole| ole.read_root_storage().any(|it| it.name().starts_with("__substg1.0_")))
}

pub fn parse(file: &InputFile, parse_file: ParseFile<'_>) -> Result<Parsed, ReadError> {
    let ole = CompoundFile::open(Cursor::new(&file.bytes[..])).map_err(|_| ReadError::Damaged)?;
    Reader { ole, encoding: file.encoding.as_deref(), parse_file }.message("")
}

struct Reader<'a> {
    ole: CompoundFile<Cursor<&'a [u8]>>,
    /// The encoding that the user named.
    encoding: Option<&'a str>,
    parse_file: ParseFile<'a>,
}

impl Reader<'_> {
    /// Reads the message in the storage at `folder`, which is empty for the outermost one.
    fn message(&mut self, folder: &str) -> Result<Parsed, ReadError> {
        let (mut text, mut parsed) = (String::new(), Parsed::default());
        for (name, value) in self.headers(folder)? {
            text.extend(value.map(|value| format!("{name}: {}\n", one_line(&value))));
        }
        match self.body(folder)? {
            Some(body) => text.extend(["\n", &body]),
            None if self.ole.exists(path(folder, RTF_BODY, BINARY)) => {
                parsed.missing.push("the body is only in compressed RTF".into());
            }
            None => {}
        }
        let text = without_controls(text.trim().into());
        if !text.is_empty() {
            parsed.parts.push(Part { place: None, body: Body::Text(text) });
        }
        let entries =
            self.ole.read_storage(format!("{folder}/")).map_err(|_| ReadError::Damaged)?;
        let attached = entries.filter(|entry| entry.name().starts_with("__attach_version1.0_"));
        let attached: Vec<_> = attached.map(|it| format!("{folder}/{}", it.name())).collect();
        for (number, inner) in (1..).zip(attached) {
            let name = self.text(folder, &inner, &ATTACHED_NAMES).ok().flatten();
            let name = name.map_or_else(|| format!("{number}"), |name| one_line(&name));
            parsed.add(&format!("attachment {name}"), self.attachment(&inner, name.clone()));
        }
        parsed.title = self.text(folder, folder, &[SUBJECT])?.unwrap_or_default();
        if parsed.parts.is_empty() { Err(ReadError::NoText) } else { Ok(parsed) }
    }

    fn headers(&mut self, folder: &str) -> Result<[(&'static str, Option<String>); 5], ReadError> {
        let sent_at = self.number(folder, SENT_AT).and_then(|ticks| {
            DateTime::from_timestamp((ticks / 10_000_000) as i64 - SECONDS_FROM_1601_TO_1970, 0)
        });
        let mut text = |ids: &[u16]| self.text(folder, folder, ids);
        let sender = match (text(&[SENDER_NAME])?, text(&SENDER_ADDRESSES)?) {
            (Some(name), Some(address)) if name != address => Some(format!("{name} <{address}>")),
            (name, address) => name.or(address),
        };
        Ok([
            ("From", sender),
            ("To", text(&[TO])?),
            ("Cc", text(&[CC])?),
            ("Date", sent_at.map(|time| time.to_rfc3339())),
            ("Subject", text(&[SUBJECT])?),
        ])
    }

    fn body(&mut self, folder: &str) -> Result<Option<String>, ReadError> {
        if let Some(text) = self.text(folder, folder, &[TEXT_BODY])? {
            return Ok(Some(text));
        }
        let html = match self.stream(&path(folder, HTML_BODY, BINARY)) {
            Some(bytes) => Some(self.decode(folder, &bytes, [BODY_CODE_PAGE, CODE_PAGE])?),
            None => self.text(folder, folder, &[HTML_BODY])?,
        };
        let sections = html.and_then(|html| sections::of(&html).ok());
        Ok(sections.map(|all| all.into_iter().map(|it| it.text).collect::<Vec<_>>().join("\n\n")))
    }

    fn attachment(&mut self, folder: &str, name: String) -> Result<Parsed, ReadError> {
        let Some(bytes) = self.stream(&path(folder, ATTACHED_DATA, BINARY)) else {
            return self.message(&path(folder, ATTACHED_DATA, OBJECT));
        };
        let encoding = self.encoding.map(Into::into);
        (self.parse_file)(&InputFile { name, encoding, bytes, ..InputFile::default() })
    }

    /// Returns the first of the properties in `folder` that is not blank. The code page is that of
    /// the `message`.
    fn text(
        &mut self,
        message: &str,
        folder: &str,
        ids: &[u16],
    ) -> Result<Option<String>, ReadError> {
        for id in ids {
            let text = match self.stream(&path(folder, *id, WIDE_TEXT)) {
                Some(bytes) => UTF_16LE.decode(&bytes).0.replace('\0', ""),
                None => {
                    let bytes = self.stream(&path(folder, *id, NARROW_TEXT)).unwrap_or_default();
                    self.decode(message, &bytes, [CODE_PAGE, BODY_CODE_PAGE])?
                }
            };
            if !text.trim().is_empty() {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    /// Decodes text in the encoding that the user named, or else in the first code page that is set.
    fn decode(&mut self, folder: &str, bytes: &[u8], pages: [u16; 2]) -> Result<String, ReadError> {
        let declared = pages
            .into_iter()
            .find_map(|id| codepage::to_encoding_no_replacement(self.number(folder, id)? as u16));
        let end = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        Ok(text::decode(&bytes[..end], self.encoding.or(declared.map(|it| it.name())))?)
    }

    fn number(&mut self, folder: &str, id: u16) -> Option<u64> {
        let header_bytes = if folder.is_empty() { 32 } else { 24 };
        let fixed = self.stream(&format!("{folder}/{FIXED}"))?;
        let (entries, _) = fixed.get(header_bytes..)?.as_chunks::<16>();
        let entry = entries.iter().find(|entry| entry[2..4] == id.to_le_bytes())?;
        entry.last_chunk().copied().map(u64::from_le_bytes)
    }

    fn stream(&mut self, path: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.ole.open_stream(path).ok()?.read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}

fn path(folder: &str, id: u16, kind: u16) -> String {
    format!("{folder}/__substg1.0_{id:04X}{kind:04X}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::documents::samples::ole;

    #[test]
    fn a_message_is_read_in_its_code_page_with_its_attachments() {
        let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        let entry = |id: u16, value: u64| {
            [&[0, 0], &id.to_le_bytes()[..], &[0; 4], &value.to_le_bytes()].concat()
        };
        let sent_at = entry(SENT_AT, SECONDS_FROM_1601_TO_1970 as u64 * 10_000_000);
        let [file, mail] = [0, 1].map(|number| format!("/__attach_version1.0_#0000000{number}"));
        let bytes = ole(&[
            (format!("/{FIXED}"), [vec![0; 32], entry(CODE_PAGE, 1251), sent_at].concat()),
            (path("", SUBJECT, WIDE_TEXT), wide("Café")),
            (path("", SENDER_NAME, WIDE_TEXT), wide("Ana\0")),
            (path("", TEXT_BODY, NARROW_TEXT), b"\xe4\xe0\r\n\0".into()),
            (path(&file, ATTACHED_NAMES[0], WIDE_TEXT), wide("a.txt")),
            (path(&file, ATTACHED_DATA, BINARY), b"Noon".into()),
            (path(&path(&mail, ATTACHED_DATA, OBJECT), HTML_BODY, BINARY), b"<p>Pier".into()),
        ]);
        assert!(is_message(&bytes));
        let as_text = |file: &InputFile| {
            Ok(Parsed::of(Body::Text(String::from_utf8_lossy(&file.bytes).into())))
        };
        let parsed = parse(&InputFile { bytes, ..InputFile::default() }, &as_text).unwrap();
        let part = |place: Option<&str>, text: &str| Part {
            place: place.map(Into::into),
            body: Body::Text(text.into()),
        };
        let expected = [
            part(None, "From: Ana\nDate: 1970-01-01T00:00:00+00:00\nSubject: Café\n\nда"),
            part(Some("attachment a.txt"), "Noon"),
            part(Some("attachment 2"), "Pier"),
        ];
        assert_eq!(parsed.parts, expected);
    }
}
