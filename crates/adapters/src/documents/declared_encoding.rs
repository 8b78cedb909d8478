//! Finds the encoding that a document declares in its `Content-Type` header or in its markup.

use encoding_rs::Encoding;

/// How far into a page its declaration is looked for. The standard says 1 KB, but many pages put it
/// later.
const MAX_SEARCHED_BYTES: usize = 8 << 10;

/// Returns the encoding that the header declares, or else the one that the markup declares.
pub fn find(bytes: &[u8], content_type: &str, is_markup: bool) -> Option<&'static Encoding> {
    attribute_encoding("charset", &content_type.to_ascii_lowercase())
        .or_else(|| is_markup.then(|| in_markup(bytes)).flatten())
}

fn in_markup(bytes: &[u8]) -> Option<&'static Encoding> {
    let head =
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_SEARCHED_BYTES)]).to_lowercase();
    let uncommented = head.split("<!--").enumerate().map(|(index, part)| match index {
        0 => part,
        _ => part.split_once("-->").map_or("", |(_, rest)| rest),
    });
    let found = uncommented.flat_map(|part| part.split('<')).find_map(|tag| {
        let tag = tag.split('>').next()?;
        match tag.split_ascii_whitespace().next()? {
            "meta" => attribute_encoding("charset", tag),
            "?xml" => attribute_encoding("encoding", tag),
            _ => None,
        }
    });
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    found.map(Encoding::output_encoding)
}

/// Returns the encoding that `key=name` gives in `text`, with or without quotes.
fn attribute_encoding(key: &str, text: &str) -> Option<&'static Encoding> {
    text.split(key).skip(1).find_map(|rest| {
        let value = rest.trim_start().strip_prefix('=')?.trim_start_matches([' ', '"', '\'']);
        Encoding::for_label_no_replacement(
            value.split([' ', '"', '\'', ';', '/']).next()?.as_bytes(),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_may_declare_its_encoding_in_any_usual_way() {
        for head in [
            "<META CHARSET='Shift_JIS'/>",
            "<meta http-equiv=Content-Type content=\"text/html; charset = shift_jis\">",
            "<?xml version=\"1.0\" encoding=\"Shift_JIS\"?>",
            "<!-- <meta charset=koi8-r> --><script charset=utf-8></script><meta charset=sjis>",
        ] {
            let found = find(head.as_bytes(), "text/html", true);
            assert_eq!(found, Some(encoding_rs::SHIFT_JIS), "{head}");
        }
    }
}
