//! An agent's conversation, and the trimming and summarising that fit it into the model's context
//! window.

use chrono::Utc;
use ghostswarm_protocol::{
    Content, ErrorCode, Event, Finish, Message, Part, Prompt, Reply, Role, RunError, Tokens,
    ToolCall, abridged,
};
use ghostswarm_runs::{
    llm::{Models, Route, tokens},
    run::Run,
    sandbox::Workspace,
};
use ghostswarm_store::{messages, messages::Chain};
use sha2::{Digest, Sha256};

use super::compact::{History, shorten_calls};
use crate::services::Services;

/// The workspace folder that keeps the full text of each trimmed tool output.
pub(crate) const OUTPUTS_FOLDER: &str = ".outputs/";
const OUTPUTS_KEPT: usize = 200;
const SUMMARISE: &str = include_str!("../../../prompts/summarise.md");
const EMPTY_REPLY: &str = include_str!("../../../prompts/empty_reply.md");
const OUT_OF_STEPS: &str = include_str!("../../../prompts/out_of_steps.md");
const MAX_SUMMARY_TOKENS: Tokens = 1000;
/// A prompt below this size fits any window, so the server need not be asked for its window first.
const ALWAYS_FITS_TOKENS: Tokens = 1000;
const MAX_OVERFLOW_RETRIES: u32 = 12;

/// Whether the model stopped of its own accord with no text, call or refusal.
pub(super) fn is_empty(reply: &Reply) -> bool {
    reply.finish == Finish::Stop
        && reply.tool_calls.is_empty()
        && reply.refusal.is_none()
        && reply.text.trim().is_empty()
}

pub(super) struct Conversation<'a> {
    run: &'a Run,
    services: &'a Services,
    /// The models, with a preference for the node that wrote the last reply.
    models: Models,
    route: Route<'a>,
    workspace: Workspace,
    /// The whole conversation. It is never cut; each prompt that is sent is derived from it.
    pub prompt: Prompt,
    /// How many messages this run has added to the conversation.
    added: usize,
    /// A limit on the prompt's estimated size, lowered each time the server refuses a prompt as too
    /// long.
    ceiling: Option<Tokens>,
}

impl<'a> Conversation<'a> {
    pub fn new(
        run: &'a Run,
        services: &'a Services,
        route: Route<'a>,
        workspace: Workspace,
        prompt: Prompt,
    ) -> Self {
        let models = services.models.clone();
        Self { run, services, models, route, workspace, added: 0, prompt, ceiling: None }
    }

    pub fn is_for_client(&self, call: &ToolCall) -> bool {
        self.prompt.tools.iter().any(|tool| tool.is_client_tool && *tool.name == call.function.name)
    }

    /// Adds a reply with its results.
    pub fn push(&mut self, exchange: Vec<Message>) {
        self.added += exchange.len();
        self.prompt.messages.extend(exchange);
        // The model has made the call that `tool_choice` may have required.
        self.prompt.tool_choice = None;
    }

    /// Takes the server's tools away, and tells the model to answer.
    pub fn require_answer(&mut self) {
        self.prompt.tools.retain(|tool| tool.is_client_tool);
        self.append(OUT_OF_STEPS);
    }

    /// Appends an instruction to the last message. A message of its own would break the order of
    /// roles that some templates require, and one in the system message would void the cache.
    fn append(&mut self, instruction: &str) {
        let text = instruction.trim_end().to_owned();
        match self.prompt.messages.last_mut().map(|last| &mut last.content) {
            Some(Content::Parts(parts)) => parts.push(Part::Text { text }),
            Some(content) => *content = Content::Text(format!("{}\n\n{text}", content.text())),
            None => {}
        }
    }

    pub fn into_steps(mut self) -> Vec<Message> {
        self.prompt.messages.split_off(self.prompt.messages.len().saturating_sub(self.added))
    }

    /// Asks once more in place of an empty reply, and fails if the new one is empty too.
    pub async fn complete_again(&mut self, path: &str) -> Result<Reply, RunError> {
        let message = "The reply is empty, so it is asked for again.".into();
        self.run.emit_once(format!("{path}/empty"), Event::Progress { message }).await;
        // The reminder is for this call alone.
        let last = self.prompt.messages.last().cloned();
        self.append(EMPTY_REPLY);
        let reply = self.complete(&format!("{path}/again")).await;
        self.prompt.messages.pop();
        self.prompt.messages.extend(last);
        match reply? {
            reply if is_empty(&reply) => Err(RunError::new(
                ErrorCode::NoAnswer,
                "the model's reply was empty, or only thinking, twice in a row",
            )),
            reply => Ok(reply),
        }
    }

    /// Returns the model's next reply. If the server finds the prompt too long, the prompt is
    /// shortened and sent again.
    pub async fn complete(&mut self, path: &str) -> Result<Reply, RunError> {
        let reply = match self.run.recorded(path)? {
            Some(reply) => reply,
            None => self.ask(path).await?,
        };
        self.models = self.models.preferring(reply.node.as_deref());
        Ok(reply)
    }

    async fn ask(&mut self, path: &str) -> Result<Reply, RunError> {
        let (whole, mut refused): (_, Option<(Tokens, RunError)>) =
            (tokens::estimate(&self.prompt), None);
        for overflows in 0.. {
            let fitted = match self.target(whole).await.filter(|target| whole > *target) {
                Some(target) => match Box::pin(self.fitted(target)).await {
                    // The prompt that asks for a summary was itself too long.
                    Err(error)
                        if error.code == ErrorCode::ContextLengthExceeded
                            && overflows < MAX_OVERFLOW_RETRIES =>
                    {
                        self.ceiling = Some(target * 2 / 3);
                        continue;
                    }
                    fitted => Some(fitted?),
                },
                None => None,
            };
            let size = fitted.as_ref().map_or(whole, tokens::estimate);
            if let Some((_, error)) = refused
                .take()
                .filter(|(before, _)| size >= *before || overflows > MAX_OVERFLOW_RETRIES)
            {
                return Err(error);
            }
            let said = self.run.deltas_sent();
            match self
                .models
                .complete(self.run, path, self.route, fitted.as_ref().unwrap_or(&self.prompt))
                .await
            {
                // A server that truncated the prompt reveals that only at the end, and text that a
                // client has already seen cannot be replaced.
                Err(error) if self.run.is_streaming() && self.run.deltas_sent() > said => {
                    return Err(error);
                }
                Err(error) if error.code == ErrorCode::ContextLengthExceeded => {
                    (self.ceiling, refused) = (Some(size * 2 / 3), Some((size, error)));
                }
                reply => return reply,
            }
        }
        unreachable!("the range is endless")
    }

    /// The largest size for a prompt that leaves up to a quarter of the window for the reply.
    async fn target(&self, size: Tokens) -> Option<Tokens> {
        let models = &self.services.models;
        let window = if size > ALWAYS_FITS_TOKENS {
            Box::pin(models.window(self.route)).await
        } else {
            models.limits(self.route).window
        };
        let for_reply = |window: Tokens| {
            self.prompt.max_tokens.unwrap_or(Tokens::MAX).clamp(window / 8, window / 4)
        };
        window.map(|window| window - for_reply(window)).into_iter().chain(self.ceiling).min()
    }

    async fn fitted(&self, target: Tokens) -> Result<Prompt, RunError> {
        let has_system =
            self.prompt.messages.first().is_some_and(|first| first.role == Role::System);
        let (system, messages) = self.prompt.messages.split_at(has_system.into());
        let mut fitted = self.prompt.with_messages(system.to_vec());
        let room = target.saturating_sub(tokens::estimate(&fitted));
        let messages = &mut messages.to_vec();
        shorten_calls(messages, room / 4);
        let history = History::new(messages, room);

        let (cut, summary) = if history.least_size(0) > room {
            self.summarised(&history, room, target).await?
        } else {
            (0, String::new())
        };
        fitted.messages.extend((cut > 0).then(|| history.head(cut, &summary)));
        let mut rest = messages[cut..].to_vec();
        let trims = history.trims(cut, room.saturating_sub(tokens::of_text(&summary)));
        let files = self.keep_outputs(trims.iter().map(|(index, _)| &messages[*index])).await;
        for ((index, bytes), file) in trims.iter().zip(files) {
            let note =
                file.map(|file| format!("\n[The whole is in the file {file}]")).unwrap_or_default();
            rest[index - cut].content =
                Content::Text(abridged(&messages[*index].content.text(), *bytes) + &note);
        }
        fitted.messages.extend(rest);
        if cut + trims.len() > 0 {
            self.run.emit(Event::Compacted { summarised: cut, trimmed: trims.len() });
        }
        Ok(fitted)
    }

    /// Returns an index at which to cut the history so that it fits, and a summary of all before
    /// it.
    async fn summarised(
        &self,
        history: &History<'_>,
        room: Tokens,
        target: Tokens,
    ) -> Result<(usize, String), RunError> {
        let (owner, longest) = (self.run.owner().clone(), (room / 5).min(MAX_SUMMARY_TOKENS));
        let fits = |cut: usize, room: Tokens| history.least_size(cut) + longest <= room;
        let Some(last) = history.cuts().next_back() else {
            return Ok((0, String::new()));
        };
        // The messages that must stay leave no room for a summary, even in the reply's share of the
        // window, so none is requested.
        if history.least_size(last) + longest > room + target / 3 {
            return Ok((last, "Earlier messages are left out.".into()));
        }

        let chain = Chain::of(&owner, history.messages);
        // The workers of a swarm all want the same summary at once.
        let turn = self.services.summary_locks().of(chain.hash(0));
        let _turn = turn.lock().await;
        let hashes: Vec<_> = (0..last).map(|index| chain.hash(index)).collect();
        let (mut covered, mut summary) = self
            .services
            .store
            .read(move |db| messages::latest_summary(db, &hashes))
            .await?
            .unwrap_or_default();
        // Cut deeper than is needed now, so that the next turns can reuse the summary.
        let cut = match history.cuts().find(|cut| *cut == covered && fits(*cut, room)) {
            Some(cut) => cut,
            None => history
                .cuts()
                .find(|cut| *cut >= covered && fits(*cut, room * 2 / 3))
                .unwrap_or(last),
        };
        while covered < cut {
            let (transcript, next) = history.transcript(
                covered..cut,
                target.saturating_sub(2 * longest + tokens::of_text(SUMMARISE)).max(target / 4),
            );
            let earlier = if summary.is_empty() {
                String::new()
            } else {
                format!("Earlier summary: {summary}\n\n")
            };
            let asked = vec![
                Message::new(Role::System, SUMMARISE.trim_end()),
                Message::new(Role::User, earlier + &transcript),
            ];
            let hash = chain.hash(next - 1);
            let path = format!("summary/{}", hex::encode(hash));
            // The call sets no output limit, since a reasoning model would spend a small one on
            // thinking.
            let reply = self
                .services
                .models
                .complete_silently(self.run, &path, self.route, &Prompt::of(asked))
                .await?;
            let written = if reply.text.trim().is_empty() {
                format!("{summary}\n{transcript}")
            } else {
                reply.text
            };
            (covered, summary) = (next, tokens::within(written.trim(), longest));
            if self.run.is_stored() {
                let (run, text) = (self.run.id().clone(), summary.clone());
                self.services
                    .store
                    .queue(move |db| messages::keep_summary(db, &run, hash, &text, Utc::now()));
            }
        }
        Ok((cut, summary))
    }

    /// Saves each output under a name derived from its content. Returns each output's file name, or
    /// `None` where it was not saved.
    async fn keep_outputs(&self, outputs: impl Iterator<Item = &Message>) -> Vec<Option<String>> {
        let mut outputs = outputs.peekable();
        let readable = outputs.peek().is_some()
            && (self.run.is_stored() || self.run.is_remote())
            && self
                .prompt
                .tools
                .iter()
                .any(|tool| !tool.is_client_tool && &*tool.name == "read_file");
        if !readable {
            return outputs.map(|_| None).collect();
        }
        let mut kept = self.workspace.list().await.unwrap_or_default();
        kept.retain(|file| file.path.starts_with(OUTPUTS_FOLDER));
        let mut files: Vec<_> = outputs
            .map(|output| output.content.text())
            .map(|text| {
                (format!("{OUTPUTS_FOLDER}{}.txt", hex::encode(&Sha256::digest(&*text)[..6])), text)
            })
            .collect();
        let mut names = vec![None; files.len().saturating_sub(OUTPUTS_KEPT)];
        files.drain(..names.len());
        let is_new = |name: &String| kept.iter().all(|file| file.path != *name);
        let new = files
            .iter()
            .filter(|(name, _)| is_new(name))
            .map(|(name, text)| (name.clone(), text.as_bytes().to_vec()));
        let saved = self.workspace.write_all(new).await.is_ok();
        names.extend(files.iter().map(|(name, _)| (saved || !is_new(name)).then(|| name.clone())));
        kept.retain(|file| files.iter().all(|(name, _)| *name != file.path));
        kept.sort_by_key(|file| std::cmp::Reverse(file.modified));
        for file in kept.iter().skip(OUTPUTS_KEPT - files.len()) {
            let _ = self.workspace.delete(&file.path).await;
        }
        names
    }
}
