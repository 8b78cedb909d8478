//! Tracks whether a run has read outside text, and which URLs it may fetch once it has.
//!
//! A run is tainted by a page, a search result, an MCP tool's result or a file that a tainted run
//! wrote. The taint passes up to the runs above it, which will read its result, and down to the
//! children that it starts afterwards.
//! One set of URLs serves a whole tree of runs, and each row of a batch is a tree of its own.
//!
//! Changes are recorded as steps under `taint/`, before the result that caused them. So a replay
//! and a later turn of the conversation can both read them back.

use std::sync::atomic::Ordering::SeqCst;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{RunError, RunId, lock};
use ghostswarm_store::{Store, taint};

use super::{
    command::RunCommand,
    handle::Run,
    state::RunState,
    taint_state::{
        MAX_INHERITED_URLS, MAX_URLS, TAINTED, TAINTED_BELOW, URLS_PREFIX, UrlChange, UrlSets,
        parse_change,
    },
    urls::{self, NormalUrl, find_urls},
};

/// The arguments that a tainted model wrote in a tool call. A URL from them that comes back in the
/// tool's result is only an echo, and is not allowed for that reason.
#[derive(Default)]
pub struct ModelArguments {
    text: String,
    /// The whole URLs in the text that were not allowed, and so may be the model's invention.
    invented: Vec<String>,
}

impl Run {
    /// Whether outside text may have steered what the run's model writes from now on.
    pub fn is_tainted(&self) -> bool {
        self.state.taint.own.load(SeqCst) || self.state.taint.below.load(SeqCst)
    }

    /// When outside text was first read, in this tree of runs or in one that it inherited from.
    pub fn tainted_since(&self) -> Option<DateTime<Utc>> {
        lock(&self.state.taint.urls).since
    }

    /// Marks the run, and through it its ancestors, as having read outside text.
    pub fn taint(&self) {
        if self.state.taint.own.swap(true, SeqCst) {
            return;
        }
        self.save_taint_step(&self.state, TAINTED.into(), "true".into());
        for ancestor in self.state.taint_lineage().skip(1) {
            ancestor.taint.below.store(true, SeqCst);
            self.save_taint_step(ancestor, TAINTED_BELOW.into(), "true".into());
        }
        self.add_urls(UrlChange { since: Some(Utc::now()), ..UrlChange::default() });
    }

    /// Declares that no child is shown another's result, so that one's taint does not reach the
    /// next.
    pub fn isolate_children(&self) {
        self.state.taint.isolates_children.store(true, SeqCst);
    }

    pub fn may_fetch(&self, url: &str) -> bool {
        !self.is_tainted() || NormalUrl::parse(url).is_some_and(|url| self.is_allowed(&url))
    }

    /// Allows the URLs in a text that no outside text can have steered.
    pub fn allow_urls(&self, text: &str) {
        let allowed = find_urls(text, true).iter().map(NormalUrl::digest).collect();
        self.add_urls(UrlChange { allowed, ..UrlChange::default() });
    }

    /// Allows exactly this URL, whatever characters it holds.
    pub fn allow_url(&self, url: &str) {
        let allowed = NormalUrl::parse(url).iter().map(NormalUrl::digest).collect();
        self.add_urls(UrlChange { allowed, ..UrlChange::default() });
    }

    /// Allows the URLs in a result, except those that the model itself has put there.
    pub fn allow_found(&self, result: &str, model_arguments: &ModelArguments) {
        let mut found = find_urls(result, true);
        found.retain(|url| {
            let fuzzy_form = url.fuzzy_form();
            let is_echo = model_arguments.text.contains(&fuzzy_form)
                || model_arguments.invented.iter().any(|invented| fuzzy_form.starts_with(invented))
                || lock(&self.state.taint.urls).denied.contains(&urls::digest(&fuzzy_form));
            !is_echo
        });
        let allowed = found.iter().map(NormalUrl::digest).collect();
        self.add_urls(UrlChange { allowed, ..UrlChange::default() });
    }

    /// Allows the URLs of a search's hits, even where the query names their site. A URL that may
    /// be an echo of the query, with data in it, is left to `allow_found`.
    pub fn allow_hits<'a>(&self, query: &str, hits: impl Iterator<Item = &'a str>) {
        let mut in_query = find_urls(query, false);
        if !query.trim().contains(char::is_whitespace) {
            in_query.extend(NormalUrl::parse(query).filter(|url| !url.is_host()));
        }
        let in_query: Vec<_> = in_query.iter().map(NormalUrl::fuzzy_form).collect();
        let allowed = hits
            .filter_map(NormalUrl::parse)
            .filter(|url| !url.has_query_or_login() && !in_query.contains(&url.fuzzy_form()))
            .map(|url| url.digest())
            .collect();
        self.add_urls(UrlChange { allowed, ..UrlChange::default() });
    }

    /// Prepares a tool call's arguments for `allow_found`. They matter only if the run is tainted.
    pub fn model_arguments(&self, arguments: &str) -> ModelArguments {
        if !self.is_tainted() {
            return ModelArguments::default();
        }
        let mut invented = find_urls(arguments, false);
        invented.retain(|url| !self.is_allowed(url));
        ModelArguments {
            text: urls::fuzzy_form(arguments),
            invented: invented.iter().map(NormalUrl::fuzzy_form).collect(),
        }
    }

    /// Keeps any later result from allowing the URLs in arguments that a tool may have stored.
    pub fn deny_urls(&self, arguments: &str) {
        let mut invented = find_urls(arguments, true);
        invented.retain(|url| !self.is_allowed(url));
        let denied = invented.iter().map(|url| urls::digest(&url.fuzzy_form())).collect();
        self.add_urls(UrlChange { denied, ..UrlChange::default() });
    }

    /// Inherits the taint and the URLs of earlier root runs, whose results this one will read.
    pub async fn inherit_taint(&self, store: &Store, earlier: Vec<RunId>) -> Result<(), RunError> {
        if earlier.is_empty() {
            return Ok(());
        }
        let mut urls = UrlSets::default();
        for json in store.read_committed(move |db| taint::urls_of(db, &earlier)).await? {
            urls.add(parse_change(&json));
        }
        self.inherit_urls(urls.newest(MAX_INHERITED_URLS));
        Ok(())
    }

    /// Returns what a later run needs in order to inherit from this one.
    pub fn newest_urls(&self) -> UrlChange {
        lock(&self.state.taint.urls).newest(MAX_INHERITED_URLS)
    }

    /// Inherits an earlier run's URLs and its taint, if it had any.
    pub fn inherit_urls(&self, urls: UrlChange) {
        if urls.since.is_some() {
            self.taint();
            self.add_urls(urls);
        }
    }

    /// Applies a step that a remote worker has recorded. Returns `false` if the step is not about
    /// taint.
    pub(super) fn apply_taint_step(&self, path: &str, json: &str) -> bool {
        if path == TAINTED {
            self.taint();
        } else if path.starts_with(URLS_PREFIX) {
            self.add_urls(parse_change(json));
        }
        path == TAINTED || path.starts_with(URLS_PREFIX)
    }

    fn is_allowed(&self, url: &NormalUrl) -> bool {
        lock(&self.state.taint.urls).allowed.contains(&url.digest())
    }

    fn add_urls(&self, change: UrlChange) {
        let mut urls = lock(&self.state.taint.urls);
        let was_clean = urls.since.is_none();
        let mut new = urls.add(change);
        // A run that cannot resume needs its URLs only in a later turn, and only if it is tainted.
        if !self.is_resumable() && was_clean {
            new = if new.since.is_some() { urls.newest(MAX_URLS) } else { UrlChange::default() };
        }
        if new.since.is_some() || !new.allowed.is_empty() || !new.denied.is_empty() {
            let json = ghostswarm_protocol::to_json(&new);
            let root = self.state.taint_lineage().last().unwrap_or(&self.state);
            self.save_taint_step(root, format!("{URLS_PREFIX}{:016x}", urls::digest(&json)), json);
        }
    }

    /// Records a step of `run`, which is this run or one of its ancestors.
    fn save_taint_step(&self, run: &RunState, path: String, result: String) {
        if run.is_stored() || self.is_remote() {
            self.send(RunCommand::Record { id: run.id.clone(), path, result });
        }
    }
}
