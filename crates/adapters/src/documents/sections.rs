//! All the text of an HTML document, divided at its headings.
//!
//! Unlike the reader of web articles, it makes no guess at what matters: a footer may hold the one address that
//! somebody will ask for.

use dom_smoothie::Readability;

use super::{error::ReadError, normalize::one_line, parsed::Section};

const MAX_SECTIONS: usize = 50_000;
/// A heading is cut to this length, because one that is never closed holds the rest of the page.
const HEADING_BYTES: usize = 400;
const NOT_TEXT: [&str; 7] =
    ["script", "style", "template", "iframe", "noscript", "noembed", "noframes"];

pub fn of(html: &str) -> Result<Vec<Section>, ReadError> {
    let page = Readability::from(html);
    let mut writer = Writer::default();
    // The stack holds each node, and whether it is being entered. Recursion would overflow on a
    // deep page.
    let mut steps = vec![(page.doc.root(), true)];
    while let Some((node, entering)) = steps.pop() {
        let name = node.node_name().unwrap_or_default();
        if node.is_text() {
            writer.write(&node.text());
        } else if !entering {
            writer.leave(&name);
        } else if !NOT_TEXT.contains(&&*name) {
            writer.enter(&name);
            if let Some(description) = node.attr("alt") {
                writer.write(&format!(" {description} "));
            }
            steps.push((node, false));
            steps.extend(node.children_it(true).map(|child| (child, true)));
        }
    }
    writer.finish_section();
    match writer.sections.len() {
        0 => Err(ReadError::Blank),
        1..=MAX_SECTIONS => Ok(writer.sections),
        _ => Err(ReadError::TooMany { most: MAX_SECTIONS, parts: "headings".into() }),
    }
}

/// What separates the next text from the last. The widest that is asked for wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    #[default]
    None,
    Space,
    Line,
    Paragraph,
}

#[derive(Default)]
struct Writer {
    sections: Vec<Section>,
    section: Section,
    gap: Gap,
    open_pres: usize,
    /// Cells that have ended in this row since the last text. Empty ones keep their place.
    ended_cells: usize,
}

impl Writer {
    fn enter(&mut self, name: &str) {
        if let Some(level) = heading_level(name) {
            self.finish_section();
            self.section.level = level;
        }
        self.open_pres += usize::from(name == "pre");
        self.gap = self.gap.max(gap_around(name));
    }

    fn leave(&mut self, name: &str) {
        match name {
            "pre" => self.open_pres -= 1,
            "td" | "th" => self.ended_cells += 1,
            "tr" => self.ended_cells = 0,
            _ if heading_level(name).is_some() => {
                let text = &self.section.text;
                self.section.heading = one_line(&text[..text.floor_char_boundary(HEADING_BYTES)]);
            }
            _ => {}
        }
        self.gap = self.gap.max(gap_around(name));
    }

    fn write(&mut self, text: &str) {
        for character in text.chars() {
            let is_kept = self.open_pres > 0 && matches!(character, ' ' | '\n' | '\t');
            if !is_kept && (character.is_whitespace() || character.is_control()) {
                self.gap = self.gap.max(Gap::Space);
                continue;
            }
            let text = &mut self.section.text;
            match std::mem::take(&mut self.gap) {
                Gap::None => {}
                Gap::Space => text.push(' '),
                Gap::Line => text.push('\n'),
                Gap::Paragraph => text.push_str("\n\n"),
            }
            text.extend(std::iter::repeat_n("| ", std::mem::take(&mut self.ended_cells)));
            text.push(character);
        }
    }

    fn finish_section(&mut self) {
        let section = std::mem::take(&mut self.section);
        let text = section.text.trim().to_owned();
        if !text.is_empty() {
            self.sections.push(Section { text, ..section });
        }
    }
}

fn heading_level(name: &str) -> Option<usize> {
    name.strip_prefix('h')?.parse().ok().filter(|level| (1..=6).contains(level))
}

fn gap_around(name: &str) -> Gap {
    match name {
        "button" | "label" | "option" | "td" | "text" | "textarea" | "th" => Gap::Space,
        "br" | "caption" | "dd" | "div" | "dt" | "figcaption" | "legend" | "li" | "summary"
        | "tr" => Gap::Line,
        "address" | "article" | "aside" | "blockquote" | "center" | "details" | "dl"
        | "fieldset" | "figure" | "footer" | "form" | "header" | "hr" | "main" | "nav" | "ol"
        | "p" | "pre" | "section" | "table" | "title" | "ul" => Gap::Paragraph,
        _ if heading_level(name).is_some() => Gap::Paragraph,
        _ => Gap::None,
    }
}
