//! Works out everything that one deletion must remove or change, without writing anything.
//!
//! The planner starts from the target, and follows links and indexes to the runs that made it or
//! were shown it, and to the later turns of its conversation. It never scans an owner's other data.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_memory::{chunks, forgetting, own_words, terms};
use ghostswarm_protocol::{Kind, MemoryId, MemoryKind, Message, Owner, Role, RunId};
use ghostswarm_store::{
    Result, Tx, journal,
    memory::{OwnerIdRange, items, items::Stored, links, links::Link, origins, threads},
    message_tree,
    message_tree::Node,
    messages::{FORGOTTEN, Hash},
    run_text,
    run_text::Cell,
    runs,
    runs::Scope,
};

use super::{
    quotes::{Quotes, is_distinctive},
    turns,
};

/// A client asks for a conversation's title, or tries a failed turn, within this time of a turn.
const SOON_AFTER_A_TURN: TimeDelta = TimeDelta::hours(1);

pub(super) enum Target {
    /// A memory or a document.
    Memory(MemoryId),
    /// Root runs.
    Runs(BTreeSet<RunId>),
    /// The quotes of already deleted text in a run that was active during that deletion and has
    /// ended since.
    QuotesInRun(RunId, Box<Rules>),
}

/// What counts as a quote, by the kind of text.
#[derive(Clone, Default)]
pub(super) struct Rules {
    /// The quotes to find in the user's other messages, which change only if they repeat a
    /// forgotten memory.
    pub in_questions: Quotes,
    /// The quotes to find in answers and results.
    pub in_answers: Quotes,
    /// The quotes to find in events and other records, which hold recalled text word for word.
    pub in_records: Quotes,
}

#[derive(Default)]
pub(super) struct Plan {
    pub rules: Rules,
    /// The memories and working-memory steps to remove.
    pub memories: BTreeSet<MemoryId>,
    /// The subset of `memories` that was derived from others, and is removed along with its
    /// sources.
    pub derived: BTreeSet<MemoryId>,
    /// The times of the user's messages among `memories`.
    pub message_times: BTreeSet<DateTime<Utc>>,
    /// The user's messages that stay in memory without some sentences, each with what is left.
    pub redacted_memories: Vec<(MemoryId, String)>,
    pub deleted_runs: BTreeSet<RunId>,
    /// The runs that stay, and may have seen what is deleted.
    pub exposed_runs: BTreeSet<RunId>,
    pub redacted_cells: Vec<(Cell, String)>,
    pub redacted_messages: Vec<(Hash, Message)>,
    /// The messages that held deleted text, each with what to store if a client sends it again.
    pub replacements: Vec<(Message, Message)>,
    /// The messages of deleted turns, each with what takes its place.
    pub erased_messages: BTreeMap<Hash, Message>,
    /// The text of the user's messages in the deleted turns.
    pub erased_questions: HashSet<String>,
}

impl Plan {
    /// Whether the plan lists nothing to remove or redact.
    pub fn is_empty(&self) -> bool {
        self.memories.is_empty()
            && self.redacted_memories.is_empty()
            && self.deleted_runs.is_empty()
            && self.redacted_cells.is_empty()
            && self.redacted_messages.is_empty()
            && self.erased_messages.is_empty()
    }

    pub fn of(db: &Tx, owner: &Owner, target: Target) -> Result<Self> {
        let mut planner = Planner {
            db,
            owner,
            id_range: OwnerIdRange::find(db, owner)?,
            plan: Self::default(),
            messages_to_visit: Vec::new(),
            visited_messages: HashSet::new(),
            runs_to_visit: Vec::new(),
            later_memories: Vec::new(),
            turn_times: BTreeSet::new(),
        };
        match target {
            Target::Memory(id) => planner.start_from_memory(id)?,
            Target::Runs(runs) => planner.plan.deleted_runs = runs,
            Target::QuotesInRun(run, rules) => {
                planner.plan.rules = *rules;
                planner.runs_to_visit.push(run);
            }
        }
        planner.take_deleted_turns()?;
        planner.allow_what_the_user_said_elsewhere()?;
        planner.follow_quotes()?;
        planner.redact_records()?;
        Ok(planner.plan)
    }
}

struct Planner<'a> {
    db: &'a Tx,
    owner: &'a Owner,
    id_range: Option<OwnerIdRange>,
    plan: Plan,
    /// These messages, and all that follow them, may quote the deleted text.
    messages_to_visit: Vec<Hash>,
    visited_messages: HashSet<Hash>,
    runs_to_visit: Vec<RunId>,
    /// Later memories of the same conversations, which may quote the deleted text.
    later_memories: Vec<Stored>,
    /// The start times of the deleted turns and of the turns that follow them.
    turn_times: BTreeSet<DateTime<Utc>>,
}

impl Planner<'_> {
    fn start_from_memory(&mut self, id: MemoryId) -> Result<()> {
        let (db, Some(id_range)) = (self.db, self.id_range) else { return Ok(()) };
        let Some(named) = items::get(db, id_range, id)? else {
            return self.start_from_document(id);
        };
        let (chunks, named) = chunks::whole(db, id_range, named)?;
        let text = forgetting::content(db, id_range, &named)?;
        self.plan.rules.in_answers.add_content(&text);
        chunks.into_iter().try_for_each(|chunk| self.forget(chunk))?;
        self.later_memories = forgetting::later_in_conversation(db, id_range, &named)?;
        let creators = links::runs_of(db, id)?.into_iter().filter(|(_, link)| *link == Link::Made);
        if named.item.role != Some(Role::User) {
            return Ok(());
        }

        let answers =
            self.later_memories.iter().take_while(|next| next.item.role == Some(Role::Assistant));
        for answer in answers.map(|answer| answer.id).collect::<Vec<_>>() {
            self.forget(answer)?;
        }
        for (run, _) in creators {
            self.plan.deleted_runs.insert(run.root());
            // A turn is several runs if the client's own tools were called in it.
            for node in turns::last_turn(db, &run)? {
                self.plan.deleted_runs.extend(message_tree::runs_ending_at(db, node.hash)?);
            }
        }
        self.plan.rules.in_questions.add_sentences(&text);
        self.plan.rules.in_questions.add_identifiers(&text);
        let mut repeats = self.later_memories.clone();
        repeats.retain(|later| {
            later.item.role == Some(Role::User)
                && self.plan.rules.in_questions.are_in(&later.item.text)
        });
        if is_distinctive(&text) {
            repeats.extend(forgetting::repeats(db, id_range, &named)?);
            repeats.push(named);
        }
        for Stored { id, item, .. } in repeats {
            self.forget_sentences(id, &item.text)?;
            self.visit_copies_of(&Message::new(Role::User, item.text))?;
            for (run, _) in links::runs_of(db, id)?.iter().filter(|(_, link)| *link == Link::Made) {
                if let Some(question) = turns::last_turn(db, run)?.first() {
                    self.visit_copies_of(&question.message)?;
                }
            }
        }
        Ok(())
    }

    /// Takes the quotes out of one of the user's messages, or forgets it if nothing else is left.
    fn forget_sentences(&mut self, id: MemoryId, text: &str) -> Result<()> {
        let (db, Some(id_range)) = (self.db, self.id_range) else { return Ok(()) };
        let left = self.plan.rules.in_questions.redact(text, &HashSet::new());
        let is_worth_keeping = |left: &String| !terms(&left.replace(FORGOTTEN, "")).is_empty();
        let Some(left) =
            left.filter(|left| is_worth_keeping(left) && !self.plan.memories.contains(&id))
        else {
            return self.forget(id);
        };
        self.plan.redacted_memories.push((id, left));
        self.runs_to_visit.extend(links::runs_of(db, id)?.into_iter().map(|(run, _)| run));
        for made in forgetting::made_from(db, id_range, id)? {
            self.later_memories.extend(items::get(db, id_range, made)?);
        }
        Ok(())
    }

    /// Finds the runs that were shown a document, since only they can have quoted it. The caller
    /// removes the passages themselves.
    fn start_from_document(&mut self, id: MemoryId) -> Result<()> {
        // These runs were shown an earlier version, whose text is now only in their events.
        let name = threads::name(self.db, id)?;
        for (run, _) in links::runs_of(self.db, id)? {
            for shown in journal::recalled(self.db, &run)? {
                if shown.kind == MemoryKind::Passage && shown.source_id == name {
                    self.plan.rules.in_answers.add_content(&shown.text);
                }
            }
            self.runs_to_visit.push(run);
        }
        for passage in items::of_thread(self.db, id, u32::MAX)? {
            let runs = links::runs_of(self.db, passage.id)?;
            if !runs.is_empty() {
                self.plan.rules.in_answers.add_content(&passage.item.text);
                self.runs_to_visit.extend(runs.into_iter().map(|(run, _)| run));
            }
        }
        Ok(())
    }

    /// Adds the messages and memories of the deleted runs to the plan, except those that other runs
    /// share.
    fn take_deleted_turns(&mut self) -> Result<()> {
        let db = self.db;
        for run in self.plan.deleted_runs.clone() {
            self.note_time_of(&run)?;
            let turn = turns::last_turn(db, &run)?;
            for Node { hash, message, .. } in
                turns::unshared_copies(db, self.owner, &turn, &self.plan.deleted_runs)?
            {
                let text = message.content.text();
                if message.role == Role::User {
                    self.plan.rules.in_answers.add_sentences(&own_words(&text));
                    self.plan.erased_questions.insert(text.trim().to_owned());
                }
                self.plan.rules.in_answers.add_identifiers(&text);
                let placeholder = turns::placeholder(&message);
                if is_distinctive(&text) || self.plan.rules.in_answers.are_in(&text) {
                    self.plan.replacements.push((message.clone(), placeholder.clone()));
                }
                self.plan.erased_messages.insert(hash, placeholder);
                self.messages_to_visit.push(hash);
            }
            let Some(id_range) = self.id_range else { continue };
            for id in links::made_by(db, &run)? {
                let is_kept = |(creator, link): &(RunId, Link)| {
                    *link == Link::Made && !self.plan.deleted_runs.contains(&creator.root())
                };
                if !links::runs_of(db, id)?.iter().any(is_kept) {
                    self.forget(id)?;
                }
            }
            origins::made_from(db, id_range, &run)?
                .into_iter()
                .try_for_each(|id| self.forget(id))?;
        }
        Ok(())
    }

    /// Stops treating a term as a quote if the user also used it in a message that stays.
    fn allow_what_the_user_said_elsewhere(&mut self) -> Result<()> {
        let Some(id_range) = self.id_range else { return Ok(()) };
        let redacted = self.plan.redacted_memories.iter().map(|(id, _)| id);
        let changed = self.plan.memories.iter().chain(redacted).copied().collect();
        for term in self.plan.rules.in_answers.terms().cloned().collect::<Vec<_>>() {
            if forgetting::user_also_said(self.db, id_range, &term, &changed)? {
                self.plan.rules.in_answers.allow(&term);
            }
        }
        Ok(())
    }

    /// Follows quotes until no new one is found. An answer that quotes the deleted text may itself
    /// have been recalled by another run.
    fn follow_quotes(&mut self) -> Result<()> {
        for later in std::mem::take(&mut self.later_memories) {
            self.forget_if_it_quotes(&later)?;
        }
        while !(self.messages_to_visit.is_empty() && self.runs_to_visit.is_empty()) {
            self.visit_messages()?;
            while let Some(run) = self.runs_to_visit.pop() {
                self.visit_run(run)?;
            }
        }
        // Chats that stored no messages made no memories and have no later turns, so there is
        // nothing to follow from them.
        let mut from = DateTime::UNIX_EPOCH;
        for time in &self.turn_times {
            let period = (from.max(*time), *time + SOON_AFTER_A_TURN);
            let chats = run_text::chats_without_messages(self.db, self.owner, period)?;
            self.plan.exposed_runs.extend(chats);
            from = period.1;
        }
        Ok(())
    }

    fn visit_messages(&mut self) -> Result<()> {
        let starts = std::mem::take(&mut self.messages_to_visit);
        let mut nodes = turns::with_descendants(self.db, starts, &mut self.visited_messages)?;
        nodes.retain(|node| !self.plan.erased_messages.contains_key(&node.hash));
        let (questions, answers): (Vec<_>, Vec<_>) = nodes
            .into_iter()
            .partition(|node| matches!(node.message.role, Role::User | Role::System));
        for node in &questions {
            let redacted = self.redact_message(node, |rules| &rules.in_questions);
            for term in terms(&redacted.as_ref().unwrap_or(&node.message).content.text()) {
                self.plan.rules.in_answers.allow(&term);
            }
            redacted.into_iter().for_each(|redacted| self.replace_message(node, redacted));
        }
        for node in &answers {
            if let Some(redacted) = self.redact_message(node, |rules| &rules.in_answers) {
                self.replace_message(node, redacted);
                self.visit_copies_of(&node.message)?;
            }
            for run in message_tree::runs_ending_at(self.db, node.hash)? {
                self.note_time_of(&run)?;
                self.runs_to_visit.push(run);
            }
        }
        Ok(())
    }

    fn visit_run(&mut self, run: RunId) -> Result<()> {
        let (db, root) = (self.db, run.root());
        if self.plan.deleted_runs.contains(&root) {
            return Ok(());
        }
        let Some(kind) = runs::get(db, &Scope::default(), &root)?.map(|root| root.kind) else {
            return Ok(());
        };
        // A batch's rows are independent, so only the one row is exposed.
        let row = run.lineage().find(|id| RunId::from(*id).parent().as_ref() == Some(&root));
        let run = row.filter(|_| kind == Kind::Batch).map_or(root.clone(), RunId::from);
        if !self.plan.exposed_runs.insert(run.clone()) {
            return Ok(());
        }
        if let Some(answer) = turns::last_turn(db, &run)?.pop()
            && self.redact_message(&answer, |rules| &rules.in_answers).is_some()
        {
            self.messages_to_visit.push(answer.hash);
        }
        let Some(id_range) = self.id_range else { return Ok(()) };
        for id in links::made_by(db, &run)? {
            if let Some(made) = forgetting::memory_or_step(db, id_range, id)? {
                self.forget_if_it_quotes(&made)?;
            }
        }
        Ok(())
    }

    fn redact_records(&mut self) -> Result<()> {
        let Plan { rules, exposed_runs, deleted_runs, redacted_cells, .. } = &mut self.plan;
        exposed_runs.retain(|run| !deleted_runs.contains(run));
        rules.in_records.add_all(&rules.in_answers);
        rules.in_records.add_all(&rules.in_questions);
        for run in exposed_runs.iter() {
            let work = run_text::work(self.db, run)?.unwrap_or_default();
            let (asked, nothing) = (terms(&work).into_iter().collect(), HashSet::new());
            run_text::for_each(self.db, run, |cell| {
                let (quotes, allowed) = if cell.column.is_result {
                    (&rules.in_answers, &asked)
                } else {
                    (&rules.in_records, &nothing)
                };
                let redacted = if cell.column.is_json {
                    quotes.redact_json(&cell.text, allowed)
                } else {
                    quotes.redact(&cell.text, allowed)
                };
                redacted_cells.extend(redacted.map(|text| (cell, text)));
            })?;
        }
        Ok(())
    }

    /// Adds a memory to the plan, with everything that was derived from it.
    fn forget(&mut self, id: MemoryId) -> Result<()> {
        let (db, Some(id_range)) = (self.db, self.id_range) else { return Ok(()) };
        if self.plan.memories.contains(&id) {
            return Ok(());
        }
        let Some(stored) = forgetting::memory_or_step(db, id_range, id)? else { return Ok(()) };
        self.plan.memories.insert(id);
        self.plan.rules.in_records.add_sentences(&stored.item.text);
        self.runs_to_visit.extend(links::runs_of(db, id)?.into_iter().map(|(run, _)| run));
        self.plan
            .message_times
            .extend((stored.item.role == Some(Role::User)).then_some(stored.item.time));
        for made in forgetting::made_from(db, id_range, id)? {
            self.plan.derived.insert(made);
            self.forget(made)?;
        }
        Ok(())
    }

    fn forget_if_it_quotes(&mut self, Stored { id, item, .. }: &Stored) -> Result<()> {
        let is_users = item.kind == MemoryKind::Message && item.role == Some(Role::User);
        if !is_users && self.plan.rules.in_answers.are_in(&item.text) {
            self.forget(*id)
        } else {
            Ok(())
        }
    }

    fn redact_message(&self, node: &Node, quotes: impl Fn(&Rules) -> &Quotes) -> Option<Message> {
        let json = ghostswarm_protocol::to_json(&node.message);
        let redacted = quotes(&self.plan.rules).redact_json(&json, &HashSet::new())?;
        Some(serde_json::from_str(&redacted).unwrap_or_else(|_| turns::placeholder(&node.message)))
    }

    fn replace_message(&mut self, node: &Node, redacted: Message) {
        self.plan.replacements.push((node.message.clone(), redacted.clone()));
        self.plan.redacted_messages.push((node.hash, redacted));
    }

    fn visit_copies_of(&mut self, message: &Message) -> Result<()> {
        self.messages_to_visit.extend(message_tree::copies(self.db, self.owner, message)?);
        Ok(())
    }

    fn note_time_of(&mut self, run: &RunId) -> Result<()> {
        let run = runs::get(self.db, &Scope::default(), run)?;
        self.turn_times.extend(run.map(|run| run.created_at));
        Ok(())
    }
}
