//! Which messages and runs belong to a turn or a conversation, and to no other.

use std::collections::{BTreeSet, HashSet};

use rusqlite::{Connection, Result};

use crate::{
    protocol::{Message, Owner, Role, RunId},
    store::{
        message_tree::{self, Node},
        messages::Hash,
    },
};

/// The last turn of a run's conversation, oldest message first: what the user said, and all that
/// followed it.
pub(super) fn last_turn(db: &Connection, run: &RunId) -> Result<Vec<Node>> {
    let (mut turn, mut next) = (Vec::<Node>::new(), message_tree::head(db, run)?);
    while let Some(node) = next.map(|hash| message_tree::get(db, hash)).transpose()?.flatten() {
        let has_question = turn.last().is_some_and(|later| later.message.role == Role::User);
        if node.message.role == Role::System || (has_question && node.message.role != Role::User) {
            break;
        }
        next = node.previous;
        turn.push(node);
    }
    turn.reverse();
    Ok(turn)
}

/// The places of a turn's messages, in every copy of the turn, but for those that a run which is
/// not being deleted has in its own last turn.
pub(super) fn unshared_copies(
    db: &Connection,
    owner: &Owner,
    turn: &[Node],
    deleted: &BTreeSet<RunId>,
) -> Result<Vec<Node>> {
    let (Some(first), mut found) = (turn.first(), Vec::new()) else { return Ok(Vec::new()) };
    for start in message_tree::copies(db, owner, &first.message)? {
        let Some(copy) = copy_from(db, start, turn)? else { continue };
        for node in copy.into_iter().rev() {
            if is_in_a_kept_turn(db, &node, deleted)? {
                break;
            }
            found.push(node);
        }
    }
    Ok(found)
}

/// The whole of `turn` as it is stored from `start` on, if it is.
fn copy_from(db: &Connection, start: Hash, turn: &[Node]) -> Result<Option<Vec<Node>>> {
    let mut copy = Vec::from_iter(message_tree::get(db, start)?);
    for Node { message, .. } in turn.iter().skip(1) {
        let Some(last) = copy.last() else { break };
        let Some(next) = children(db, last.hash)?.into_iter().find(|next| next.message == *message)
        else {
            return Ok(None);
        };
        copy.push(next);
    }
    Ok(Some(copy))
}

fn is_in_a_kept_turn(db: &Connection, node: &Node, deleted: &BTreeSet<RunId>) -> Result<bool> {
    let mut to_visit = vec![(node.hash, node.message.role)];
    while let Some((hash, role)) = to_visit.pop() {
        if message_tree::runs_ending_at(db, hash)?.iter().any(|run| !deleted.contains(run)) {
            return Ok(true);
        }
        let continues = |next: &Node| role == Role::User || next.message.role != Role::User;
        let next = children(db, hash)?.into_iter().filter(continues);
        to_visit.extend(next.map(|next| (next.hash, next.message.role)));
    }
    Ok(false)
}

fn children(db: &Connection, hash: Hash) -> Result<Vec<Node>> {
    let children = message_tree::children(db, hash)?.into_iter();
    children.filter_map(|child| message_tree::get(db, child).transpose()).collect()
}

/// These messages and all that follow them, but for those in `seen`, to which it adds.
pub(super) fn from_here_on(
    db: &Connection,
    mut to_visit: Vec<Hash>,
    seen: &mut HashSet<Hash>,
) -> Result<Vec<Node>> {
    let mut found = Vec::new();
    while let Some(hash) = to_visit.pop() {
        if seen.insert(hash) {
            found.extend(message_tree::get(db, hash)?);
            to_visit.extend(message_tree::children(db, hash)?);
        }
    }
    Ok(found)
}

/// The runs of the conversation that `run` is a turn of. Where the user has edited a message or
/// asked again, the turns before that belong to another conversation too, and are left out.
pub(super) fn of_conversation(db: &Connection, run: &RunId) -> Result<Option<BTreeSet<RunId>>> {
    let Some(head) = message_tree::head(db, run)? else { return Ok(None) };
    let (mut runs, mut is_shared) = (BTreeSet::from([run.clone()]), false);
    // A newer run with the same last message is another conversation that began alike.
    let is_newest = message_tree::runs_ending_at(db, head)?.last() == Some(run);
    for node in from_here_on(db, message_tree::children(db, head)?, &mut HashSet::new())? {
        for later in message_tree::runs_ending_at(db, node.hash)? {
            if is_newest && later > *run {
                runs.insert(later);
            } else {
                is_shared = true;
            }
        }
    }
    let mut next = Some(head).filter(|_| is_newest && !is_shared);
    while let Some(hash) = next {
        runs.extend(message_tree::runs_ending_at(db, hash)?);
        next = match message_tree::previous(db, hash)? {
            Some(previous) if message_tree::has_one_child(db, previous)? => Some(previous),
            _ => None,
        };
    }
    Ok(Some(runs))
}

/// What stays of a message that later turns follow. Calls keep their ids, which results refer to.
pub(super) fn placeholder(message: &Message) -> Message {
    let mut tool_calls = message.tool_calls.clone();
    for call in &mut tool_calls {
        call.function.arguments = "{}".into();
        call.extra.clear();
    }
    Message {
        tool_calls,
        tool_call_id: message.tool_call_id.clone(),
        ..Message::new(message.role, crate::store::messages::FORGOTTEN)
    }
}
