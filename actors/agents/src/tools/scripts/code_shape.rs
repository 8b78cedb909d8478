//! Counts how often the same code succeeds, so that sleep can turn it into a tool. Two programs
//! count as the same if they differ only in literals, comments and spacing.

use chrono::Utc;
use ghostswarm_protocol::{MemoryId, Skill, SkillContent, quoted};
use ghostswarm_runs::sandbox::Language;
use ghostswarm_store::memory::repeated_code::Success;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::tools::{Context, Tool, Typed, code::ExecuteCode};

/// Longer code is not counted, since a model would have to read it and write it again.
const MAX_PROCEDURE_BYTES: usize = 16_000;
const LITERAL: &str = "\0";

/// Counts a successful call, if it ran code. Workers are not counted, since they are many. Nor is a
/// tainted run, whose code may come from a web page.
pub(crate) fn note_code(context: &Context<'_>, tool: &dyn Tool, arguments: &Value) {
    if tool.spec().name() == ExecuteCode::NAME
        && context.memory
        && !context.run.is_tainted()
        && context.run.id().is_root()
        && let Ok(ExecuteCode { language, code, .. }) = ExecuteCode::deserialize(arguments)
        && code.len() <= MAX_PROCEDURE_BYTES
    {
        let tag = format!("code language={}", ghostswarm_protocol::to_json(&language));
        note(context, code_fingerprint(language, &code), None, quoted(&tag, &code));
    }
}

/// Counts a success of a runnable skill.
pub(in crate::tools) fn note_skill(context: &Context<'_>, skill: &Skill) {
    if let SkillContent::Runnable { name, description, language, code } = &skill.skill_content
        && code.len() <= MAX_PROCEDURE_BYTES
    {
        let sample = quoted("purpose", &format!("{name}: {description}"))
            + &quoted(&format!("code language=\"{language}\""), code);
        note(context, skill.id.to_string(), Some(skill.id), sample);
    }
}

fn note(context: &Context<'_>, code_fingerprint: String, skill: Option<MemoryId>, code: String) {
    let success =
        Success { code_fingerprint, skill, code, run: context.run.id().clone(), time: Utc::now() };
    context.services.memory.note_procedure(context.run.owner(), success);
}

/// A hash of the code without its comments, spacing and literals.
fn code_fingerprint(language: Language, code: &str) -> String {
    let (mut tokens, mut rest) = (Vec::<&str>::new(), code);
    while !rest.is_empty() {
        let (length, token) = first_token(language, rest);
        rest = &rest[length..];
        let Some(token) = token else { continue };
        // A sign is part of its number, and a blank line is ignored.
        match (tokens.as_slice(), token) {
            ([.., "(" | "[" | "," | "=", "-"], LITERAL) => drop(tokens.pop()),
            ([.., last], _) if is_break(last) && is_break(token) => drop(tokens.pop()),
            ([], _) if is_break(token) => continue,
            _ => {}
        }
        // A list of literals counts as one literal, however long it is.
        match (tokens.as_slice(), token) {
            ([.., LITERAL, ","], LITERAL) => drop(tokens.pop()),
            ([.., LITERAL], LITERAL) => {}
            _ => tokens.push(token),
        }
    }
    tokens.pop_if(|last| is_break(last));
    hex::encode(&Sha256::digest(format!("{language:?} {}", tokens.join(" ")))[..16])
}

/// Whether the token is a line break, which includes the next line's indentation.
fn is_break(token: &str) -> bool {
    token.starts_with('\n')
}

/// Returns the length in bytes of the first token, and what it counts as in the hash. `code` must
/// not be empty.
fn first_token(language: Language, code: &str) -> (usize, Option<&str>) {
    let span = |from: usize, belongs: &dyn Fn(char) -> bool| {
        code[from..].find(|character| !belongs(character)).map_or(code.len(), |end| from + end)
    };
    // A shell's paths and dates need no quotes.
    let in_word = |character: char| {
        character.is_alphanumeric()
            || character == '_'
            || (language == Language::Bash && "./-".contains(character))
    };
    match code.chars().next().unwrap_or_default() {
        '\n' => {
            let end = span(1, &|character| character == ' ' || character == '\t');
            (end, Some(&code[..end]))
        }
        '#' => (span(1, &|character| character != '\n'), None),
        '"' | '\'' => (string_length(language, code), Some(LITERAL)),
        '0'..='9' => (span(1, &|character| in_word(character) || character == '.'), Some(LITERAL)),
        first if in_word(first) => {
            let word = &code[..span(0, &in_word)];
            let is_literal = word.contains(['.', '/']) || ["True", "False"].contains(&word);
            (word.len(), Some(if is_literal { LITERAL } else { word }))
        }
        other => (other.len_utf8(), (!other.is_whitespace()).then(|| &code[..other.len_utf8()])),
    }
}

/// Returns the length of the string literal that starts `code`, with its quotes. A string that is
/// never closed takes all the rest.
fn string_length(language: Language, code: &str) -> usize {
    let bytes = code.as_bytes();
    let is_triple = language == Language::Python && bytes.starts_with(&[bytes[0]; 3]);
    let quote = &bytes[..if is_triple { 3 } else { 1 }];
    let has_escapes = language == Language::Python || quote == b"\"";
    let mut at = quote.len();
    while at < bytes.len() {
        if bytes[at..].starts_with(quote) {
            return at + quote.len();
        }
        at += if has_escapes && bytes[at] == b'\\' { 2 } else { 1 };
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Language::*, *};

    #[test]
    fn literals_comments_and_spacing_make_no_difference() {
        for (language, one, other) in [
            (Python, "print(f(1.5e3, 'a'))", "# Again\n\nprint( f(-2, \"b # \\\"c\") )  # so\n"),
            (Python, "x = [1, -2, 3]\nprint(x)", "x = [True]\r\n\r\nprint(x)"),
            (Python, "s = '''a\n'b'\n'''\nprint(s)", "s = ''\nprint(s)"),
            (Bash, "head -n 5 data/a.csv | grep 'x\\'", "head -n 12 b.csv c.csv | grep \"é\""),
        ] {
            assert_eq!(code_fingerprint(language, one), code_fingerprint(language, other), "{one}");
        }
    }

    #[test]
    fn names_operators_and_indentation_do() {
        for (language, one, other) in [
            (Python, "print(min(1, 2))", "print(max(1, 2))"),
            (Python, "print(1 - 2)", "print(1 + 2)"),
            (Python, "if a:\n  b()\n  c()", "if a:\n  b()\nc()"),
            (Bash, "wc -l a.txt", "wc -c a.txt"),
        ] {
            assert_ne!(code_fingerprint(language, one), code_fingerprint(language, other), "{one}");
        }
    }

    proptest! {
        #[test]
        fn any_text_has_a_shape_in_each_language(code in "[\"'\\\\#é中 \n,1a.-]{0,40}") {
            prop_assert_ne!(code_fingerprint(Python, &code), code_fingerprint(Bash, &code));
        }
    }
}
