//! Converts a model's Markdown to Slack's markup, and Slack's markup to plain text.
//!
//! Slack reads `<…>` as a link or a mention. All text is escaped, so the only such markup in the
//! output is the links made here and the mentions that `with_mentions` restores.

use std::collections::HashSet;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeStream};

pub const FENCE: &str = "```";
const BROADCASTS: [&str; 3] = ["@channel", "@here", "@everyone"];
/// A zero-width character. Inserting it stops Slack from recognising a broadcast or a code fence.
const JOINER: char = '\u{2060}';
const LINK_SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];
/// A longer link is shown as text, so that every link fits in one message.
const MAX_LINK_BYTES: usize = 2000;
const MAX_INDENT: usize = 6;
const MAX_COLUMN_WIDTH: usize = 40;

/// Escapes text so that Slack shows it literally and notifies nobody.
pub fn escape(text: &str) -> String {
    let inert = |text: String, word: &str| text.replace(word, &format!("@{JOINER}{}", &word[1..]));
    BROADCASTS.into_iter().fold(escape_code(text), inert)
}

fn escape_code(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    if text.contains(FENCE) { text.replace("``", &format!("`{JOINER}`{JOINER}")) } else { text }
}

/// Formats a code block. Only these fences stand on lines of their own, which `pages` relies on.
pub fn code(text: &str) -> String {
    format!("{FENCE}\n{}\n{FENCE}", escape_code(text.trim_end_matches('\n')))
}

/// Unescapes the mentions of these users, except in code blocks and links.
pub fn with_mentions(text: &str, people: &HashSet<String>) -> String {
    let unescape = |text: String, id| text.replace(&format!("&lt;@{id}&gt;"), &format!("<@{id}>"));
    let in_prose = |piece: &str| {
        let (prose, link) = piece.split_at(piece.find('<').unwrap_or(piece.len()));
        people.iter().fold(prose.into(), unescape) + link
    };
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => part.split_inclusive('>').map(in_prose).collect(),
        _ => part.to_owned(),
    };
    text.split(FENCE).enumerate().map(part).collect::<Vec<_>>().join(FENCE)
}

/// Converts a message to the text that its author saw, except that mentions stay as `<@ID>`.
pub fn plain(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let Some((inside, rest)) = piece.split_once('>') else {
            plain.extend(["<", piece]);
            continue;
        };
        let (target, label) = inside.split_once('|').unwrap_or((inside, ""));
        plain += &match (target.split_at_checked(1), label) {
            (Some(("@", _)), _) => format!("<{target}>"),
            (Some(("!", word)), "") => format!("@{word}"),
            (_, "") => target.into(),
            (Some(("#", _)), name) => format!("#{name}"),
            (Some(("!", _)), label) => label.into(),
            // Slack made this link automatically from typed text, such as a file name.
            (_, typed) if is_same(target, typed) => typed.into(),
            (_, label) => format!("{label} ({target})"),
        };
        plain += rest;
    }
    plain.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

fn is_same(target: &str, typed: &str) -> bool {
    target == typed || LINK_SCHEMES.iter().any(|scheme| target.strip_prefix(scheme) == Some(typed))
}

pub fn render(markdown: &str) -> String {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut events = TextMergeStream::new(Parser::new_ext(markdown, options));
    let mut writer = Writer::default();
    while let Some(event) = events.next() {
        match event {
            Event::Start(Tag::CodeBlock(_)) => {
                writer.block(&text_until(&mut events, TagEnd::CodeBlock))
            }
            Event::Start(Tag::Table(_)) => writer.block(&table(&mut events)),
            Event::Start(Tag::Link { dest_url, .. }) => {
                writer.write(&link(&dest_url, &text_until(&mut events, TagEnd::Link)));
            }
            Event::Start(Tag::Image { dest_url, .. }) => {
                writer.write(&link(&dest_url, &text_until(&mut events, TagEnd::Image)));
            }
            event => writer.take(event),
        }
    }
    writer.text.trim_end().into()
}

#[derive(Default)]
struct Writer {
    text: String,
    /// The number of line breaks to write before the next text.
    breaks: usize,
    /// The next item number of each open list, or `None` for a bulleted list.
    lists: Vec<Option<u64>>,
    /// Whether the current line holds only a list item's bullet.
    after_bullet: bool,
    quotes: usize,
    /// The depth of bold spans. Only the outermost is marked, because Slack's bold does not nest.
    bold: usize,
}

impl Writer {
    fn take(&mut self, event: Event<'_>) {
        match event {
            Event::Text(text) => self.write(&prose(&text)),
            Event::Code(text) if text.contains('`') => self.write(&escape(&text)),
            Event::Code(text) => self.write(&format!("`{}`", escape_code(&text))),
            Event::Html(text) | Event::InlineHtml(text) => self.write(&escape(&text)),
            Event::SoftBreak | Event::HardBreak => self.end_line(1),
            Event::TaskListMarker(done) => self.write(if done { "☑ " } else { "☐ " }),
            Event::Rule => {
                self.write("———");
                self.end_block();
            }
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => self.write("_"),
            Event::Start(Tag::Strikethrough) | Event::End(TagEnd::Strikethrough) => self.write("~"),
            Event::Start(Tag::Strong | Tag::Heading { .. }) => {
                self.bold += 1;
                self.write(if self.bold == 1 { "*" } else { "" });
            }
            Event::End(end @ (TagEnd::Strong | TagEnd::Heading(_))) => {
                self.bold -= 1;
                self.write(if self.bold == 0 { "*" } else { "" });
                if end != TagEnd::Strong {
                    self.end_block();
                }
            }
            Event::Start(Tag::BlockQuote(_)) => self.quotes += 1,
            Event::End(TagEnd::BlockQuote(_)) => self.quotes -= 1,
            Event::Start(Tag::List(first)) => self.lists.push(first),
            Event::End(TagEnd::List(_)) => {
                self.lists.pop();
                self.after_bullet = false;
                self.end_block();
            }
            Event::Start(Tag::Item) => self.bullet(),
            Event::End(TagEnd::Paragraph | TagEnd::HtmlBlock) => self.end_block(),
            _ => {}
        }
    }

    fn bullet(&mut self) {
        let indent = "    ".repeat(self.lists.len().saturating_sub(1).min(MAX_INDENT));
        let mark = match self.lists.last_mut() {
            Some(Some(next)) => format!("{}.", std::mem::replace(next, *next + 1)),
            _ => "•".into(),
        };
        self.after_bullet = false;
        self.end_line(1);
        self.write(&format!("{indent}{mark} "));
        self.after_bullet = true;
    }

    fn block(&mut self, text: &str) {
        self.after_bullet = false;
        self.end_line(1);
        let quotes = std::mem::take(&mut self.quotes);
        self.write(&code(text));
        self.quotes = quotes;
        self.end_block();
    }

    fn end_block(&mut self) {
        self.end_line(if self.lists.is_empty() { 2 } else { 1 });
    }

    fn end_line(&mut self, breaks: usize) {
        if !self.after_bullet {
            self.breaks = self.breaks.max(breaks);
        }
    }

    fn write(&mut self, text: &str) {
        let breaks = std::mem::take(&mut self.breaks);
        if breaks > 0 && !self.text.is_empty() {
            self.text.truncate(self.text.trim_end_matches('\n').len());
            self.text += &"\n".repeat(breaks);
        }
        if self.quotes > 0 && (self.text.is_empty() || self.text.ends_with('\n')) {
            self.text += "> ";
        }
        self.text += text;
        self.after_bullet = false;
    }
}

/// Escapes prose and turns bare URLs into links, because messages are posted with Slack's own
/// parsing off.
fn prose(text: &str) -> String {
    let word = |word: &str| {
        let start = word.len() - word.trim_start_matches(['(', '"']).len();
        let (before, rest) = word.split_at(start);
        let is_after = |c: char| {
            c.is_whitespace() || ".,;:!?\"'".contains(c) || (c == ')' && !rest.contains('('))
        };
        let (url, after) = rest.split_at(rest.trim_end_matches(is_after).len());
        if is_link(url) { format!("{before}{}{after}", link(url, "")) } else { escape(word) }
    };
    text.split_inclusive(char::is_whitespace).map(word).collect()
}

fn is_link(url: &str) -> bool {
    LINK_SCHEMES.iter().any(|scheme| url.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty()))
}

/// Formats a link. Only web and mail URLs become links, because a target such as `!channel` has a
/// special meaning in Slack.
fn link(url: &str, label: &str) -> String {
    let target = escape_code(url).replace('|', "%7C").replace(char::is_whitespace, "%20");
    let label = if label == url { String::new() } else { escape(label.trim()).replace('\n', " ") };
    match (is_link(url) && target.len() + label.len() <= MAX_LINK_BYTES, label.is_empty()) {
        (true, true) => format!("<{target}>"),
        (true, false) => format!("<{target}|{label}>"),
        (false, true) => escape(url),
        (false, false) => format!("{label} ({})", escape(url)),
    }
}

/// Collects the text up to the end of an element, without its formatting.
fn text_until<'a>(events: &mut impl Iterator<Item = Event<'a>>, end: TagEnd) -> String {
    let (mut text, mut targets) = (String::new(), Vec::new());
    for event in events.take_while(|event| *event != Event::End(end)) {
        match event {
            Event::Text(piece) | Event::Code(piece) | Event::InlineHtml(piece) => text += &piece,
            Event::SoftBreak | Event::HardBreak => text.push(' '),
            Event::Start(Tag::Link { dest_url, .. }) => targets.push(dest_url),
            Event::End(TagEnd::Link) => {
                let target = targets.pop().filter(|url| !text.ends_with(&**url));
                text.extend(target.map(|url| format!(" ({url})")));
            }
            _ => {}
        }
    }
    text
}

/// Renders a table as aligned text, because Slack has no tables.
fn table<'a>(events: &mut impl Iterator<Item = Event<'a>>) -> String {
    let (mut rows, mut row) = (Vec::new(), Vec::new());
    loop {
        match events.next() {
            Some(Event::Start(Tag::TableCell)) => row.push(text_until(events, TagEnd::TableCell)),
            Some(Event::End(TagEnd::TableHead | TagEnd::TableRow)) => {
                rows.push(std::mem::take(&mut row));
            }
            Some(Event::End(TagEnd::Table)) | None => break,
            Some(_) => {}
        }
    }
    let width = |column: usize| {
        let widths = rows.iter().filter_map(|row| Some(row.get(column)?.chars().count()));
        widths.max().unwrap_or_default().min(MAX_COLUMN_WIDTH)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}"));
        format!("{}\n", cells.collect::<Vec<_>>().join(" | ").trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn markdown_becomes_slacks_markup() {
        for (markdown, expected) in [
            ("**a** *b* ~~c~~ `d<e`", "*a* _b_ ~c~ `d&lt;e`"),
            ("# A **b**\ntext\n\nmore\nlines", "*A b*\n\ntext\n\nmore\nlines"),
            (
                "- a\n  - b\n- [x] c\n\n3. d\n\n4. e\n\nend",
                "• a\n    • b\n• ☑ c\n\n3. d\n4. e\n\nend",
            ),
            ("> a\n> b\n\nc", "> a\n> b\n\nc"),
            (
                "a\n```rust\nif a < b && **c** {}\n```",
                "a\n\n```\nif a &lt; b &amp;&amp; **c** {}\n```",
            ),
            ("```\nhalf", "```\nhalf\n```"),
            ("[a **b**](https://x.org/?a=1&b=|)", "<https://x.org/?a=1&amp;b=%7C|a b>"),
            (
                "See (https://x.org/a_b), <http://y.org>.",
                "See (<https://x.org/a_b>), <http://y.org>.",
            ),
            ("![plot](plot.png)", "plot (plot.png)"),
            ("|a|bb|\n|-|-|\n|ccc|[d](http://e)|", "```\na   | bb\nccc | d (http://e)\n```"),
            ("<div>\nx\n</div>\n\ny", "&lt;div&gt;\nx\n&lt;/div&gt;\n\ny"),
        ] {
            assert_eq!(render(markdown), expected);
        }
    }

    #[test]
    fn a_users_message_reads_as_it_was_typed() {
        let sent = "<@U1|ann> a &lt; b &amp;amp; <http://a.py|a.py> <https://x.org|this> <#C1|ops> <!here> <";
        assert_eq!(plain(sent), "<@U1> a < b &amp; a.py this (https://x.org) #ops @here <");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000)
        })]
        #[test]
        fn no_text_makes_a_mention(
            markdown in r"(<|>|!channel|@U1|&lt;|&#60;|\[|\]\(|\)|`|```|\||\n|\n\n|- |\*\*|# | |\\|https://x|é){0,24}",
        ) {
            let rendered = render(&markdown);
            prop_assert!(rendered.split('<').skip(1).all(is_link), "{rendered}");
            prop_assert_eq!(rendered.lines().filter(|line| *line == FENCE).count() % 2, 0);
        }
    }
}
