//! Decides what takes the place of each attached file in a prompt.

use std::sync::Arc;

use ghostswarm_protocol::{
    ATTACHMENT_ENCODING_OPTION, Content, Event, FilePart, FileSource, Image, Part, Prompt, Role,
    RunError, excerpt,
    ports::{FileText, InputFile, UnreadableKind},
    quoted, to_json,
};
use ghostswarm_runs::{llm::Route, run::Run, sandbox::Workspace};

use super::{
    copies::Copies,
    excerpt::{limit, start_of},
    source::{self, file_parts, invalid},
};
use crate::{
    agent::taint::allow_given_urls,
    services::Services,
    tools::{Tool, is_allowed},
};

const MAX_FILES: usize = 100;
/// The limit on what is held of all files together. A short request can name many large uploads.
const MAX_HELD_BYTES: usize = 128 << 20;
/// Texts that are this short together fit any window, so the node need not be asked for its own.
const ALWAYS_FITS_BYTES: usize = 2000;

/// The agent or the swarm that gets the files.
pub(crate) struct Recipient<'a> {
    pub run: &'a Run,
    pub services: &'a Services,
    pub route: Route<'a>,
    pub workspace: &'a Workspace,
    /// The names of the server's tools that it may use. `None` allows all of them.
    pub tools: Option<&'a [String]>,
}

/// The attachments of a prompt, from when they are read until the turn ends.
#[derive(Default)]
pub(crate) struct Attachments {
    /// One part for each file of the prompt, in order.
    replacements: Vec<Part>,
    copies: Option<Copies>,
}

/// What the model gets of one file.
enum Shown {
    Text {
        name: String,
        path: Option<String>,
        text: Arc<FileText>,
    },
    AsItIs(Part),
    /// A sentence that says why the model does not get the file.
    Missing {
        why: String,
        path: Option<String>,
    },
}

impl Shown {
    fn bytes(&self) -> usize {
        match self {
            Self::Text { text, .. } => text.text.len(),
            Self::AsItIs(part) => to_json(part).len(),
            Self::Missing { .. } => 0,
        }
    }
}

impl Attachments {
    /// Reads and saves the prompt's files, and taints the run if there are any. A file that is an
    /// image becomes one at once. The request is refused if its last message has a document that
    /// cannot be read. An earlier one only causes a warning, since the client will keep sending it.
    pub async fn read(to: Recipient<'_>, prompt: &mut Prompt) -> Result<Self, RunError> {
        let count: usize =
            prompt.messages.iter_mut().map(|it| file_parts(&mut it.content).count()).sum();
        match count {
            0 => Ok(Self::default()),
            1..=MAX_FILES => to.run.with_deadline(Box::pin(to.read_all(prompt))).await,
            _ => Err(invalid(format!("the messages hold {count} files, and may hold {MAX_FILES}"))),
        }
    }

    /// Call this after recall, or memory would store a file's text as the user's own words.
    pub fn replace_files(&mut self, prompt: &mut Prompt) {
        let mut replacements = self.replacements.drain(..);
        for message in &mut prompt.messages {
            let replaced = file_parts(&mut message.content).zip(&mut replacements);
            let count = replaced.map(|(part, replacement)| *part = replacement).count();
            if let (1.., Content::Parts(parts)) = (count, &mut message.content) {
                message.content = Content::of_parts(std::mem::take(parts));
            }
        }
    }

    /// Deletes the copies that a run which may not be stored has saved.
    pub async fn finish(self) -> Result<(), RunError> {
        let Some(copies) = self.copies else { return Ok(()) };
        Ok(Box::pin(copies.remove_unstored()).await?)
    }
}

impl Recipient<'_> {
    async fn read_all(&self, prompt: &mut Prompt) -> Result<Attachments, RunError> {
        if !self.run.is_tainted() {
            allow_given_urls(self.run, &prompt.messages);
            self.run.taint();
        }
        let turn_start = prompt.messages.iter().rposition(|it| it.role == Role::Assistant);
        let (last, mut copies, mut all) =
            (prompt.messages.len() - 1, Copies::new(self.workspace), Vec::new());
        // A client's `tool_choice` and a response format both keep the server's tools from the model.
        let has_tools = !prompt.sampling.structured()
            && prompt.tool_choice.as_ref().is_none_or(|it| it == "auto");
        let can_read_on = has_tools && self.may_use("read_file");
        let can_open = can_read_on || (has_tools && self.may_use("execute_code"));
        let mut room = MAX_HELD_BYTES;
        for (index, message) in prompt.messages.iter_mut().enumerate() {
            let (is_new, is_question) =
                (Some(index) > turn_start, index == last && message.role == Role::User);
            for part in file_parts(&mut message.content) {
                let Part::File { file } = &*part else { continue };
                let how = Handling { is_new, must_be_read: is_question, can_open };
                let shown = self.shown(file, &mut copies, how).await?;
                room = room.checked_sub(shown.bytes()).ok_or_else(|| {
                    let most = MAX_HELD_BYTES >> 20;
                    invalid(format!("the files may have {most} MB of text and pictures together"))
                })?;
                match shown {
                    Shown::AsItIs(image @ Part::Image { .. }) => *part = image,
                    shown => all.push(shown),
                }
            }
        }
        let size = |shown: &Shown| match shown {
            Shown::Text { text, .. } => Some(text.text.len()),
            _ => None,
        };
        let sizes: Vec<_> = all.iter().filter_map(size).collect();
        let limit = match sizes.iter().sum() {
            0..=ALWAYS_FITS_BYTES => ALWAYS_FITS_BYTES,
            _ => limit(sizes, self.services.models.window(self.route).await, can_read_on),
        };
        let parts = all.into_iter().map(|shown| self.part(shown, limit, can_read_on));
        Ok(Attachments { replacements: parts.collect(), copies: Some(copies) })
    }

    fn may_use(&self, name: &str) -> bool {
        let tools = self.services.tools();
        self.services.models.limits(self.route).takes_tools
            && tools.find(name).is_some_and(|tool| {
                is_allowed(&*tool, self.tools, false) && tools.unavailable(&*tool).is_none()
            })
    }

    async fn shown(
        &self,
        part: &FilePart,
        copies: &mut Copies,
        how: Handling,
    ) -> Result<Shown, RunError> {
        let missing = |why: String, path| match how.must_be_read {
            true => Err(invalid(why)),
            false => Ok(Shown::Missing { why, path }),
        };
        let (file, mut path) = match &part.source {
            FileSource::Url(url) if !url.starts_with("data:") => {
                return self.fetched(url).await.or_else(|why| missing(why, None));
            }
            FileSource::Url(url) => (source::from_data_url(part.name.as_deref(), url).await?, None),
            FileSource::Id(id) => match self.uploaded(id).await {
                Ok(found) => found,
                Err(error) => return missing(error.message, None),
            },
        };
        if file.content_type.starts_with("audio/") {
            let why = "is audio, which only a plain call passes on; transcribe it at /v1/audio/transcriptions";
            return missing(format!("`{}` {why}", file.name), None);
        }
        let (name, is_upload) = (file.name.clone(), path.is_some());
        let (models, texts) = (&self.services.models, &self.services.file_texts);
        let copy =
            InputFile { name: name.clone(), bytes: file.bytes.clone(), ..InputFile::default() };
        let read = texts.read(self.run.owner(), file).await;
        let scanned_pages = match &read {
            Ok(text) => text.scanned_pages,
            Err(why) => why.scanned_pages(),
        };
        let as_it_is = match (source::media_type(&copy.bytes), scanned_pages) {
            (_, pages @ Some(_)) if models.accepts_pdfs(self.route) => {
                let source = FileSource::Url(source::data_url(source::PDF, &copy.bytes));
                Some(Part::File { file: FilePart { name: Some(name.clone()), source, pages } })
            }
            (Some(image), _) if image != source::PDF && models.can_see() => {
                Some(Part::Image { image: Image::at(source::data_url(image, &copy.bytes)) })
            }
            _ => None,
        };
        // A file that is no document, such as an archive, is still of use to an agent with tools.
        if let (Err(why), None, true) = (&read, &as_it_is, how.must_be_read)
            && why.kind != UnreadableKind::Empty
            && !(why.kind == UnreadableKind::Binary && (how.can_open || is_upload))
        {
            return Err(invalid(why.explain(&name, ATTACHMENT_ENCODING_OPTION)));
        }
        if path.is_none() && (how.can_open || self.run.is_stored()) {
            let saved = copies.save(self.run, self.services, &copy, how.is_new).await;
            path = saved.inspect_err(|why| self.warn(format!("`{name}` is not saved: {why}"))).ok();
        }
        Ok(match (as_it_is, read) {
            (Some(part), _) => Shown::AsItIs(part),
            (None, Ok(text)) => Shown::Text { name, path, text },
            (None, Err(why)) => {
                Shown::Missing { why: why.explain(&name, ATTACHMENT_ENCODING_OPTION), path }
            }
        })
    }

    /// Returns an uploaded file, with its path if it lies in the run's workspace.
    async fn uploaded(&self, id: &str) -> Result<(InputFile, Option<String>), RunError> {
        if let Some(file) = source::from_id(self.workspace, id).await? {
            let path = file.name.clone();
            return Ok((file, Some(path)));
        }
        let of_owner = self.services.workspaces.of_owner(self.run.owner());
        Ok((source::from_id(&of_owner, id).await?.ok_or_else(|| source::unknown_id(id))?, None))
    }

    /// Reads a linked file under the rules of `fetch_page`.
    async fn fetched(&self, url: &str) -> Result<Shown, String> {
        let (tools, name) = (self.services.tools(), excerpt(url, 200));
        let is_free =
            |tool: &dyn Tool| tools.unavailable(tool).is_none() && !tools.needs_approval(tool);
        if !tools.find("fetch_page").is_some_and(|tool| is_free(&*tool)) {
            return Err(format!(
                "`{name}` is not fetched, since `fetch_page` is disabled or needs approval; attach the file itself"
            ));
        }
        let page = self.services.tool_settings().pages.fetch(url).await;
        let page = page.map_err(|why| format!("`{name}` cannot be read: {}", why.0))?;
        let warning =
            page.truncated.then(|| format!("the end of `{name}` is past the limit on size"));
        let text = Arc::new(FileText { text: page.text, warning, ..FileText::default() });
        Ok(Shown::Text { name, path: None, text })
    }

    fn part(&self, shown: Shown, limit: usize, can_read_on: bool) -> Part {
        let (name, path, read) = match shown {
            Shown::AsItIs(part) => return part,
            Shown::Missing { why, path } => {
                let place =
                    path.map(|path| format!(" It is in the workspace as {}.", to_json(&path)));
                let text =
                    format!("[An attached file is not shown: {why}.{}]", place.unwrap_or_default());
                self.warn(why);
                return Part::Text { text };
            }
            Shown::Text { name, path, text } => (name, path, text),
        };
        let (start, go_on) = start_of(&read.text, limit);
        self.run.allow_found(start, &Default::default());
        let mut text = match &path {
            Some(path) => quoted(&format!("file workspace_path={}", to_json(path)), start),
            None => quoted(&format!("file name={}", to_json(&name)), start),
        };
        if let Some(warning) = &read.warning {
            text += &format!("[{warning}.]\n");
            self.warn(warning.clone());
        }
        if let Some(go_on) = go_on {
            let share = format!("the first {} of {} bytes", start.len(), read.text.len());
            let (for_model, for_user) = match path.filter(|_| can_read_on) {
                Some(path) => (
                    format!("For more, call read_file with path {} and {go_on}.", to_json(&path)),
                    "it can read on with read_file",
                ),
                None => {
                    ("The rest cannot be read.".into(), "the rest does not fit its context window")
                }
            };
            text += &format!("[These are {share}. {for_model}]\n");
            self.warn(format!("the model is given {share} of `{name}`; {for_user}"));
        }
        Part::Text { text }
    }

    fn warn(&self, message: String) {
        self.run.emit(Event::Warning { message });
    }
}

#[derive(Clone, Copy)]
struct Handling {
    /// Whether the file came after the last answer.
    is_new: bool,
    /// Whether the request is refused if the file cannot be read.
    must_be_read: bool,
    /// Whether the model has a tool that reaches the workspace.
    can_open: bool,
}
