//! Splits Markdown and HTML into passages that are cited by the headings above them.

use std::{iter, mem};

use ghostswarm_protocol::{excerpt, ports::Passage};

use super::{normalize::one_line, parsed::Section, split};

const MAX_HEADING_CHARS: usize = 80;

/// No passage spans two sections, except that a heading with nothing under it joins the next.
pub fn passages(sections: impl IntoIterator<Item = Section>) -> impl Iterator<Item = Passage> {
    let mut sections = sections.into_iter().peekable();
    let mut path: Vec<(usize, String)> = Vec::new();
    let joined = iter::from_fn(move || {
        let mut text = String::new();
        loop {
            let section = sections.next()?;
            path.retain(|(level, _)| *level < section.level);
            if !section.heading.is_empty() {
                path.push((section.level, excerpt(&section.heading, MAX_HEADING_CHARS)));
            }
            text.extend([section.text.trim(), "\n\n"]);
            let is_bare = section.level > 0 && !section.text.trim().contains('\n');
            if !(is_bare && sections.peek().is_some_and(|next| next.level > section.level)) {
                break;
            }
        }
        let headings: Vec<_> = path.iter().map(|(_, heading)| heading.as_str()).collect();
        let location = (!headings.is_empty()).then(|| headings.join(" > "));
        Some(split::passages(&text, location).collect::<Vec<_>>())
    });
    joined.flatten()
}

pub fn markdown(text: &str) -> impl Iterator<Item = Section> {
    let mut lines = text.lines().peekable();
    let mut section = Section::default();
    // The fence that will close the open code block or front matter.
    let mut fence = None;
    if text.starts_with("---\n") && text.contains("\n---\n") {
        fence = lines.next();
        section.text.push_str("---\n");
    }
    let mut starts_paragraph = true;
    iter::from_fn(move || {
        while let Some(line) = lines.next() {
            let underline = lines.peek().filter(|_| starts_paragraph);
            let heading = atx_heading(line).or_else(|| setext_heading(line, underline?));
            let heading = heading.filter(|_| fence.is_none() && fence_of(line).is_none());
            starts_paragraph = line.trim().is_empty();
            fence = match fence {
                None => fence_of(line),
                Some(open)
                    if line.trim().starts_with(open)
                        && line.trim().bytes().all(|byte| byte == open.as_bytes()[0]) =>
                {
                    None
                }
                open => open,
            };
            if let Some((level, heading)) = heading {
                let next = Section { level, heading: one_line(heading), text: format!("{line}\n") };
                return Some(mem::replace(&mut section, next));
            }
            section.text.extend([line, "\n"]);
        }
        Some(mem::take(&mut section)).filter(|last| !last.text.is_empty())
    })
}

fn atx_heading(line: &str) -> Option<(usize, &str)> {
    let rest = line.trim_start_matches('#');
    let level = line.len() - rest.len();
    let heading = rest.strip_prefix([' ', '\t'])?.trim_end();
    // Closing marks follow a space, unlike the one in `C#`.
    let heading = heading.trim_end_matches('#').strip_suffix(' ').unwrap_or(heading);
    (1..=6).contains(&level).then_some((level, heading))
}

fn setext_heading<'a>(line: &'a str, next: &str) -> Option<(usize, &'a str)> {
    let is_rule = |mark| {
        next.len() >= 3 && next.trim_end().trim_matches(mark).is_empty() && next.starts_with(mark)
    };
    let level = ['=', '-'].into_iter().position(is_rule)? + 1;
    (!line.trim().is_empty()).then_some((level, line))
}

fn fence_of(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let rest = line.trim_start_matches(mark);
    Some(&line[..line.len() - rest.len()]).filter(|fence| fence.len() >= 3 && !rest.contains('`'))
}
