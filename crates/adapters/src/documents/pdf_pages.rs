//! Extracts the text of each page of a PDF with `pdf-inspector`, and judges whether it is sound.
//!
//! The crate's Markdown output is not used, because it puts marks inside sentences, and drops a
//! whole page for one doubtful glyph.

use std::{collections::HashSet, ops::Range, panic::catch_unwind};

use pdf_inspector::{
    RegionText, TextItem,
    extractor::{
        ItemType, TextLine, extract_text_with_positions_mem_pages,
        group_into_lines_preserving_all_text,
    },
};

use super::normalize::without_controls;

/// A region that covers any page, in points.
const WHOLE_PAGE: [f32; 4] = [-20_000.0, -20_000.0, 20_000.0, 20_000.0];
/// A page with a picture of this area in square points, and with less text than a stamp or a
/// running head has, is a scan. The area is about half of an A4 page.
const SCAN_AREA: f32 = 250_000.0;
const STAMP_BYTES: usize = 100;
/// Lines that are this many font sizes apart belong to different paragraphs.
const PARAGRAPH_GAP: f32 = 1.7;

pub struct Page {
    pub text: String,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// The page is blank, a drawing or a scan.
    NoText,
    /// The page is a picture with a little text, which is kept.
    MostlyPicture,
    /// Some characters are lost or doubtful, and the rest is kept.
    LostCharacters,
    /// The text is left out, because most of it would be wrong.
    Garbled,
    Damaged,
}

/// Reads the pages with these indexes, counted from 0. One damaged page fails the extractor's whole
/// call, so the range is halved until that page is alone.
pub fn read(bytes: &[u8], indexes: Range<u32>) -> Vec<Page> {
    let Range { start, end } = indexes;
    match catch_unwind(|| read_together(bytes, start..end)) {
        Ok(Some(pages)) => pages,
        _ if end - start <= 1 => vec![Page { text: String::new(), flaw: Some(Flaw::Damaged) }],
        _ => {
            let middle = start.midpoint(end);
            read(bytes, start..middle).into_iter().chain(read(bytes, middle..end)).collect()
        }
    }
}

fn read_together(bytes: &[u8], indexes: Range<u32>) -> Option<Vec<Page>> {
    let numbers: HashSet<_> = indexes.clone().map(|index| index + 1).collect();
    let mut items: Vec<_> = indexes.clone().map(|_| Vec::new()).collect();
    for item in extract_text_with_positions_mem_pages(bytes, Some(&numbers)).ok()? {
        items.get_mut(item.page.checked_sub(indexes.start + 1)? as usize)?.push(item);
    }
    // Only the extraction by regions reads the invisible text that OCR lays over a scan, and says
    // whether the text looks garbled.
    let regions: Vec<_> = indexes.map(|index| (index, vec![WHOLE_PAGE])).collect();
    let regions = pdf_inspector::extract_text_in_regions_mem(bytes, &regions).ok()?;
    let pages = items.into_iter().zip(regions);
    pages.map(|(items, mut page)| Some(judged(items, page.regions.pop()?))).collect()
}

fn judged(items: Vec<TextItem>, region: RegionText) -> Page {
    let is_scan = |item: &TextItem| {
        matches!(item.item_type, ItemType::Image) && (item.width * item.height).abs() > SCAN_AREA
    };
    let has_scan = items.iter().any(is_scan);
    let mut text = in_reading_order(items);
    if text.trim().is_empty() {
        let lines = region.text.lines().map(without_picture_names);
        text = lines.collect::<Vec<_>>().join("\n");
    }
    let (shown, lost) = (count(&text, |c| !c.is_whitespace()), count(&text, is_lost));
    // The extraction by regions tries fewer ways to decode a font, so its doubt counts only if it
    // read about the same text.
    let is_doubted = region.ocr_reason.is_some() && count(&region.text, is_lost) <= lost;
    let flaw = match shown {
        0 => Some(Flaw::NoText),
        _ if lost * 4 > shown || (is_doubted && is_no_language(&text)) => Some(Flaw::Garbled),
        _ if lost > 0 || is_doubted => Some(Flaw::LostCharacters),
        _ if has_scan && text.len() < STAMP_BYTES => Some(Flaw::MostlyPicture),
        _ => None,
    };
    let text = if flaw == Some(Flaw::Garbled) { "" } else { text.trim() };
    Page { text: without_controls(text.into()), flaw }
}

fn without_picture_names(line: &str) -> String {
    let mut pieces = line.split("[Image: ");
    let first = pieces.next();
    let rest = pieces.map(|piece| piece.split_once(']').map_or(piece, |(_, after)| after));
    first.into_iter().chain(rest).collect()
}

fn count(text: &str, matches: fn(char) -> bool) -> usize {
    text.chars().filter(|character| matches(*character)).count()
}

/// Whether a character is what a glyph with no known meaning decodes to.
fn is_lost(character: char) -> bool {
    matches!(character, char::REPLACEMENT_CHARACTER | '\u{e000}'..='\u{f8ff}')
        || (character.is_control() && !character.is_whitespace())
}

/// Whether Latin text has too few vowels or too many accents for any language, as it has if a
/// font's codes were taken for characters.
fn is_no_language(text: &str) -> bool {
    let letters = count(text, char::is_alphabetic);
    let (plain, accented) = (
        count(text, |c| c.is_ascii_alphabetic()),
        count(text, |c| ('\u{a1}'..='\u{ff}').contains(&c)),
    );
    let vowels = count(text, |c| "aeiouyAEIOUY".contains(c));
    (plain * 2 > letters && vowels * 4 < plain) || accented * 2 > letters
}

fn in_reading_order(mut items: Vec<TextItem>) -> String {
    items.retain(|item| matches!(item.item_type, ItemType::Text | ItemType::FormField));
    for field in items.iter_mut().filter(|item| matches!(item.item_type, ItemType::FormField)) {
        field.text = format!(" [{}] ", field.text);
    }
    let (mut text, mut above) = (String::new(), None::<f32>);
    for mut line in group_into_lines_preserving_all_text(items) {
        let size = line.items.iter().map(|item| item.font_size).fold(1.0, f32::max);
        let is_new_paragraph = above.is_some_and(|y| (y - line.y).abs() > PARAGRAPH_GAP * size);
        separate_cells(&mut line, size);
        text.extend([if is_new_paragraph { "\n\n" } else { "\n" }, line.text().trim()]);
        above = Some(line.y);
    }
    text
}

/// Puts a space between items that stand apart. The crate joins items at any hyphen, which would
/// turn the cells `10` and `-5` into `10-5`.
fn separate_cells(line: &mut TextLine, font_size: f32) {
    for index in 1..line.items.len() {
        let (before, item) = (&line.items[index - 1], &line.items[index]);
        let has_hyphen = before.text.ends_with('-') || item.text.starts_with('-');
        let is_apart =
            item.x - (before.x + before.width) > font_size * if has_hyphen { 0.2 } else { 1.0 };
        if is_apart && !before.text.ends_with(' ') && !item.text.starts_with(' ') {
            line.items[index].text.insert(0, ' ');
        }
    }
}
