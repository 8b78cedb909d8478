//! Parses lists, labels and code blocks out of a reply, in the forms that models really use.

use ghostswarm_protocol::structured::finding::json_in;
use serde_json::Value;

/// How many levels of broken JSON are searched for a list that is intact.
const MAX_BROKEN_DEPTH: u32 = 3;

/// Returns the distinct items of a numbered, bulleted or JSON list, or nothing if the reply has no
/// list.
pub(super) fn list_items(reply: &str) -> Vec<String> {
    let mut items = Some(marked_items(reply))
        .filter(|items| !items.is_empty())
        .or_else(|| json_items(reply, 0))
        .unwrap_or_default();
    let mut seen = std::collections::HashSet::new();
    items.retain(|item| !item.is_empty() && seen.insert(item.to_lowercase()));
    items
}

/// Returns the items of a task that is a list of two or more questions, and nothing for any other
/// task.
pub(super) fn questions(task: &str) -> Vec<String> {
    let items = list_items(task);
    if items.len() > 1 && items.iter().all(|item| item.ends_with(['?', '？', '؟'])) {
        items
    } else {
        Vec::new()
    }
}

/// Returns the items of the first JSON list of texts. The list may be inside broken JSON, such as
/// an object whose keys are not quoted.
fn json_items(reply: &str, broken_depth: u32) -> Option<Vec<String>> {
    json_in(reply, false).into_iter().find_map(|found| match found.value {
        Ok(value) => first_list(&value),
        Err(_) if broken_depth < MAX_BROKEN_DEPTH => json_items(&found.text[1..], broken_depth + 1),
        Err(_) => None,
    })
}

fn first_list(value: &Value) -> Option<Vec<String>> {
    let text = |item: &Value| match item {
        Value::Object(fields) => {
            let texts: Vec<_> = fields.values().filter_map(Value::as_str).collect();
            Some(texts.join(": "))
        }
        item => item.as_str().map(|text| text.trim().to_owned()),
    };
    match value {
        Value::Array(items) if !items.is_empty() => {
            let texts: Option<_> = items.iter().map(text).collect();
            texts.or_else(|| items.iter().find_map(first_list))
        }
        Value::Object(fields) => fields.values().find_map(first_list),
        _ => None,
    }
}

/// Returns the items of a numbered or bulleted list. Text between two items belongs to the first. A
/// plain line below the last item may be a closing remark.
fn marked_items(reply: &str) -> Vec<String> {
    let lines = reply.lines().filter(|line| !line.trim().is_empty());
    let lines: Vec<_> =
        lines.map(|line| (line.len() - line.trim_start().len(), line.trim())).collect();
    let Some(list_indent) =
        lines.iter().find_map(|(indent, line)| list_marker(line).map(|_| *indent))
    else {
        return Vec::new();
    };
    let item = |&(indent, line): &(usize, &str), numbered: bool| {
        let (_, item) =
            list_marker(line).filter(|(kind, _)| *kind == numbered && indent <= list_indent + 1)?;
        Some(item.replace("**", "").trim().to_owned())
    };
    let count = |numbered| lines.iter().filter_map(|line| item(line, numbered)).count();
    // Bullets beside a numbered list are its preamble, or its details.
    let numbered = count(true) > 1 || count(false) == 0;
    let (total, mut items, mut has_bodies) = (count(numbered), Vec::<String>::new(), false);
    for entry @ &(indent, line) in &lines {
        let is_last = items.len() == total;
        if let Some(item) = item(entry, numbered) {
            items.push(item);
        } else if let Some(item) = items.last_mut() {
            let is_plain = indent <= list_indent && list_marker(line).is_none();
            let continues =
                item.is_empty() || item.ends_with(':') || line.starts_with(char::is_lowercase);
            has_bodies |= is_plain && !is_last;
            if !is_plain || has_bodies || continues {
                item.extend([if item.is_empty() { "" } else { " " }, line]);
            }
        }
    }
    items
}

/// If the line is a list item, returns whether it is numbered rather than bulleted, and the text
/// after its marker.
pub(super) fn list_marker(line: &str) -> Option<(bool, &str)> {
    if let Some(item) = ["- ", "* ", "• "].iter().find_map(|bullet| line.strip_prefix(bullet)) {
        return Some((false, item));
    }
    let line = line.trim_start_matches(['#', '*', ' ', '(']);
    let unnamed = ["part ", "cause ", "hypothesis ", "subtask "].iter().find_map(|name| {
        let (start, rest) = line.split_at_checked(name.len())?;
        start.eq_ignore_ascii_case(name).then_some(rest)
    });
    let line = unnamed.unwrap_or(line);
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit());
    if unnamed.is_some() && rest.len() < line.len() && rest.trim_matches(['*', ':', '.']).is_empty()
    {
        return Some((true, ""));
    }
    let item = rest.strip_prefix(['.', ')', ':']).filter(|_| rest.len() < line.len())?;
    item.starts_with([' ', '*']).then_some((true, item))
}

/// Returns the rest of the reply after the last `label:`, which may be written in Markdown or JSON.
pub(super) fn after_label<'a>(reply: &'a str, labels: &[&str]) -> Option<&'a str> {
    let lower = reply.to_ascii_lowercase();
    let after = |label: &&str| {
        lower.rmatch_indices(label).find_map(|(at, _)| {
            let rest = reply[at + label.len()..].trim_start_matches(['*', '_', '"', ' ']);
            rest.strip_prefix([':', '=']).or(rest.strip_prefix("is "))
        })
    };
    let rest = labels.iter().filter_map(after).min_by_key(|rest| rest.len())?;
    Some(rest.trim_start_matches(|c: char| c.is_whitespace() || "*_\"".contains(c)))
}

pub(super) fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// Returns the unsigned numbers in a text, as they are written.
pub(super) fn numerals(text: &str) -> impl Iterator<Item = &str> {
    let runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    runs.map(|run| run.trim_end_matches('.')).filter(|run| !run.is_empty())
}

/// Returns the words of a text in lower case, with one space before and after each.
pub(super) fn words(text: &str) -> String {
    let text = text.to_lowercase().replace('’', "'");
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '\'');
    format!(" {} ", words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
}

/// Returns the last fenced code block, and whether its fence is closed.
pub(super) fn last_code_block(reply: &str) -> Option<(String, bool)> {
    let (mut lines, mut last) = (reply.lines(), None);
    while let Some(line) = lines.next() {
        let Some(at) = line.find("```").or(line.trim_start().starts_with("~~~").then_some(0))
        else {
            continue;
        };
        let opening = line[at..].trim();
        let language = opening.trim_start_matches(['`', '~']);
        let (fence, before) = (&opening[..opening.len() - language.len()], &line[..at]);
        // A fence may follow a label, but in the middle of a sentence it is only mentioned.
        if language.contains('`') || (!before.trim().is_empty() && language.contains(' ')) {
            continue;
        }
        let indent = if before.trim().is_empty() { before } else { "" };
        let (mut code, mut closed) = (String::new(), false);
        for line in lines.by_ref() {
            let line = line.strip_prefix(indent).unwrap_or(line);
            // A fence that is indented further is part of the code, as in a docstring.
            closed = line.trim().starts_with(fence)
                && line.trim().trim_matches(['`', '~']).is_empty()
                && !line.starts_with("    ");
            if closed {
                break;
            }
            code.extend([line, "\n"]);
        }
        if let Some(inside) = code.trim_end().strip_suffix(fence).filter(|_| !closed) {
            (code, closed) = (format!("{inside}\n"), true);
        }
        if !code.trim().is_empty() {
            last = Some((code, closed));
        }
    }
    last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_in_any_usual_form() {
        for reply in [
            "Sure:\n1. Cats\n2) Dogs\nThat is all.",
            "- Cats\n\n- Dogs\n- dogs",
            "Notes:\n- short\n- apart\n\n1. Cats\n2. Dogs",
            "### Part 1\nCats\n**Part 2:**\nDogs",
            "**Part 1:** Cats\n### 2. **Dogs**",
            "See [1].\n```json\n[\"Cats\", \"Dogs\"]\n```",
            r#"{parts: ["Cats", "Dogs"]}"#,
            r#"{"parts": [{"id": 1, "task": "Cats"}, {"id": 2, "task": "Dogs"}]}"#,
        ] {
            assert_eq!(list_items(reply), ["Cats", "Dogs"], "{reply}");
        }
        assert_eq!(
            list_items("1. Cats\n- big\n   and small\n2. Dogs"),
            ["Cats - big and small", "Dogs"]
        );
        assert_eq!(list_items("1. **See**\nCats\n2. **See**\nDogs"), ["See Cats", "See Dogs"]);
        for reply in ["WHOLE", "3.14 is near", "[1, 2]", ""] {
            assert!(list_items(reply).is_empty(), "{reply}");
        }
    }

    #[test]
    fn the_last_code_block_is_found_whole() {
        for (reply, code, closed) in [
            ("```py\na\n```\nor\n```\nb\n\n  c\n```\nDone.", "b\n\n  c\n", true),
            ("1. So:\n   ```py\n   if a:\n       b\n   ```", "if a:\n    b\n", true),
            ("````md\n```\na\n```\n````", "```\na\n```\n", true),
            ("Final answer: ```py\r\na```", "a\n", true),
            ("~~~\na\n~~~\nUse ``` for code.\nBye", "a\n", true),
            ("```\na\n```\n```\nb", "b\n", false),
        ] {
            assert_eq!(last_code_block(reply), Some((code.into(), closed)), "{reply}");
        }
        assert_eq!(last_code_block("Only ```inline``` code\nhere"), None);
    }
}
