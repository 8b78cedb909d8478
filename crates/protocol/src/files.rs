//! The files that come with a request, and the names and ids that files get in a workspace.

use std::collections::BTreeMap;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::excerpt;

/// How a user names the text encoding of an attachment.
pub const ATTACHMENT_ENCODING_OPTION: &str = "`;charset=` in its data URL";
const FILE_ID_PREFIX: &str = "file-";
/// A character takes up to four bytes, so this many stay under the file system's limit of 255
/// bytes.
const MAX_NAME_CHARS: usize = 60;
const MAX_NAME_BYTES: usize = 255;

/// Files by path, which make up a run's own workspace.
pub type Files = BTreeMap<String, FileContent>;
/// Texts by path.
pub type TextFiles = BTreeMap<String, String>;

/// A file's text, or else any bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a file must be a string, or an object with `base64` and optionally `executable`"
)]
pub enum FileContent {
    Text(String),
    Bytes {
        base64: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        executable: bool,
    },
}

impl FileContent {
    pub fn new(bytes: Vec<u8>, executable: bool) -> Self {
        let encoded =
            |bytes: &[u8]| Self::Bytes { base64: BASE64_STANDARD.encode(bytes), executable };
        match String::from_utf8(bytes) {
            Ok(text) if !executable && !text.contains('\0') => Self::Text(text),
            Ok(text) => encoded(text.as_bytes()),
            Err(error) => encoded(error.as_bytes()),
        }
    }

    /// Returns `None` if the content is not valid base64.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        match self {
            Self::Text(text) => Some(text.as_bytes().to_vec()),
            Self::Bytes { base64, .. } => from_base64(base64),
        }
    }

    pub fn is_executable(&self) -> bool {
        matches!(self, Self::Bytes { executable: true, .. })
    }

    /// The size of the content as it is held in memory.
    pub fn encoded_len(&self) -> usize {
        let (Self::Text(text) | Self::Bytes { base64: text, .. }) = self;
        text.len()
    }
}

impl From<String> for FileContent {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

/// Decodes base64 as programs write it: in either alphabet, padded or not, and perhaps in lines.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok().or_else(|| {
        let url_safe = text.bytes().filter_map(|byte| match byte {
            b'+' => Some(b'-'),
            b'/' => Some(b'_'),
            b'=' | b'\n' | b'\r' => None,
            byte => Some(byte),
        });
        BASE64_URL_SAFE_NO_PAD.decode(url_safe.collect::<Vec<_>>()).ok()
    })
}

/// Returns the id under which `/v1/files` and attachments know the file at a workspace's `path`.
pub fn file_id(path: &str) -> String {
    format!("{FILE_ID_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(path))
}

pub fn path_of_file_id(id: &str) -> Option<String> {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(id.strip_prefix(FILE_ID_PREFIX)?).ok()?).ok()
}

/// Turns any name into one safe path component, and keeps its extension.
pub fn safe_file_name(name: &str) -> String {
    let name = name.replace(|c: char| c.is_control() || matches!(c, '/' | '\\'), "_");
    match name.rsplit_once('.') {
        _ if name.trim_matches(['.', ' ']).is_empty() => "file".into(),
        _ if name.len() <= MAX_NAME_BYTES => name,
        Some((stem, extension)) if extension.len() < 10 => {
            format!("{}.{extension}", excerpt(stem, MAX_NAME_CHARS))
        }
        _ => excerpt(&name, MAX_NAME_CHARS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_and_the_executable_bit_survive_json() {
        for (bytes, executable) in [(&b"text"[..], false), (b"#!/bin/sh", true), (b"\xff\0", false)]
        {
            let json = crate::to_json(&FileContent::new(bytes.into(), executable));
            let content: FileContent = serde_json::from_str(&json).unwrap();
            assert_eq!(
                (content.to_bytes().unwrap(), content.is_executable()),
                (bytes.into(), executable)
            );
        }
        assert_eq!(from_base64("_-8\n"), Some(vec![0xff, 0xef]));
        assert_eq!(from_base64("not base64!"), None);
    }

    #[test]
    fn any_name_gives_one_path_component_and_an_id_that_leads_back_to_it() {
        let long = format!("{}.csv", "😀".repeat(300));
        for name in ["", ".", "..", "../../a", "a\\b\n", "/", &long, &"😀".repeat(300)] {
            let safe = safe_file_name(name);
            assert!(safe.len() <= MAX_NAME_BYTES && !safe.contains(['/', '\\', '\n']));
            assert!(!["", ".", ".."].contains(&safe.as_str()));
            assert_eq!(path_of_file_id(&file_id(&safe)), Some(safe));
        }
        assert!(safe_file_name(&long).ends_with(".csv"));
        assert_eq!(safe_file_name("Q3 résumé.pdf"), "Q3 résumé.pdf");
    }
}
