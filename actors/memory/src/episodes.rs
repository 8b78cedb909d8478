//! The `Episodes` actor, which records messages and tool steps, and searches them and documents by
//! keyword.
//!
//! The actor owns no state outside the store, so nothing is lost if it dies. An error fails only
//! the message that caused it.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, Context, Handler, Message};
use chrono::{DateTime, NaiveTime, TimeDelta, Utc};
use ghostswarm_protocol::{MemoryId, MemoryKind, MemoryMessage, Role, RunError};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, Tx,
    memory::{
        OwnerIdRange, backlog, backlog::IndexTask, items, items::Item, threads, words,
        words::Corpus,
    },
};

use crate::{
    dates::Period,
    digest::digest,
    fusion::{DEPTH, TierResult},
    keywords,
    query::Query,
    rerank,
    rerank::Candidate,
    secrets, terms,
    tier::{MEMORIES_PER_COMMIT, Reply, Search, run_blocking, search_store},
    user_text::without_recall,
    validation::check_text,
};

pub const MAX_MESSAGE_BYTES: usize = 100_000;
pub const MAX_NAME_BYTES: usize = 500;
/// Longer messages rank slightly higher, because they contain more that a query can be about.
const LENGTH_BONUS: f64 = 0.15;
/// A repeated message counts as new, and not as a client's retry, if this much time has passed or
/// other messages came between.
const REPEAT_IS_NEW_AFTER: TimeDelta = TimeDelta::hours(1);

/// How many messages are fetched for a query that asks what was said in a period.
const MESSAGES_PER_PERIOD: u32 = 20;

pub struct Episodes(pub Store);

impl Actor for Episodes {
    type Context = Context<Self>;
}

impl Handler<Search> for Episodes {
    type Result = Reply<TierResult>;

    fn handle(&mut self, Search(query): Search, _: &mut Context<Self>) -> Reply<TierResult> {
        search_store(&self.0, query, |db, query| {
            let mut candidates =
                keywords::search(db, query.id_range, Corpus::Episodes, &query.topic, DEPTH)?;
            if let (true, Some(Period::Days(days))) = (query.asks_of_period, &query.period) {
                let [start, end] =
                    [days.start, days.end].map(|day| day.and_time(NaiveTime::MIN).and_utc());
                let (said, score) = (
                    items::user_messages_between(
                        db,
                        query.id_range,
                        start,
                        end,
                        MESSAGES_PER_PERIOD,
                    )?,
                    candidates.first().map_or(1.0, Candidate::score) / 2.0,
                );
                candidates.extend(said.into_iter().map(|id| Candidate {
                    id,
                    signals: vec![(usize::MAX, score)],
                    confident: true,
                }));
            }
            rerank::rank(db, query, &candidates, LENGTH_BONUS)
        })
    }
}

/// Searches the passages of documents. They are ranked separately, so that many messages on a
/// subject do not bury its document.
#[derive(Message)]
#[rtype("Result<TierResult, RunError>")]
pub struct SearchDocuments(pub Arc<Query>);

impl Handler<SearchDocuments> for Episodes {
    type Result = Reply<TierResult>;

    fn handle(
        &mut self,
        SearchDocuments(query): SearchDocuments,
        _: &mut Context<Self>,
    ) -> Reply<TierResult> {
        search_store(&self.0, query, |db, query| {
            let candidates =
                keywords::search(db, query.id_range, Corpus::Passages, &query.terms, DEPTH)?;
            Ok(TierResult {
                hits: candidates
                    .iter()
                    .map(|candidate| (candidate.id, candidate.score()))
                    .collect(),
                confident: candidates.iter().any(|candidate| candidate.confident),
            })
        })
    }
}

/// A message or a step, ready to be stored.
pub struct Episode {
    conversation: Arc<str>,
    item: Item,
    /// The terms are joined by spaces, which takes far less memory for a very long message.
    terms: String,
}

impl Episode {
    pub fn new(conversation: Arc<str>, mut item: Item) -> Self {
        item.text = secrets::mask(&item.text).into_owned();
        Self { conversation, terms: terms::terms(&item.text).join(" "), item }
    }

    /// Stores the episode, and returns its id and whether it is new. With `extract_at`, a user's
    /// message is queued for fact extraction.
    pub fn store(
        &self,
        db: &Tx,
        id_range: OwnerIdRange,
        extract_at: Option<DateTime<Utc>>,
    ) -> store::Result<(MemoryId, bool)> {
        if let Some((id, _)) = self.known(db, id_range)? {
            return Ok((id, false));
        }
        let thread = threads::conversation(db, id_range, &self.conversation, self.item.time)?;
        let terms: Vec<_> = self.terms.split_terminator(' ').map(String::from).collect();
        let id = items::add(db, id_range, Some(thread), &self.item, &terms)?;
        if let (MemoryKind::Message, Some(name)) = (self.item.kind, &self.item.name) {
            terms::words(name)
                .iter()
                .try_for_each(|word| words::add_speaker(db, id_range, word, name))?;
        }
        self.queue(db, id, extract_at).map(|()| (id, true))
    }

    /// Stores a message of a live turn. If the user is repeating an old message, that message gets
    /// the new time and is queued for extraction again.
    pub fn store_live(
        &self,
        db: &Tx,
        id_range: OwnerIdRange,
        extract_at: Option<DateTime<Utc>>,
    ) -> store::Result<MemoryId> {
        let Some((id, time)) = self.known(db, id_range)? else {
            return self.store(db, id_range, extract_at).map(|(id, _)| id);
        };
        let said_since = items::user_messages_between(db, id_range, time, self.item.time, 2)?;
        if self.item.time - time > REPEAT_IS_NEW_AFTER
            || said_since.iter().any(|other| *other != id)
        {
            items::set_time(db, id, self.item.time)?;
            self.queue(db, id, extract_at)?;
        }
        Ok(id)
    }

    fn known(
        &self,
        db: &Tx,
        id_range: OwnerIdRange,
    ) -> store::Result<Option<(MemoryId, DateTime<Utc>)>> {
        self.item.digest.map_or(Ok(None), |digest| items::with_digest(db, id_range, digest))
    }

    fn queue(&self, db: &Tx, id: MemoryId, extract_at: Option<DateTime<Utc>>) -> store::Result<()> {
        let may_hold_facts = self.item.role == Some(Role::User)
            && !self.terms.is_empty()
            && !terms::is_small_talk(&self.item.text);
        extract_at
            .filter(|_| may_hold_facts)
            .map_or(Ok(()), |due| backlog::add(db, IndexTask::Extract, id, due))
    }
}

/// Checks an imported conversation, and gives each message the name of its thread and a digest.
/// Blank messages are left out, and so are system prompts and tools' outputs.
pub fn imported(
    conversation: Option<String>,
    messages: Vec<MemoryMessage>,
    now: DateTime<Utc>,
) -> Result<Vec<(Arc<str>, Item)>, RunError> {
    conversation.iter().try_for_each(|name| check_text("conversation", name, MAX_NAME_BYTES))?;
    let opening = messages.first().map(|first| hex::encode(digest([&first.content])));
    let thread: Arc<str> = conversation.clone().or(opening).unwrap_or_default().into();
    let (conversation, mut repeats, mut episodes) =
        (conversation.unwrap_or_default(), HashMap::new(), Vec::new());
    for (index, MemoryMessage { id, role, name, content, time }) in messages.into_iter().enumerate()
    {
        let content = without_recall(&content).to_owned();
        if content.trim().is_empty() || matches!(role, Role::System | Role::Tool) {
            continue;
        }
        let [id, name] = [id, name].map(|text| text.filter(|text| !text.trim().is_empty()));
        check_text(&format!("messages[{index}].content"), &content, MAX_MESSAGE_BYTES)?;
        for (field, text) in [("id", &id), ("name", &name)] {
            text.iter().try_for_each(|text| {
                check_text(&format!("messages[{index}].{field}"), text, MAX_NAME_BYTES)
            })?;
        }
        // A client's ids are unique only within a named conversation. Without a name, the content
        // scopes the id.
        let scope = if conversation.is_empty() { &content } else { &conversation };
        let identity = id.as_ref().map(|id| digest(["id", scope, id])).unwrap_or_else(|| {
            let said =
                digest([&*thread, &ghostswarm_protocol::to_json(&(role, &name, time)), &content]);
            let repeat = repeats.entry(said).and_modify(|count| *count += 1).or_insert(0_u64);
            digest([&said[..], &repeat.to_le_bytes()])
        });
        let item = Item::new(MemoryKind::Message, time.unwrap_or(now), content);
        episodes.push((
            thread.clone(),
            Item { role: Some(role), name, source_id: id, digest: Some(identity), ..item },
        ));
    }
    Ok(episodes)
}

/// Stores episodes in order. The reply has each one's id, and whether it was new.
#[derive(Message)]
#[rtype("Result<Vec<(MemoryId, bool)>, RunError>")]
pub struct RecordEpisodes {
    pub id_range: OwnerIdRange,
    pub episodes: Vec<(Arc<str>, Item)>,
    pub extract_at: Option<DateTime<Utc>>,
}

impl Handler<RecordEpisodes> for Episodes {
    type Result = Reply<Vec<(MemoryId, bool)>>;

    fn handle(
        &mut self,
        RecordEpisodes { id_range, episodes, extract_at }: RecordEpisodes,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let store = self.0.clone();
        Box::pin(async move {
            let (mut episodes, mut stored) = (episodes.into_iter(), Vec::new());
            while episodes.len() > 0 {
                let batch: Vec<_> = episodes.by_ref().take(MEMORIES_PER_COMMIT).collect();
                let batch: Vec<_> = run_blocking(|| {
                    batch.into_iter().map(|(thread, item)| Episode::new(thread, item)).collect()
                })
                .await?;
                let write = move |db: &Tx| {
                    batch
                        .iter()
                        .map(|episode| episode.store(db, id_range, extract_at))
                        .collect::<Result<Vec<_>, _>>()
                };
                stored.extend(store.write(write).await?);
            }
            Ok(stored)
        })
    }
}
