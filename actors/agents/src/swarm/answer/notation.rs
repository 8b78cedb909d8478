//! Rewrites the characters and LaTeX commands that have several spellings and one meaning.

use unicode_general_category::{GeneralCategory, get_general_category};
use unicode_normalization::UnicodeNormalization;

/// Each line is a spelling and what replaces it. Longer spellings come before their prefixes.
#[rustfmt::skip]
const RESPELLINGS: &[(&str, &str)] = &[
    ("\\displaystyle", ""), ("\\left", ""), ("\\right", ""), ("\\bigl", ""), ("\\bigr", ""),
    ("\\Bigl", ""), ("\\Bigr", ""), ("\\big", ""), ("\\Big", ""), ("\\dfrac", "\\frac"),
    ("\\tfrac", "\\frac"), ("\\\\", "\\\\"), ("\\quad", " "), ("\\qquad", " "), ("\\,", " "),
    ("\\;", " "), ("\\:", " "), ("\\ ", " "), ("\\!", ""), ("{,}", ","), ("\\%", "%"),
    ("\\$", "$"), ("\\&", "&"), ("\\{", "{"), ("\\}", "}"), ("\\lbrace", "{"), ("\\rbrace", "}"),
    ("^{\\circ}", "°"), ("^\\circ", "°"), ("\\degree", "°"), ("\\infty", "∞"), ("\\times", "×"),
    ("\\cdot", "·"), ("⋅", "·"), ("\\div", "÷"), ("\\sqrt", "√"), ("\\pm", "±"), ("+/-", "±"),
    ("\\leqslant", "≤"), ("\\leq", "≤"), ("\\le", "≤"), ("<=>", "<=>"), ("<=", "≤"), ("⩽", "≤"),
    ("\\geqslant", "≥"), ("\\geq", "≥"), ("\\ge", "≥"), (">=", "≥"), ("⩾", "≥"), ("\\lt", "<"),
    ("\\gt", ">"), ("\\neq", "≠"), ("\\ne", "≠"), ("\\approx", "≈"), ("\\in", "∈"),
    ("\\cup", "∪"), ("\\cap", "∩"), ("\\emptyset", "{}"), ("\\varnothing", "{}"), ("∅", "{}"),
    ("\\rightarrow", "→"), ("\\to", "→"), ("->", "→"), ("\\pi", "π"), ("\\alpha", "α"),
    ("\\beta", "β"), ("\\gamma", "γ"), ("\\delta", "δ"), ("\\theta", "θ"), ("\\lambda", "λ"),
    ("\\mu", "μ"), ("\\sigma", "σ"), ("\\omega", "ω"), ("\\Omega", "Ω"), ("\\Delta", "Δ"),
    ("\\sin", "sin"), ("\\cos", "cos"), ("\\tan", "tan"), ("\\cot", "cot"), ("\\log", "log"),
    ("\\ln", "ln"), ("\\exp", "exp"), ("−", "-"), ("–", "-"), ("‐", "-"), ("⁄", "/"), ("’", "'"),
    ("、", ","), ("،", ","), ("٫", "."), ("٬", ","), ("٪", "%"),
];
const TEXT_STYLES: [&str; 8] = [
    "\\mathbb{",
    "\\text{",
    "\\textbf{",
    "\\textrm{",
    "\\mathrm{",
    "\\mathbf{",
    "\\mbox{",
    "\\operatorname{",
];
const SUPERSCRIPTS: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿⁱ";
const SUBSCRIPTS: &str = "₀₁₂₃₄₅₆₇₈₉";

/// Returns the text in one notation, with single spaces.
pub(super) fn normalized(text: &str) -> String {
    respelled(&compatible(text)).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Applies Unicode's compatibility forms, except where they would lose meaning: they turn `2³` into
/// `23`, and `1½` into `11/2`.
fn compatible(text: &str) -> String {
    let (mut marked, mut open) = (String::new(), None);
    for letter in text.chars() {
        let scripts = [(SUPERSCRIPTS, "^{"), (SUBSCRIPTS, "_{")];
        let script = scripts.into_iter().find(|(all, _)| all.contains(letter)).map(|(_, at)| at);
        if script != open {
            marked.extend(open.map(|_| "}").into_iter().chain(script));
            open = script;
        }
        match get_general_category(letter) {
            GeneralCategory::DecimalNumber => marked.push(ascii_digit(letter)),
            GeneralCategory::Format => {}
            GeneralCategory::OtherNumber
                if script.is_none() && marked.ends_with(|c: char| c.is_ascii_digit()) =>
            {
                marked.extend([' ', letter]);
            }
            _ => marked.push(if letter == 'º' { '°' } else { letter }),
        }
    }
    marked.extend(open.map(|_| '}'));
    marked.nfkc().collect()
}

/// Unicode encodes the digits of every script in runs of ten, from zero up.
fn ascii_digit(digit: char) -> char {
    let is_digit =
        |earlier: &char| get_general_category(*earlier) == GeneralCategory::DecimalNumber;
    let earlier = ('\0'..digit).rev().take_while(is_digit).count();
    char::from(b'0' + (earlier % 10) as u8)
}

fn respelled(spelling: &str) -> String {
    let (mut text, mut rest) = (String::new(), spelling);
    while let Some(first) = rest.chars().next() {
        let is_letter = |c: char| c.is_ascii_alphabetic();
        let respelling = || {
            RESPELLINGS.iter().find_map(|(from, to)| {
                let after = rest.strip_prefix(from)?;
                // `\left` is not the start of `\leftarrow`.
                (!from.ends_with(is_letter) || !after.starts_with(is_letter))
                    .then_some((*to, after))
            })
        };
        let styled = || {
            let inside = TEXT_STYLES.iter().find_map(|style| rest.strip_prefix(style))?;
            let is_script = text.ends_with(['^', '_']);
            inside.split_once('}').filter(|(inside, _)| !is_script && !inside.contains(['{', '\\']))
        };
        let replaced = if first.is_alphanumeric() { None } else { respelling().or_else(styled) };
        let (piece, after) = replaced.unwrap_or(rest.split_at(first.len_utf8()));
        text.push_str(piece);
        rest = after;
    }
    text
}
