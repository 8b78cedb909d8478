//! Tracks whether a run has read outside text, and which URLs it may fetch once it has.
//!
//! A run is tainted by a page, a search result, an MCP tool's result or a file that a tainted run
//! wrote. The taint passes up to the runs above it, which will read its result, and down to the
//! children that it starts afterwards.
//! One set of URLs serves a whole tree of runs, and each row of a batch is a tree of its own.
//!
//! Changes are recorded as steps under `taint/`, before the result that caused them. So a replay
//! and a later turn of the conversation can both read them back.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Kind, RunError, RunId, lock};
use ghostswarm_store::{Store, taint};
use hashlink::LinkedHashSet;
use serde::{Deserialize, Serialize};

use super::{
    Run,
    actor::Command,
    urls::{self, Address, addresses_in},
};

pub(super) const TAINTED: &str = "taint/self";
const TAINTED_BELOW: &str = "taint/below";
const URLS: &str = "taint/urls/";
/// Past these, the oldest URLs are dropped: of one tree, and of those that a later run takes over.
const MOST_URLS: usize = 100_000;
const MOST_INHERITED: usize = 4000;

#[derive(Default)]
pub(super) struct Taint {
    parent: Option<Run>,
    /// It has read outside text itself, or was started by a run that had.
    own: AtomicBool,
    below: AtomicBool,
    /// Its children never see each other's results.
    isolates_children: AtomicBool,
    urls: Arc<Mutex<Urls>>,
}

#[derive(Default)]
struct Urls {
    /// When outside text was first read.
    since: Option<DateTime<Utc>>,
    allowed: LinkedHashSet<u64>,
    /// URLs that a tainted model gave to a tool which may hand them back later.
    denied: LinkedHashSet<u64>,
}

/// What is added to a tree's URLs, as it is recorded. It holds only their hashes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UrlChange {
    since: Option<DateTime<Utc>>,
    allowed: Vec<u64>,
    denied: Vec<u64>,
}

/// What a tainted model wrote in a call. A URL that comes back from it is only an echo.
#[derive(Default)]
pub struct Written {
    text: String,
    /// The whole URLs in it that the model made up.
    made_up: Vec<String>,
}

impl Urls {
    /// Gives the part of the change that is new.
    fn add(&mut self, mut change: UrlChange) -> UrlChange {
        change.since = change.since.filter(|time| self.since.is_none_or(|since| *time < since));
        self.since = change.since.or(self.since);
        for (set, digests) in
            [(&mut self.allowed, &mut change.allowed), (&mut self.denied, &mut change.denied)]
        {
            digests.retain(|digest| set.insert(*digest));
            while set.len() > MOST_URLS {
                set.pop_front();
            }
        }
        change
    }

    fn newest(&self, most: usize) -> UrlChange {
        let newest = |set: &LinkedHashSet<u64>| {
            set.iter().skip(set.len().saturating_sub(most)).copied().collect()
        };
        UrlChange {
            since: self.since,
            allowed: newest(&self.allowed),
            denied: newest(&self.denied),
        }
    }
}

impl Taint {
    /// `steps` are those of an earlier execution. The ones about taint are taken out.
    pub fn new(parent: Option<&Run>, steps: Option<&mut HashMap<String, Option<String>>>) -> Self {
        let parent = parent.filter(|parent| parent.kind() != Kind::Batch).cloned();
        let above = parent.as_ref().map(|parent| &parent.0.taint);
        let urls: Arc<Mutex<Urls>> = above.map(|above| above.urls.clone()).unwrap_or_default();
        let (own, below) = match steps {
            Some(steps) => {
                for (_, json) in steps.extract_if(|path, _| path.starts_with(URLS)) {
                    lock(&urls).add(parse(&json.unwrap_or_default()));
                }
                (steps.remove(TAINTED).is_some(), steps.remove(TAINTED_BELOW).is_some())
            }
            None => (above.is_some_and(Self::passes_down), false),
        };
        Self { parent, own: own.into(), below: below.into(), urls, ..Self::default() }
    }

    /// For a run on a remote worker. The server holds its URLs, and makes its fetches.
    pub fn remote(tainted: bool) -> Self {
        let urls = Urls { since: tainted.then(Utc::now), ..Urls::default() };
        Self { own: tainted.into(), urls: Arc::new(Mutex::new(urls)), ..Self::default() }
    }

    fn passes_down(&self) -> bool {
        self.own.load(SeqCst) || (self.below.load(SeqCst) && !self.isolates_children.load(SeqCst))
    }
}

fn parse(json: &str) -> UrlChange {
    serde_json::from_str(json).unwrap_or_default()
}

impl Run {
    /// Whether outside text may have steered what the run's model writes from now on.
    pub fn is_tainted(&self) -> bool {
        self.0.taint.own.load(SeqCst) || self.0.taint.below.load(SeqCst)
    }

    /// When outside text was first read, in this tree of runs or in one that it took over from.
    pub fn tainted_since(&self) -> Option<DateTime<Utc>> {
        lock(&self.0.taint.urls).since
    }

    pub fn taint(&self) {
        if self.0.taint.own.swap(true, SeqCst) {
            return;
        }
        self.save(TAINTED.into(), "true".into());
        for above in self.upwards().skip(1) {
            above.0.taint.below.store(true, SeqCst);
            above.save(TAINTED_BELOW.into(), "true".into());
        }
        self.add_urls(UrlChange { since: Some(Utc::now()), ..UrlChange::default() });
    }

    /// Says that no child is shown another's result, so that one's taint does not reach the next.
    pub fn isolate_children(&self) {
        self.0.taint.isolates_children.store(true, SeqCst);
    }

    pub fn may_fetch(&self, url: &str) -> bool {
        !self.is_tainted() || Address::parse(url).is_some_and(|url| self.is_allowed(&url))
    }

    /// Allows the URLs in a text that no outside text can have steered.
    pub fn allow_urls(&self, text: &str) {
        let allowed = addresses_in(text, true).iter().map(Address::digest).collect();
        self.add_urls(UrlChange { allowed, ..UrlChange::default() });
    }

    /// Allows exactly this URL, whatever characters it holds.
    pub fn allow_url(&self, url: &str) {
        let allowed = Address::parse(url).iter().map(Address::digest).collect();
        self.add_urls(UrlChange { allowed, ..UrlChange::default() });
    }

    /// Allows the URLs in a result, except those that the model itself has put there.
    pub fn allow_found(&self, result: &str, written: &Written) {
        let mut found = addresses_in(result, true);
        found.retain(|url| {
            let loose = url.loose();
            let is_echo = written.text.contains(&loose)
                || written.made_up.iter().any(|made_up| loose.starts_with(made_up))
                || lock(&self.0.taint.urls).denied.contains(&urls::digest(&loose));
            !is_echo
        });
        let allowed = found.iter().map(Address::digest).collect();
        self.add_urls(UrlChange { allowed, ..UrlChange::default() });
    }

    /// Allows the URLs of a search's hits, even where the query names their site. A URL that may
    /// be the query handed back, with data in it, is left to `allow_found`.
    pub fn allow_hits<'a>(&self, query: &str, hits: impl Iterator<Item = &'a str>) {
        let mut spelled_out = addresses_in(query, false);
        if !query.trim().contains(char::is_whitespace) {
            spelled_out.extend(Address::parse(query).filter(|url| !url.is_host()));
        }
        let spelled_out: Vec<_> = spelled_out.iter().map(Address::loose).collect();
        let allowed = hits
            .filter_map(Address::parse)
            .filter(|url| !url.has_query_or_login() && !spelled_out.contains(&url.loose()))
            .map(|url| url.digest())
            .collect();
        self.add_urls(UrlChange { allowed, ..UrlChange::default() });
    }

    /// Takes note of a call's arguments. While the run is not tainted, nothing in them matters.
    pub fn written(&self, arguments: &str) -> Written {
        if !self.is_tainted() {
            return Written::default();
        }
        let mut made_up = addresses_in(arguments, false);
        made_up.retain(|url| !self.is_allowed(url));
        Written {
            text: urls::loose(arguments),
            made_up: made_up.iter().map(Address::loose).collect(),
        }
    }

    /// Keeps any later result from allowing the URLs in arguments that a tool may have stored.
    pub fn deny_urls(&self, arguments: &str) {
        let mut made_up = addresses_in(arguments, true);
        made_up.retain(|url| !self.is_allowed(url));
        let denied = made_up.iter().map(|url| urls::digest(&url.loose())).collect();
        self.add_urls(UrlChange { denied, ..UrlChange::default() });
    }

    /// Takes over the taint and the URLs of earlier root runs, whose results this one will read.
    pub async fn inherit_taint(&self, store: &Store, earlier: Vec<RunId>) -> Result<(), RunError> {
        if earlier.is_empty() {
            return Ok(());
        }
        let mut urls = Urls::default();
        for json in store.peek(move |db| taint::urls_of(db, &earlier)).await? {
            urls.add(parse(&json));
        }
        self.inherit_urls(urls.newest(MOST_INHERITED));
        Ok(())
    }

    /// What a later run needs in order to take over from this one.
    pub fn newest_urls(&self) -> UrlChange {
        lock(&self.0.taint.urls).newest(MOST_INHERITED)
    }

    /// Takes over an earlier run's URLs and its taint, if it had any.
    pub fn inherit_urls(&self, urls: UrlChange) {
        if urls.since.is_some() {
            self.taint();
            self.add_urls(urls);
        }
    }

    /// Applies a step that a remote worker has recorded. False if the step is not about taint.
    pub(super) fn take_taint_step(&self, path: &str, json: &str) -> bool {
        if path == TAINTED {
            self.taint();
        } else if path.starts_with(URLS) {
            self.add_urls(parse(json));
        }
        path == TAINTED || path.starts_with(URLS)
    }

    fn is_allowed(&self, url: &Address) -> bool {
        lock(&self.0.taint.urls).allowed.contains(&url.digest())
    }

    fn add_urls(&self, change: UrlChange) {
        let mut urls = lock(&self.0.taint.urls);
        let was_clean = urls.since.is_none();
        let mut new = urls.add(change);
        // A run that cannot resume needs its URLs only in a later turn, and only if it is tainted.
        if !self.is_resumable() && was_clean {
            new = if new.since.is_some() { urls.newest(MOST_URLS) } else { UrlChange::default() };
        }
        if new.since.is_some() || !new.allowed.is_empty() || !new.denied.is_empty() {
            let json = ghostswarm_protocol::to_json(&new);
            let root = self.upwards().last().unwrap_or(self);
            root.save(format!("{URLS}{:016x}", urls::digest(&json)), json);
        }
    }

    /// This run, and those above it in its tree.
    fn upwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |run| run.0.taint.parent.as_ref())
    }

    fn save(&self, path: String, result: String) {
        if self.is_stored() || self.is_remote() {
            self.send(Command::Record { id: self.id().clone(), path, result });
        }
    }
}
