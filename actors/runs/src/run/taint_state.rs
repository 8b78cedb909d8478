//! The data behind taint tracking: a run's flags, and the URL sets that its tree shares.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::lock;
use hashlink::LinkedHashSet;
use serde::{Deserialize, Serialize};

pub(super) const TAINTED: &str = "taint/self";
pub(super) const TAINTED_BELOW: &str = "taint/below";
pub(super) const URLS_PREFIX: &str = "taint/urls/";
/// The most URLs that one tree of runs keeps. Beyond that, the oldest are dropped.
pub(super) const MAX_URLS: usize = 100_000;
/// The most URLs that a later run inherits. These are the newest ones.
pub(super) const MAX_INHERITED_URLS: usize = 4000;

#[derive(Default)]
pub(super) struct Taint {
    /// Whether the run has read outside text itself, or was started by a run that had.
    pub(super) own: AtomicBool,
    /// Whether a descendant has read outside text.
    pub(super) below: AtomicBool,
    /// Whether the run's children never see each other's results.
    pub(super) isolates_children: AtomicBool,
    pub(super) urls: Arc<Mutex<UrlSets>>,
}

#[derive(Default)]
pub(super) struct UrlSets {
    /// When outside text was first read.
    pub(super) since: Option<DateTime<Utc>>,
    pub(super) allowed: LinkedHashSet<u64>,
    /// URLs that a tainted model gave to a tool which may return them later.
    pub(super) denied: LinkedHashSet<u64>,
}

/// An addition to a tree's URLs, in the form in which it is stored. It holds only their hashes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UrlChange {
    pub(super) since: Option<DateTime<Utc>>,
    pub(super) allowed: Vec<u64>,
    pub(super) denied: Vec<u64>,
}

impl UrlSets {
    /// Applies a change, and returns the part of it that is new.
    pub fn add(&mut self, mut change: UrlChange) -> UrlChange {
        change.since = change.since.filter(|time| self.since.is_none_or(|since| *time < since));
        self.since = change.since.or(self.since);
        for (set, digests) in
            [(&mut self.allowed, &mut change.allowed), (&mut self.denied, &mut change.denied)]
        {
            digests.retain(|digest| set.insert(*digest));
            while set.len() > MAX_URLS {
                set.pop_front();
            }
        }
        change
    }

    pub fn newest(&self, max: usize) -> UrlChange {
        let newest = |set: &LinkedHashSet<u64>| {
            set.iter().skip(set.len().saturating_sub(max)).copied().collect()
        };
        UrlChange {
            since: self.since,
            allowed: newest(&self.allowed),
            denied: newest(&self.denied),
        }
    }
}

impl Taint {
    /// Builds the taint of a run that is becoming live. `steps` are those of an earlier execution,
    /// and the ones about taint are removed from them.
    pub fn new(parent: Option<&Self>, steps: Option<&mut HashMap<String, Option<String>>>) -> Self {
        let urls: Arc<Mutex<UrlSets>> =
            parent.map(|parent| parent.urls.clone()).unwrap_or_default();
        let (own, below) = match steps {
            Some(steps) => {
                for (_, json) in steps.extract_if(|path, _| path.starts_with(URLS_PREFIX)) {
                    lock(&urls).add(parse_change(&json.unwrap_or_default()));
                }
                (steps.remove(TAINTED).is_some(), steps.remove(TAINTED_BELOW).is_some())
            }
            None => (parent.is_some_and(Self::passes_down), false),
        };
        Self { own: own.into(), below: below.into(), urls, ..Self::default() }
    }

    /// Builds the taint of a run on a remote worker. The server holds its URLs and fetches for it.
    pub fn remote(tainted: bool) -> Self {
        let urls = UrlSets { since: tainted.then(Utc::now), ..UrlSets::default() };
        Self { own: tainted.into(), urls: Arc::new(Mutex::new(urls)), ..Self::default() }
    }

    fn passes_down(&self) -> bool {
        self.own.load(SeqCst) || (self.below.load(SeqCst) && !self.isolates_children.load(SeqCst))
    }
}

pub(super) fn parse_change(json: &str) -> UrlChange {
    serde_json::from_str(json).unwrap_or_default()
}
