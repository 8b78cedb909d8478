//! The `Episodes` actor: what was said and done, and the keyword search of it and of documents.
//!
//! It keeps nothing outside the store. A failure fails one message.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, Context, Handler, Message};
use chrono::{DateTime, NaiveTime, TimeDelta, Utc};
use ghostswarm_protocol::{MemoryId, MemoryKind, Role, RunError, Said};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, Tx,
    memory::{
        Space, backlog, backlog::IndexTask, items, items::Item, threads, words, words::Shelf,
    },
};

use crate::{
    dates::Period,
    fusion::{DEPTH, Finding},
    keywords,
    query::Query,
    secrets, setting,
    setting::Seed,
    terms,
    tier::{A_COMMIT, Answer, Search, aside, check_text, digest, searching},
    without_recall,
};

pub const LONGEST_MESSAGE: usize = 100_000;
pub const LONGEST_NAME: usize = 500;
/// A long message holds more to be asked about.
const LENGTH_BONUS: f64 = 0.15;
/// The same words after this long, or after others, are said anew, and not sent again.
const SAID_ANEW: TimeDelta = TimeDelta::hours(1);

const OF_A_PERIOD: u32 = 20;

pub struct Episodes(pub Store);

impl Actor for Episodes {
    type Context = Context<Self>;
}

impl Handler<Search> for Episodes {
    type Result = Answer<Finding>;

    fn handle(&mut self, Search(query): Search, _: &mut Context<Self>) -> Answer<Finding> {
        searching(&self.0, query, |db, query| {
            let mut seeds =
                keywords::search(db, query.space, Shelf::Episodes, &query.topic, DEPTH)?;
            if let (true, Some(Period::Days(days))) = (query.asks_of_period, &query.period) {
                let [start, end] =
                    [days.start, days.end].map(|day| day.and_time(NaiveTime::MIN).and_utc());
                let (said, score) = (
                    items::said_between(db, query.space, start, end, OF_A_PERIOD)?,
                    seeds.first().map_or(1.0, Seed::score) / 2.0,
                );
                seeds.extend(said.into_iter().map(|id| Seed {
                    id,
                    reasons: vec![(usize::MAX, score)],
                    sure: true,
                }));
            }
            setting::rank(db, query, &seeds, LENGTH_BONUS)
        })
    }
}

/// Passages are ranked apart, so that much talk of a subject does not bury its document.
#[derive(Message)]
#[rtype("Result<Finding, RunError>")]
pub struct SearchDocuments(pub Arc<Query>);

impl Handler<SearchDocuments> for Episodes {
    type Result = Answer<Finding>;

    fn handle(
        &mut self,
        SearchDocuments(query): SearchDocuments,
        _: &mut Context<Self>,
    ) -> Answer<Finding> {
        searching(&self.0, query, |db, query| {
            let seeds = keywords::search(db, query.space, Shelf::Passages, &query.terms, DEPTH)?;
            Ok(Finding {
                hits: seeds.iter().map(|seed| (seed.id, seed.score())).collect(),
                sure: seeds.iter().any(|seed| seed.sure),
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

    /// Gives its id, and whether it is new. With `extract_at`, a user's message is queued for
    /// fact extraction.
    pub fn store(
        &self,
        db: &Tx,
        space: Space,
        extract_at: Option<DateTime<Utc>>,
    ) -> store::Result<(MemoryId, bool)> {
        if let Some((id, _)) = self.known(db, space)? {
            return Ok((id, false));
        }
        let thread = threads::conversation(db, space, &self.conversation, self.item.time)?;
        let terms: Vec<_> = self.terms.split_terminator(' ').map(String::from).collect();
        let id = items::add(db, space, Some(thread), &self.item, &terms)?;
        if let (MemoryKind::Message, Some(name)) = (self.item.kind, &self.item.name) {
            terms::words(name)
                .iter()
                .try_for_each(|word| words::add_speaker(db, space, word, name))?;
        }
        self.queue(db, id, extract_at).map(|()| (id, true))
    }

    /// The same for a message of a live turn, which may also be an old one said anew.
    pub fn store_live(
        &self,
        db: &Tx,
        space: Space,
        extract_at: Option<DateTime<Utc>>,
    ) -> store::Result<MemoryId> {
        let Some((id, time)) = self.known(db, space)? else {
            return self.store(db, space, extract_at).map(|(id, _)| id);
        };
        let said_since = items::said_between(db, space, time, self.item.time, 2)?;
        if self.item.time - time > SAID_ANEW || said_since.iter().any(|other| *other != id) {
            items::set_time(db, id, self.item.time)?;
            self.queue(db, id, extract_at)?;
        }
        Ok(id)
    }

    fn known(&self, db: &Tx, space: Space) -> store::Result<Option<(MemoryId, DateTime<Utc>)>> {
        self.item.digest.map_or(Ok(None), |digest| items::with_digest(db, space, digest))
    }

    fn queue(&self, db: &Tx, id: MemoryId, extract_at: Option<DateTime<Utc>>) -> store::Result<()> {
        let telling = self.item.role == Some(Role::User)
            && !self.terms.is_empty()
            && !terms::is_small_talk(&self.item.text);
        extract_at
            .filter(|_| telling)
            .map_or(Ok(()), |due| backlog::add(db, IndexTask::Extract, id, due))
    }
}

/// Checks an imported conversation, and gives each message the name of its thread and a digest.
/// Blank messages are left out, and so are system prompts and tools' outputs.
pub fn imported(
    conversation: Option<String>,
    messages: Vec<Said>,
    now: DateTime<Utc>,
) -> Result<Vec<(Arc<str>, Item)>, RunError> {
    conversation.iter().try_for_each(|name| check_text("conversation", name, LONGEST_NAME))?;
    let opening = messages.first().map(|first| hex::encode(&digest([&first.content])));
    let thread: Arc<str> = conversation.clone().or(opening).unwrap_or_default().into();
    let (conversation, mut repeats, mut episodes) =
        (conversation.unwrap_or_default(), HashMap::new(), Vec::new());
    for (index, Said { id, role, name, content, time }) in messages.into_iter().enumerate() {
        let content = without_recall(&content).to_owned();
        if content.trim().is_empty() || matches!(role, Role::System | Role::Tool) {
            continue;
        }
        let [id, name] = [id, name].map(|text| text.filter(|text| !text.trim().is_empty()));
        check_text(&format!("messages[{index}].content"), &content, LONGEST_MESSAGE)?;
        for (field, text) in [("id", &id), ("name", &name)] {
            text.iter().try_for_each(|text| {
                check_text(&format!("messages[{index}].{field}"), text, LONGEST_NAME)
            })?;
        }
        // Ids are unique only within a conversation that is named.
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

/// Stores episodes in order. Gives each one's id, and whether it was new.
#[derive(Message)]
#[rtype("Result<Vec<(MemoryId, bool)>, RunError>")]
pub struct Record {
    pub space: Space,
    pub episodes: Vec<(Arc<str>, Item)>,
    pub extract_at: Option<DateTime<Utc>>,
}

impl Handler<Record> for Episodes {
    type Result = Answer<Vec<(MemoryId, bool)>>;

    fn handle(
        &mut self,
        Record { space, episodes, extract_at }: Record,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let store = self.0.clone();
        Box::pin(async move {
            let (mut episodes, mut stored) = (episodes.into_iter(), Vec::new());
            while episodes.len() > 0 {
                let some: Vec<_> = episodes.by_ref().take(A_COMMIT).collect();
                let some: Vec<_> = aside(|| {
                    some.into_iter().map(|(thread, item)| Episode::new(thread, item)).collect()
                })
                .await?;
                let write = move |db: &Tx| {
                    some.iter()
                        .map(|episode| episode.store(db, space, extract_at))
                        .collect::<Result<Vec<_>, _>>()
                };
                stored.extend(store.write(write).await?);
            }
            Ok(stored)
        })
    }
}
