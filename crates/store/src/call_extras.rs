//! The `call_extras` table, which holds what must be sent to the model again when the result of a
//! client's tool call comes back. Chats that are not stored use an in-memory cache instead.

use std::collections::HashMap;

use chrono::Utc;
use ghostswarm_protocol::{Extra, Message, Owner, ProviderData, RunId, lock, to_json};
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};

use crate::{
    Result, Store, StoreError, Tx,
    columns::{Id, Json, Time},
};

/// What a model server added to a tool call, and to the message that held it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallExtras {
    pub tool: String,
    pub on_message: ProviderData,
    pub on_call: Extra,
    /// The calls of the server's own tools that came earlier in the run, and their results.
    pub before: Vec<Message>,
    /// The node that wrote the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

impl Store {
    /// Stores `extras` under `key`: in the database with `run`, or in memory if there is no run.
    /// With `only_once`, a key that is used twice returns empty extras from then on, since two
    /// chats may share it.
    pub fn keep_extras(
        &self,
        (owner, run): (&Owner, Option<&RunId>),
        key: String,
        extras: CallExtras,
        only_once: bool,
    ) {
        let json = move |is_used: bool| {
            if is_used && only_once { to_json(&CallExtras::default()) } else { to_json(&extras) }
        };
        let (owner, run) = (owner.clone(), run.cloned());
        let Some(run) = run else {
            let (mut cache, key) = (lock(&self.0.unstored_extras), (owner, key));
            let is_used = cache.get(&key).is_some();
            return cache.insert(key, json(is_used));
        };
        lock(&self.0.unstored_extras).remove(&(owner.clone(), key.clone()));
        self.queue(move |db| {
            let json = json(get(db, &owner, &key)?.is_some());
            db.prepare_cached(
                "INSERT OR REPLACE INTO call_extras SELECT key, user, ?, ?, ?, id FROM runs WHERE id = ?",
            )?
            .execute(params![key, Time(Utc::now()), json, Id(&run)])
            .map(drop)
        });
    }

    /// Returns the extras stored under these keys. Keys without any are left out.
    pub async fn extras(
        &self,
        owner: &Owner,
        keys: Vec<String>,
    ) -> Result<HashMap<String, CallExtras>, StoreError> {
        let (store, owner) = (self.clone(), owner.clone());
        self.read(move |db| {
            let mut found = HashMap::new();
            for key in keys {
                let cached =
                    lock(&store.0.unstored_extras).get(&(owner.clone(), key.clone())).cloned();
                let extras = match cached {
                    Some(json) => serde_json::from_str(&json).ok(),
                    None => get(db, &owner, &key)?,
                };
                found.extend(extras.map(|extras| (key, extras)));
            }
            Ok(found)
        })
        .await
    }
}

fn get(db: &Tx, owner: &Owner, key: &str) -> Result<Option<CallExtras>> {
    db.prepare_cached("SELECT body FROM call_extras WHERE key = ? AND user = ? AND call_id = ?")?
        .query_row(params![owner.key, owner.user_or_empty(), key], |row| {
            Ok(row.get::<_, Json<_>>(0)?.0)
        })
        .optional()
}
