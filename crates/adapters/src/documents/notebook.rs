//! Turns a Jupyter notebook into Markdown. Its source is mostly pictures in base64.

use serde_json::Value;

use super::{normalize::without_controls, parsed::Body};

/// Returns the cells with their outputs, or the source if that is no notebook.
pub fn body(source: String) -> Body {
    let notebook: Value = serde_json::from_str(&source).unwrap_or_default();
    let mut blocks = Vec::new();
    for cell in notebook["cells"].as_array().into_iter().flatten() {
        let text = joined(&cell["source"]);
        blocks.push(if cell["cell_type"] == "markdown" { text } else { fenced("", &text) });
        let outputs = cell["outputs"].as_array().into_iter().flatten();
        blocks.extend(outputs.map(|output| fenced("output", &output_text(output))));
    }
    blocks.retain(|block| !block.is_empty());
    if blocks.is_empty() {
        return Body::Text(source);
    }
    Body::Markdown(without_controls(blocks.join("\n\n")))
}

fn output_text(output: &Value) -> String {
    if let Some(error) = output["ename"].as_str() {
        return format!("{error}: {}", joined(&output["evalue"]));
    }
    let forms = [&output["text"], &output["data"]["text/markdown"], &output["data"]["text/plain"]];
    let text = forms.into_iter().find(|form| !form.is_null()).map(joined).unwrap_or_default();
    console::strip_ansi_codes(&text).into_owned()
}

/// A notebook holds a text as one string, or as a list of its lines.
fn joined(text: &Value) -> String {
    let text: String = match text {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        text => text.as_str().unwrap_or_default().into(),
    };
    text.trim_end().into()
}

fn fenced(label: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("```{label}\n{text}\n```") }
}
