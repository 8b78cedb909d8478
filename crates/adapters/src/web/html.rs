//! Extracts the title, the main text and the links of a web page.

use dom_smoothie::{Config, Readability, TextMode};
use ghostswarm_protocol::{excerpt, ports::Hyperlink};
use serde::{Deserialize, Serialize};

use crate::documents::{error::ReadError, normalize::one_line};

/// Finding the article takes more than linear time in both depth and node count, so past either
/// limit the whole page is read instead.
const MAX_ARTICLE_DEPTH: usize = 128;
const MAX_ARTICLE_NODES: usize = 150_000;
/// These keep a page's links within what the parser's process may send back.
const MAX_LINK_BYTES: usize = 400_000;
const MAX_URL_BYTES: usize = 4096;
const LINK_TEXT_CHARS: usize = 80;

const INVISIBLE: &str = "script, style, template, noscript, svg, iframe, select, [hidden]";
const NAVIGATION: &str = "nav, aside, footer, body > header, [role=navigation], [role=banner]";
/// The tags with which search engines mark up a snippet.
const SNIPPET_TAGS: [&str; 14] =
    ["a", "b", "br", "code", "div", "em", "i", "mark", "p", "span", "strong", "sub", "sup", "u"];

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Document {
    /// The title is empty if the document has none.
    pub title: String,
    pub text: String,
    /// The links as they are written. They may be relative to `base`, which may be relative to the
    /// document's URL.
    pub links: Vec<Hyperlink>,
    pub base: String,
    /// Whether some of the text is left out.
    pub truncated: bool,
}

pub fn read(html: &str) -> Result<Document, ReadError> {
    let mut page = Readability::from(html);
    page.config = Config { text_mode: TextMode::Formatted, ..Config::default() };
    let title = page.doc.select_single("head > title").text().to_string();
    // Take these first, because looking for the article modifies the page.
    let (whole, links) = (whole_text(&page), links(&page));
    let base = page.doc.select_single("base[href]").attr("href");
    let base = base.map(|base| base.to_string()).filter(|base| base.len() <= MAX_URL_BYTES);
    let may_be_article = is_within_article_limits(&page) && page.is_probably_readable();
    let article = may_be_article.then(|| page.parse().ok()).flatten();
    let (title, text) = match article.filter(|article| !article.text_content.trim().is_empty()) {
        Some(article) => (article.title, article.text_content.trim().to_owned()),
        None if whole.is_empty() => return Err(ReadError::Blank),
        None => (title, whole),
    };
    Ok(Document { title, text, links, base: base.unwrap_or_default(), truncated: false })
}

fn links(page: &Readability) -> Vec<Hyperlink> {
    let (anchors, mut bytes) = (page.doc.select("a[href]"), 0);
    let links = anchors.nodes().iter().filter_map(|anchor| {
        let url = anchor.attr("href")?.to_string();
        (url.len() <= MAX_URL_BYTES && !url.starts_with('#'))
            .then(|| Hyperlink { text: excerpt(&one_line(&anchor.text()), LINK_TEXT_CHARS), url })
    });
    let fits = |link: &Hyperlink| {
        bytes += ghostswarm_protocol::to_json(link).len();
        bytes <= MAX_LINK_BYTES
    };
    links.take_while(fits).collect()
}

/// Returns all visible text, for a page that is no article, such as an index, a table or a short
/// notice. Navigation stays only if there is nothing else.
fn whole_text(page: &Readability) -> String {
    let copy = page.doc.clone();
    let without = |selector| {
        copy.select(selector).remove();
        copy.body().map(|body| body.formatted_text().trim().to_owned()).unwrap_or_default()
    };
    let (seen, content) = (without(INVISIBLE), without(NAVIGATION));
    if content.is_empty() { seen } else { content }
}

fn is_within_article_limits(page: &Readability) -> bool {
    let mut level = vec![page.doc.root()];
    let mut nodes = 0;
    for _ in 0..MAX_ARTICLE_DEPTH {
        level = level.iter().flat_map(|node| node.children_it(false)).collect();
        nodes += level.len();
    }
    level.is_empty() && nodes <= MAX_ARTICLE_NODES
}

/// Turns a search result's title or snippet into one line of text. A `<` that opens no known tag is
/// kept, because engines send `Vec<String>` unescaped.
pub fn snippet_text(snippet: &str) -> String {
    let mut parts = snippet.split('<');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let tag = part.split_once('>').and_then(|(tag, rest)| {
            let name = tag.trim_start_matches('/').split([' ', '/']).next()?.to_ascii_lowercase();
            SNIPPET_TAGS.contains(&name.as_str()).then_some((name, rest))
        });
        text.extend(match tag {
            Some((name, rest)) if matches!(name.as_str(), "br" | "p" | "div") => [" ", rest],
            Some((_, rest)) => ["", rest],
            None => ["&lt;", part],
        });
    }
    // No tag is left, so parsing only decodes the entities.
    one_line(&Readability::from(text).doc.text())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_article_is_read_without_what_surrounds_it() {
        let paragraph = "<p>Bees find their way home by the sun, and tell the hive by dancing. ";
        let page = format!(
            "<title>How bees navigate</title><script>track()</script><nav><a href=/>Home</a></nav>\
             <div class=sidebar>Buy honey</div><article>{}</article><footer>Imprint</footer>",
            format!("{paragraph}{}</p>", "They allow for the time of day, too. ".repeat(8))
                .repeat(5)
        );
        let document = read(&page).unwrap();
        assert_eq!(document.title, "How bees navigate");
        assert_eq!(document.text.matches("too.\n\nBees find").count(), 4, "{}", document.text);
        for noise in ["track", "Home", "Buy honey", "Imprint", "<p>"] {
            assert!(!document.text.contains(noise), "{noise}");
        }
    }

    #[test]
    fn a_page_that_is_no_article_is_read_whole() {
        let page = "<title>Prices</title><nav>Home</nav><style>td {}</style><h1>Fruit &amp; veg</h1>\
                    <table><tr><td>Fig<td>3<tr><td>Leek<td>2</table><p hidden>Draft</p>";
        let document = read(page).unwrap();
        assert_eq!(document.title, "Prices");
        assert_eq!(document.text, "Fruit & veg\n\nFig 3\nLeek 2");
        assert_eq!(read("<nav>Only links</nav>").unwrap().text, "Only links");
    }

    #[test]
    fn a_page_drawn_by_a_script_says_so() {
        assert_eq!(read("<div id=app></div><script>draw()</script>"), Err(ReadError::Blank));
    }

    #[test]
    fn a_deeply_nested_page_is_still_read() {
        let page = format!("{}<p>{}", "<span>".repeat(20_000), "At the bottom. ".repeat(100));
        assert!(read(&page).unwrap().text.starts_with("At the bottom."));
    }

    #[test]
    fn a_snippet_loses_its_markup_and_keeps_its_angle_brackets() {
        assert_eq!(
            snippet_text(
                "A <strong>Vec</strong><String> isn&#x27;t\n<span class=\"x\">1 < 2</span><br/>ok"
            ),
            "A Vec<String> isn't 1 < 2 ok"
        );
    }
}
