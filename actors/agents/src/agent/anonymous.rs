//! A turn of an anonymous chat, which must reach nothing that another conversation left.
//!
//! Each turn works in its own run's workspace, which starts with the files that the turn before
//! left. So two conversations that open alike share nothing that either of them writes later.

use ghostswarm_protocol::{Anonymous, Content, Event, Message, Role, RunError, to_json};
use ghostswarm_runs::{run::Run, sandbox::Workspace};
use ghostswarm_store::{
    Tx,
    messages::{Hash, hash},
    turn_files,
    turn_files::{Found, Snapshot},
};

use super::OUTPUTS_FOLDER;
use crate::services::Services;

/// How many of a history's newest answers are searched for the last turn that this server answered.
const ANSWERS_SEARCHED: usize = 20;
/// How many paragraphs a streamed reply may have before its answer.
const PARAGRAPHS_SKIPPED: usize = 20;

pub(crate) struct AnonymousTurn<'a> {
    run: &'a Run,
    services: &'a Services,
    /// A hash of the conversation's name if it has one, and otherwise of its messages so far.
    history: Hash,
    is_named: bool,
    system: Hash,
    earlier: Option<Snapshot>,
    pub workspace: Workspace,
}

impl<'a> AnonymousTurn<'a> {
    /// `messages` must be as the client sent them, since it will send them like that again.
    pub async fn begin(
        run: &'a Run,
        services: &'a Services,
        Anonymous { conversation, previous }: Anonymous,
        messages: &[Message],
    ) -> Result<Self, RunError> {
        let (owner, is_named) = (run.owner(), conversation.is_some());
        let mut history =
            hash(&[&Hash::default(), to_json(&(&owner.key, &conversation)).as_bytes()]);
        let (mut system, mut answers) = (Hash::default(), Vec::new());
        for message in messages.iter().filter(|_| !is_named) {
            if message.role == Role::System {
                system = hash(&[&system, message.content.text().as_bytes()]);
                continue;
            }
            if message.role == Role::Assistant {
                answers.push((history, message));
            }
            history = extend(&history, message, &message.content.text());
        }
        let newest = answers.iter().rev().take(ANSWERS_SEARCHED);
        let wanted: Vec<_> = newest.flat_map(|(before, answer)| endings(before, answer)).collect();

        let is_first = previous.is_none() && !is_named && wanted.is_empty();
        let find = move |db: &Tx| {
            if is_named {
                return turn_files::latest(db, history);
            }
            let by_id = previous.iter().map(|previous| turn_files::of_run(db, previous));
            let by_history = wanted.iter().map(|it| turn_files::of_history(db, *it, system));
            by_id.chain(by_history).find_map(Result::transpose).transpose()
        };
        let found = if is_first { None } else { services.store.read_committed(find).await? };
        let earlier = match found {
            Some(Found::Files(files)) => Some(files),
            Some(Found::Ambiguous) => {
                let message = "a conversation with the same messages has files, but may be another's, so this turn does not get them; send `user` or X-Ghost-Conversation";
                run.emit(Event::Warning { message: message.into() });
                None
            }
            Some(Found::NoFiles) | None => None,
        };

        let workspaces = &services.workspaces;
        let workspace = workspaces.of_run(owner, run.id()).overlaid(
            workspaces.of_owner(owner),
            OUTPUTS_FOLDER,
            earlier.as_ref().map(|files| workspaces.of_run(owner, &files.holder)),
        );
        services.set_anonymous(run, true);
        Ok(Self { run, services, history, is_named, system, earlier, workspace })
    }

    /// Queues the record by which the next turn finds this turn's files. It is committed with the
    /// end of the run.
    pub async fn end(self, answer: &Message) -> Result<(), RunError> {
        let run = self.run.id().clone();
        let files = match self.workspace.close_overlay().await? {
            Some(digest) => Some(Snapshot { holder: run.clone(), digest }),
            None => self.earlier.clone(),
        };
        let history = match self.is_named {
            true => self.history,
            false => extend(&self.history, answer, &answer.content.text()),
        };
        let place = (history, self.system);
        self.services.store.queue(move |db| turn_files::keep(db, &run, place, files.as_ref()));
        Ok(())
    }
}

impl Drop for AnonymousTurn<'_> {
    fn drop(&mut self) {
        // A turn that fails or is cancelled must not keep its links to the shared files either.
        drop(self.workspace.close_overlay());
        self.services.set_anonymous(self.run, false);
    }
}

/// The history hashes that an answer may stand for. A streaming client also keeps what the model
/// said before it used the server's tools, and a blank line separates that from the answer.
fn endings(before: &Hash, answer: &Message) -> Vec<Hash> {
    let text = answer.content.text();
    let later = text.match_indices("\n\n").map(|(at, _)| at).take(PARAGRAPHS_SKIPPED);
    [0].into_iter().chain(later).map(|start| extend(before, answer, &text[start..])).collect()
}

/// Adds a message to a history's hash, without the details that clients change when they resend it.
fn extend(history: &Hash, message: &Message, text: &str) -> Hash {
    let calls: Vec<_> = message.tool_calls.iter().map(|call| &call.id).collect();
    let images = Some(&message.content).filter(|content| matches!(content, Content::Parts(_)));
    hash(&[history, to_json(&(message.role, &message.name, text.trim(), images, calls)).as_bytes()])
}
