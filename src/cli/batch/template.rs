//! A task with the names of columns in it.

/// `{{column}}` stands for a cell. So does `{column}`, in a template with no double braces.
#[derive(Debug, PartialEq)]
pub struct Template {
    /// Each column, with the text before it.
    pieces: Vec<(String, String)>,
    ending: String,
}

impl Template {
    /// `None` if it names no column.
    pub fn parse(text: &str) -> Option<Self> {
        Self::between(text, "{{", "}}").or_else(|| Self::between(text, "{", "}"))
    }

    fn between(text: &str, open: &str, close: &str) -> Option<Self> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        for (end, _) in text.match_indices(close) {
            // Anything else in braces is the task's own, such as an example of JSON.
            let is_name = |name: &str| !name.trim().is_empty() && !name.contains(['"', '}', '\n']);
            if let Some((before, name)) = text[start..end].rsplit_once(open)
                && is_name(name)
            {
                pieces.push((before.to_owned(), name.trim().to_owned()));
                start = end + close.len();
            }
        }
        (!pieces.is_empty()).then(|| Self { pieces, ending: text[start..].into() })
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().map(|(_, column)| &**column)
    }

    /// `cells` are in the order of `columns`.
    pub fn fill(&self, cells: &[String]) -> String {
        let pieces = self.pieces.iter().zip(cells);
        pieces.flat_map(|((before, _), cell)| [&**before, cell]).chain([&*self.ending]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_filled_in_and_other_braces_stay() {
        for (text, filled) in [
            ("{subject}: {Ticket body}.", "SUBJECT: TICKET BODY."),
            (r"{{ a }} in \boxed{x}", r"A in \boxed{x}"),
            (r#"{a}, like {"b": {"c": 1}} or {}"#, r#"A, like {"b": {"c": 1}} or {}"#),
            (r#"{"text": "{{a}}"}"#, r#"{"text": "A"}"#),
        ] {
            let template = Template::parse(text).unwrap();
            let cells: Vec<_> = template.columns().map(str::to_uppercase).collect();
            assert_eq!(template.fill(&cells), filled);
        }
        assert_eq!(Template::parse(r#"Reply like {"a": 1}"#), None);
    }
}
