//! Estimates the memory that a copy of a prompt or a job takes, so that large ones are copied
//! sparingly.

use serde_json::Value;

use crate::{Content, FilePart, FileSource, Files, Job, Message, Part, Prompt};

/// The most memory that all copies of one prompt or job may take together.
pub const COPIES_BYTES: usize = 64_000_000;
/// The approximate allocation for a JSON value, a message or a file, apart from its text.
const ITEM_BYTES: usize = 300;

impl Prompt {
    /// The JSON that a client has put in the prompt, and that we pass on without reading it.
    fn free_form(&self) -> impl Iterator<Item = &Value> {
        let of_messages = self.messages.iter().flat_map(|message| {
            let parts = match &message.content {
                Content::Parts(parts) => &parts[..],
                Content::None | Content::Text(_) => &[],
            };
            let images = parts.iter().filter_map(|part| match part {
                Part::Image { image } => Some(&image.0),
                Part::Text { .. } | Part::File { .. } => None,
            });
            images.chain(message.tool_calls.iter().flat_map(|call| call.extra.values()))
        });
        let options =
            [&self.sampling.logit_bias, &self.sampling.response_format, &self.tool_choice];
        of_messages.chain(options.into_iter().flatten())
    }

    /// Counts the prompt's stop sequences and the values in its free-form JSON.
    pub fn free_form_values(&self) -> usize {
        self.sampling.stop.len() + self.free_form().map(|value| measure(value).0).sum::<usize>()
    }

    pub fn footprint(&self) -> usize {
        let of_message = |message: &Message| {
            let calls = message.tool_calls.iter().map(|call| {
                ITEM_BYTES
                    + call.id.len()
                    + call.function.name.len()
                    + call.function.arguments.len()
            });
            let names = message.name.iter().chain(&message.tool_call_id).map(String::len);
            let parts = if let Content::Parts(parts) = &message.content { &parts[..] } else { &[] };
            let files = parts.iter().map(|part| match part {
                Part::File { file: FilePart { source: FileSource::Url(url), .. } } => url.len(),
                _ => 0,
            });
            ITEM_BYTES
                + message.content.text().len()
                + calls.chain(names).chain(files).sum::<usize>()
        };
        let sampling = &self.sampling;
        let options =
            sampling.stop.iter().chain(&sampling.reasoning_effort).chain(&sampling.verbosity);
        let json = self.free_form().map(measure).map(|(values, text)| values * ITEM_BYTES + text);
        let tools = self.tools.iter().map(|tool| tool.json.get().len());
        let options = options.map(|text| ITEM_BYTES + text.len());
        self.messages.iter().map(of_message).chain(json).chain(tools).chain(options).sum()
    }
}

impl Job {
    pub fn footprint(&self) -> usize {
        let Self { strategy, .. } = self;
        let of_check = strategy.check().into_iter().flat_map(|check| &check.files);
        let of_check = of_check.map(|(path, text)| path.len() + text.len());
        let files = self.files.iter().flat_map(Files::iter);
        let files = files.map(|(path, file)| path.len() + file.encoded_len()).chain(of_check);
        let instructions = strategy.agents().iter().map(|agent| &agent.instructions);
        let lists = strategy.parts().iter().chain(&self.tools).chain(strategy.vote_on());
        let texts = instructions
            .chain(lists)
            .map(String::as_str)
            .chain(strategy.merge_instructions())
            .map(str::len);
        self.prompt.footprint() + files.chain(texts).map(|text| ITEM_BYTES + text).sum::<usize>()
    }

    /// How many copies of the job may be worked on at once. It is at least one.
    pub fn max_concurrent_copies(&self) -> usize {
        (COPIES_BYTES / self.footprint().max(1)).max(1)
    }
}

/// Returns the number of values in a JSON tree, and the bytes of its text.
fn measure(value: &Value) -> (usize, usize) {
    let add = |(values, text), (more, longer): (usize, usize)| (values + more, text + longer);
    match value {
        Value::String(text) => (1, text.len()),
        Value::Array(items) => items.iter().map(measure).fold((1, 0), add),
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| add((0, name.len()), measure(value));
            fields.iter().map(field).fold((1, 0), add)
        }
        _ => (1, 0),
    }
}
