//! Finds the messages and runs that belong to one turn or conversation and to no other.

use std::collections::{BTreeSet, HashSet};

use ghostswarm_protocol::{Message, Owner, Role, RunId};
use ghostswarm_store::{Result, Tx, message_tree, message_tree::Node, messages::Hash};

/// Returns the last turn of a run's conversation, oldest message first: the user's message and all
/// that followed it.
pub(super) fn last_turn(db: &Tx, run: &RunId) -> Result<Vec<Node>> {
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

/// Returns a turn's messages in every stored copy of the turn, except those that also belong to the
/// last turn of a run that stays.
pub(super) fn unshared_copies(
    db: &Tx,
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

/// Returns the copy of `turn` that begins at `start`, if the whole turn is stored there.
fn copy_from(db: &Tx, start: Hash, turn: &[Node]) -> Result<Option<Vec<Node>>> {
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

fn is_in_a_kept_turn(db: &Tx, node: &Node, deleted: &BTreeSet<RunId>) -> Result<bool> {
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

fn children(db: &Tx, hash: Hash) -> Result<Vec<Node>> {
    let children = message_tree::children(db, hash)?.into_iter();
    children.filter_map(|child| message_tree::get(db, child).transpose()).collect()
}

/// Returns these messages and all that follow them. Messages in `seen` are skipped, and the others
/// are added to it.
pub(super) fn with_descendants(
    db: &Tx,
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

/// Returns the runs of the conversation that `run` is a turn of. Where the user has edited a
/// message or asked again, the earlier turns belong to another conversation too, and are left out.
pub(super) fn of_conversation(
    db: &Tx,
    owner: &Owner,
    run: &RunId,
) -> Result<Option<BTreeSet<RunId>>> {
    let Some(head) = message_tree::head(db, run)? else { return Ok(None) };
    let mut runs = BTreeSet::from([run.clone()]);
    // Other runs with the same last message belong to other conversations with identical text.
    let alike = message_tree::runs_ending_at(db, head)?;
    let mut is_shared = alike.len() > 1;
    for node in with_descendants(db, message_tree::children(db, head)?, &mut HashSet::new())? {
        for later in message_tree::runs_ending_at(db, node.hash)? {
            if alike.last() == Some(run) && later > *run {
                runs.insert(later);
            } else {
                is_shared = true;
            }
        }
    }
    let (mut oldest, mut next) =
        (run.clone(), message_tree::previous(db, head)?.filter(|_| !is_shared));
    while let Some(mut hash) = next {
        let (ending_here, branches) =
            (message_tree::runs_ending_at(db, hash)?, message_tree::children(db, hash)?.len());
        let mut earlier = ending_here.iter().rfind(|earlier| **earlier < oldest).cloned();
        if branches > ending_here.len().max(1) {
            break;
        }
        if ending_here.is_empty()
            && let Some((run, head)) = turn_stored_apart(db, owner, hash, &oldest)?
        {
            (earlier, hash) = (Some(run), head);
        }
        if let Some(earlier) = earlier {
            runs.insert(earlier.clone());
            oldest = earlier;
        }
        next = message_tree::previous(db, hash)?;
    }
    Ok(Some(runs))
}

/// Returns the newest run before `later` that gave the answer at `hash`, and that run's last
/// message. A turn is stored apart from those that follow it if the client then changed its system
/// prompt, dropped old messages, or sent back text that was streamed before the answer.
fn turn_stored_apart(
    db: &Tx,
    owner: &Owner,
    hash: Hash,
    later: &RunId,
) -> Result<Option<(RunId, Hash)>> {
    let is_answer = |node: &Node| node.message.role == Role::Assistant;
    let Some(answer) = message_tree::get(db, hash)?.filter(is_answer) else { return Ok(None) };
    let Some(Some(question)) =
        answer.previous.map(|hash| message_tree::get(db, hash)).transpose()?
    else {
        return Ok(None);
    };
    let (text, mut found) = (answer.message.content.text(), None);
    for copy in message_tree::copies(db, owner, &question.message)? {
        for Node { hash, message, .. } in children(db, copy)? {
            if text.trim_end().ends_with(message.content.text().trim())
                && message.tool_calls == answer.message.tool_calls
                && message_tree::children(db, hash)?.is_empty()
            {
                let run =
                    message_tree::runs_ending_at(db, hash)?.into_iter().rfind(|run| run < later);
                found = found.max(run.map(|run| (run, hash)));
            }
        }
    }
    Ok(found)
}

/// Returns the placeholder for a deleted message that later turns follow. Tool calls keep their
/// ids, which tool results refer to.
pub(super) fn placeholder(message: &Message) -> Message {
    let mut tool_calls = message.tool_calls.clone();
    for call in &mut tool_calls {
        call.function.arguments = "{}".into();
        call.extra.clear();
    }
    Message {
        tool_calls,
        tool_call_id: message.tool_call_id.clone(),
        ..Message::new(message.role, ghostswarm_store::messages::FORGOTTEN)
    }
}
