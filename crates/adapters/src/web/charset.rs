//! Which encoding a document is in.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

/// How far into a page its declaration is looked for. The standard says 1 KB; pages disagree.
const DECLARED_WITHIN: usize = 8 << 10;

/// By the byte order mark, then the header, then the markup's own declaration. With none of them
/// it is UTF-8 if it reads as such, and otherwise Windows-1252, as in a browser.
pub fn decode(bytes: &[u8], content_type: &str, is_markup: bool) -> String {
    let encoding = named(bytes, content_type, is_markup)
        .unwrap_or_else(|| if reads_as_utf8(bytes) { UTF_8 } else { WINDOWS_1252 });
    // `decode` lets a byte order mark overrule the choice.
    encoding.decode(bytes).0.into_owned()
}

/// What the header says, or else the markup.
pub fn named(bytes: &[u8], content_type: &str, is_markup: bool) -> Option<&'static Encoding> {
    named_after("charset", &content_type.to_ascii_lowercase())
        .or_else(|| is_markup.then(|| declared(bytes)).flatten())
}

fn declared(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(DECLARED_WITHIN)]).to_lowercase();
    let uncommented = head.split("<!--").enumerate().map(|(index, part)| match index {
        0 => part,
        _ => part.split_once("-->").map_or("", |(_, rest)| rest),
    });
    let found = uncommented.flat_map(|part| part.split('<')).find_map(|tag| {
        let tag = tag.split('>').next()?;
        match tag.split_ascii_whitespace().next()? {
            "meta" => named_after("charset", tag),
            "?xml" => named_after("encoding", tag),
            _ => None,
        }
    });
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    found.map(Encoding::output_encoding)
}

/// The encoding in `key=name`, with or without quotes.
fn named_after(key: &str, text: &str) -> Option<&'static Encoding> {
    text.split(key).skip(1).find_map(|rest| {
        let value = rest.trim_start().strip_prefix('=')?.trim_start_matches([' ', '"', '\'']);
        Encoding::for_label_no_replacement(
            value.split([' ', '"', '\'', ';', '/']).next()?.as_bytes(),
        )
    })
}

/// A download that was cut may end inside a character.
fn reads_as_utf8(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).err().is_none_or(|error| error.error_len().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_beats_the_header_which_beats_the_page() {
        assert_eq!(decode(b"\xff\xfe\xe9\0", "text/html; charset=utf-8", true), "é");
        let page = b"<meta charset=koi8-r>\xe4\xe0";
        assert!(decode(page, "text/html; Charset=\"Windows-1251\"", true).ends_with("да"));
    }

    #[test]
    fn a_page_may_declare_its_encoding_in_any_usual_way() {
        for head in [
            "<META CHARSET='Shift_JIS'/>",
            "<meta http-equiv=Content-Type content=\"text/html; charset = shift_jis\">",
            "<?xml version=\"1.0\" encoding=\"Shift_JIS\"?>",
            "<!-- <meta charset=koi8-r> --><script charset=utf-8></script><meta charset=sjis>",
        ] {
            let page = [head.as_bytes(), b"\x93\xfa\x96\x7b"].concat();
            assert!(decode(&page, "text/html", true).ends_with("日本"), "{head}");
        }
    }

    #[test]
    fn undeclared_text_is_utf8_when_it_reads_as_such() {
        assert_eq!(decode("café au lait".as_bytes(), "", false), "café au lait");
        assert_eq!(decode(b"caf\xe9 au lait", "", false), "café au lait");
        assert!(decode(&"éé".as_bytes()[..3], "", false).starts_with('é'));
    }
}
