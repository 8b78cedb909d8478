//! The template from which each row's task is made.

/// `{{column}}` stands for a cell. So does `{column}`, in a template with no double braces.
#[derive(Debug, PartialEq)]
pub struct Template {
    /// Each column, with the text before it.
    segments: Vec<(String, String)>,
    ending: String,
}

impl Template {
    /// Parses a template. Returns `None` if it names no column.
    pub fn parse(text: &str) -> Option<Self> {
        Self::between(text, "{{", "}}").or_else(|| Self::between(text, "{", "}"))
    }

    fn between(text: &str, open: &str, close: &str) -> Option<Self> {
        let (mut segments, mut start) = (Vec::new(), 0);
        for (end, _) in text.match_indices(close) {
            // Anything else in braces is the task's own, such as an example of JSON.
            let is_name = |name: &str| !name.trim().is_empty() && !name.contains(['"', '}', '\n']);
            if let Some((before, name)) = text[start..end].rsplit_once(open)
                && is_name(name)
            {
                segments.push((before.to_owned(), name.trim().to_owned()));
                start = end + close.len();
            }
        }
        (!segments.is_empty()).then(|| Self { segments, ending: text[start..].into() })
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().map(|(_, column)| &**column)
    }

    /// Fills in the template. `cells` must be in the order of `columns`.
    pub fn fill(&self, cells: &[String]) -> String {
        let segments = self.segments.iter().zip(cells);
        segments.flat_map(|((before, _), cell)| [&**before, cell]).chain([&*self.ending]).collect()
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
