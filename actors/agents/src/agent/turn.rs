//! What chats, swarms and goals all do before and after their work: pass on taint, isolate an
//! anonymous chat, recall and update memory, and store the conversation.

use chrono::Utc;
use ghostswarm_memory::{self as memory, ToolCallRecord};
use ghostswarm_protocol::{Anonymous, MemoryOptions, Message, Prompt, Role, RunError, ToolCall};
use ghostswarm_runs::{llm::Route, run::Run, sandbox::Workspace};
use ghostswarm_store::{messages, messages::Chain};

use super::{
    anonymous::AnonymousTurn,
    taint::{TaintedTurn, inherit_from_last_firing},
};
use crate::services::Services;

/// What a turn answers.
pub(crate) enum TurnInput<'a> {
    Conversation {
        /// The messages exactly as the client sent them. It will send them like that again, and
        /// the next turn is matched to this one by them.
        messages: &'a [Message],
        anonymous: Option<Anonymous>,
        /// Whether to store the messages and the answer as the run's conversation.
        keep_history: bool,
    },
    /// A goal has no earlier messages, and no client sends its result back.
    Goal,
}

/// A turn between [`prepare_turn`] and [`finish_turn`]. If it is dropped instead of finished, it
/// still records its taint and releases an anonymous chat's files.
pub(crate) struct Turn<'a> {
    run: &'a Run,
    services: &'a Services,
    memory: Option<memory::Turn>,
    taint: Option<TaintedTurn<'a>>,
    anonymous: Option<AnonymousTurn<'a>>,
    history: Option<Chain>,
}

/// Begins a turn: the run inherits the taint of what it continues, and an anonymous chat gets its
/// own workspace. The caller then puts its files in place, and calls [`Turn::recall`].
pub(crate) async fn prepare_turn<'a>(
    run: &'a Run,
    services: &'a Services,
    input: TurnInput<'_>,
) -> Result<Turn<'a>, RunError> {
    let mut turn =
        Turn { run, services, memory: None, taint: None, anonymous: None, history: None };
    match input {
        TurnInput::Conversation { messages, anonymous, keep_history } => {
            turn.history = keep_history.then(|| Chain::of(run.owner(), messages));
            if let Some(chat) = anonymous {
                turn.anonymous =
                    Some(Box::pin(AnonymousTurn::begin(run, services, chat, messages)).await?);
            }
            turn.taint = Some(TaintedTurn::begin(run, services, messages).await?);
        }
        TurnInput::Goal => inherit_from_last_firing(run, &services.store).await?,
    }
    Ok(turn)
}

impl Turn<'_> {
    /// The conversation's own workspace, if the turn belongs to an anonymous chat.
    pub fn anonymous_workspace(&self) -> Option<&Workspace> {
        self.anonymous.as_ref().map(|turn| &turn.workspace)
    }

    /// Removes the names of the tools that need a user, if the turn belongs to an anonymous chat.
    pub fn remove_withheld(&self, tools: &mut Vec<String>) {
        tools.retain(|name| !self.services.tools().is_denied_to_anonymous(self.run, name));
    }

    /// Adds what memory knows to the prompt. Without `options`, the turn does not use memory.
    pub async fn recall(
        &mut self,
        options: Option<&MemoryOptions>,
        route: Route<'_>,
        prompt: &mut Prompt,
    ) -> Result<(), RunError> {
        if let Some(options) = options {
            let recall = self.services.memory.begin_turn(self.run, options, route, prompt);
            self.memory = Some(Box::pin(recall).await?);
        }
        Ok(())
    }
}

/// Records a turn's answer for later turns and for memory. `client_calls` are the calls that the
/// client still has to make, and `records` those that the server made.
pub(crate) async fn finish_turn(
    turn: Turn<'_>,
    text: &str,
    client_calls: &[ToolCall],
    records: &[ToolCallRecord],
) -> Result<(), RunError> {
    let Turn { run, services, memory, taint, anonymous, history } = turn;
    if let Some(taint) = taint {
        taint.end(text, client_calls);
    }
    if let Some(memory) = memory {
        memory.end(client_calls.is_empty().then_some(text), records);
    }
    let answer =
        Message { tool_calls: client_calls.to_vec(), ..Message::new(Role::Assistant, text) };
    if let Some(anonymous) = anonymous {
        Box::pin(anonymous.end(&answer)).await?;
    }
    if let Some(mut history) = history.filter(|_| run.is_stored()) {
        history.push(&answer);
        let id = run.id().clone();
        services.store.queue(move |db| messages::keep(db, &id, &history, Utc::now()));
    }
    Ok(())
}
