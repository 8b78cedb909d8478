//! What a PDF's objects say beside the text of its pages: its title, its comments, and which pages
//! show glyphs that stand for no known character.

use std::{collections::HashMap, iter::successors};

use lopdf::{Dictionary, Document, Object, ObjectId, content::Content, decode_text_string};
use pdf_inspector::glyph_names::glyph_name_to_string;

use super::normalize::one_line;

const MAX_TREE_DEPTH: usize = 64;
const MAX_CONTENT_BYTES: usize = 8 << 20;

pub fn title(pdf: &Document) -> Option<String> {
    string(pdf, dictionary(pdf, &pdf.trailer, b"Info")?, b"Title")
}

/// Returns a line for each of a page's comments, and for each form field whose value is held by the
/// parent of its widgets. The text extractor reads neither.
pub fn annotations(pdf: &Document, page: ObjectId) -> Vec<String> {
    let line = |annotation: &Dictionary| match annotation.get(b"Subtype").ok()?.as_name().ok()? {
        b"Widget" if annotation.has(b"V") => None,
        b"Widget" => {
            let field = dictionary(pdf, annotation, b"Parent")?;
            let value = string(pdf, field, b"V").filter(|value| value != "Off")?;
            Some(format!("[{}: {value}]", string(pdf, field, b"T").unwrap_or_default()))
        }
        b"Link" | b"Popup" => None,
        _ => Some(format!("[comment: {}]", string(pdf, annotation, b"Contents")?)),
    };
    let annotations = pdf.get_page_annotations(page).unwrap_or_default();
    let mut lines: Vec<_> = annotations.into_iter().filter_map(line).collect();
    lines.dedup();
    lines
}

/// Whether a page shows a glyph whose name is no character's. The extractor drops such a glyph
/// without a trace.
pub fn shows_unknown_glyph(pdf: &Document, page: ObjectId) -> bool {
    let fonts = fonts(pdf, page).into_iter().flat_map(Dictionary::iter);
    let unknown = fonts.filter_map(|(name, font)| {
        Some((name.as_slice(), unknown_codes(pdf, pdf.dereference(font).ok()?.1.as_dict().ok()?)?))
    });
    let unknown: HashMap<_, _> = unknown.collect();
    if unknown.is_empty() {
        return false;
    }
    let content = pdf.get_page_content_with_limit(page, MAX_CONTENT_BYTES).unwrap_or_default();
    let Ok(content) = Content::decode(&content) else { return true };
    let mut codes = None;
    content.operations.iter().any(|operation| match operation.operator.as_str() {
        "Tf" => {
            codes = operation.operands.first().and_then(|name| unknown.get(name.as_name().ok()?));
            false
        }
        "Tj" | "TJ" | "'" | "\"" => {
            codes.is_some_and(|codes| operation.operands.iter().any(|text| shows_any(text, codes)))
        }
        _ => false,
    })
}

/// Returns a page's fonts, which it may inherit from any node above it.
fn fonts(pdf: &Document, page: ObjectId) -> Option<&Dictionary> {
    let nodes = successors(pdf.get_dictionary(page).ok(), |node| dictionary(pdf, node, b"Parent"));
    let resources = nodes.take(MAX_TREE_DEPTH).find_map(|node| dictionary(pdf, node, b"Resources"));
    dictionary(pdf, resources?, b"Font")
}

fn shows_any(text: &Object, codes: &[u8]) -> bool {
    match text {
        Object::String(bytes, _) => bytes.iter().any(|code| codes.contains(code)),
        Object::Array(items) => items.iter().any(|item| shows_any(item, codes)),
        _ => false,
    }
}

/// Returns the codes to which a font gives an unknown glyph name, if there are any.
fn unknown_codes(pdf: &Document, font: &Dictionary) -> Option<Vec<u8>> {
    let encoding = dictionary(pdf, font, b"Encoding").filter(|_| !font.has(b"ToUnicode"))?;
    let (mut code, mut unknown) = (0, Vec::new());
    for entry in encoding.get_deref(b"Differences", pdf).ok()?.as_array().ok()? {
        match entry {
            Object::Integer(next) => code = *next,
            Object::Name(name) => {
                if glyph_name_to_string(&String::from_utf8_lossy(name)).is_none() {
                    unknown.extend(u8::try_from(code).ok());
                }
                code = code.saturating_add(1);
            }
            _ => {}
        }
    }
    (!unknown.is_empty()).then_some(unknown)
}

fn dictionary<'a>(pdf: &'a Document, parent: &'a Dictionary, key: &[u8]) -> Option<&'a Dictionary> {
    parent.get_deref(key, pdf).ok()?.as_dict().ok()
}

fn string(pdf: &Document, parent: &Dictionary, key: &[u8]) -> Option<String> {
    let text = match parent.get_deref(key, pdf).ok()? {
        Object::Name(name) => String::from_utf8_lossy(name).into_owned(),
        object => decode_text_string(object).ok()?,
    };
    Some(one_line(&text)).filter(|text| !text.is_empty())
}
