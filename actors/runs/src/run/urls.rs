//! Finds URLs in text, and gives each the form in which it is compared with others.

use linkify::{LinkFinder, LinkKind};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use url::{Position, Url};

/// These limits bound the work that is done on one text.
const MAX_BYTES: usize = 2 << 20;
const MAX_URLS: usize = 10_000;
const MAX_WORD_BYTES: usize = 8192;

/// A web URL without the parts that people leave out or that no server sees: the scheme, `www.`,
/// a last slash and the fragment. All else must match exactly, since it could carry data.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct NormalUrl(String);

impl NormalUrl {
    pub fn parse(text: &str) -> Option<Self> {
        let url = web_url(text).or_else(|| web_url(&format!("http://{}", text.trim())))?;
        let location = &url[Position::BeforeUsername..Position::AfterPath];
        let location = location.strip_prefix("www.").unwrap_or(location);
        let query = &url[Position::AfterPath..Position::AfterQuery];
        Some(Self(format!("{}{query}", location.strip_suffix('/').unwrap_or(location))))
    }

    pub fn digest(&self) -> u64 {
        digest(&self.0)
    }

    /// Whether the URL is only a host, with or without a port.
    pub fn is_host(&self) -> bool {
        !self.0.contains(['/', '?', '@'])
    }

    pub fn has_query_or_login(&self) -> bool {
        self.0.contains('?') || self.0.split('/').next().is_some_and(|host| host.contains('@'))
    }

    /// Returns the form for comparing with a model's text, which a tool may have encoded.
    pub fn fuzzy_form(&self) -> String {
        fuzzy_form(&self.0)
    }
}

/// Whether all of `text` is one HTTP or HTTPS URL.
pub fn is_web_url(text: &str) -> bool {
    web_url(text).is_some() && !text.trim().contains('\n')
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub(super) fn digest(text: &str) -> u64 {
    let hash = Sha256::digest(text);
    u64::from_le_bytes(std::array::from_fn(|index| hash[index]))
}

pub(super) fn fuzzy_form(text: &str) -> String {
    percent_decode_str(&unescaped(text)).decode_utf8_lossy().to_lowercase().replace("/?", "?")
}

/// Undoes the escapes of JSON and HTML, which tool results often are.
fn unescaped(text: &str) -> String {
    let escapes = [("\\/", "/"), ("\\u0026", "&"), ("&amp;", "&"), ("\\n", " "), ("\\\"", "\"")];
    let start = &text[..text.floor_char_boundary(MAX_BYTES)];
    escapes.iter().fold(start.to_owned(), |text, (escape, plain)| text.replace(escape, plain))
}

/// Finds the URLs in a text. If `bare` is set, URLs without a scheme count too.
pub(super) fn find_urls(text: &str, bare: bool) -> Vec<NormalUrl> {
    // Letters of other scripts may be part of a URL, or of a sentence that has no spaces.
    let finders = [true, false].map(|international| {
        let mut finder = LinkFinder::new();
        finder.kinds(&[LinkKind::Url]).url_must_have_scheme(!bare).url_can_be_iri(international);
        finder
    });
    let (text, mut found) = (unescaped(text), Vec::new());
    let words = text.split(|it: char| it.is_whitespace() || "\"<>，。、（）「」".contains(it));
    for word in words.filter(|word| word.len() <= MAX_WORD_BYTES && word.contains(['.', ':'])) {
        let finders = &finders[..if word.is_ascii() { 1 } else { 2 }];
        let links = finders.iter().flat_map(|finder| finder.links(word)).map(|link| link.as_str());
        // Punctuation at the end may belong to the URL after all, and a comma may separate two
        // URLs.
        let whole = word.split(',').chain([word]).filter(|part| is_web_url(part));
        found.extend(links.chain(whole).filter_map(NormalUrl::parse));
        if found.len() >= MAX_URLS {
            break;
        }
    }
    found.dedup();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_found_however_it_is_set_in_its_text() {
        for (text, url) in [
            ("See https://a.example/x?y=1.", "https://a.example/x?y=1"),
            ("Look at a.example, please", "https://www.a.example/"),
            ("[it](http://a.example/b_(c))", "http://a.example/b_(c)#part"),
            ("http://a.example/Acme_Inc.", "http://a.example/Acme_Inc."),
            (r#"{"u":"see\nhttp:\/\/a.example\/?a=1\u0026b=2"}"#, "http://a.example/?a=1&b=2"),
            ("请看https://a.example/x的内容", "https://a.example/x"),
            ("http://a.example/Tromsø", "http://a.example/Troms%C3%B8"),
            ("http://a.example/1,http://a.example/2", "http://a.example/2"),
        ] {
            assert!(find_urls(text, true).contains(&NormalUrl::parse(url).unwrap()), "{text}");
        }
    }

    #[test]
    fn any_part_that_could_carry_data_makes_a_different_url() {
        let given = NormalUrl::parse("http://a.example/x?q=");
        for other in [
            "http://a.example/x?q=1",
            "http://a.example/x/1?q=",
            "http://a.example/X?q=",
            "http://1.a.example/x?q=",
            "http://1@a.example/x?q=",
            "http://a.example:1/x?q=",
        ] {
            assert_ne!(NormalUrl::parse(other), given, "{other}");
        }
    }
}
