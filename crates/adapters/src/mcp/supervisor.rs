//! The task that keeps one server connected and its list of tools fresh. It alone owns the
//! connection; however it ends, the server is left marked as down.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use ghostswarm_protocol::ports::{Listing, RemoteTool};
use rmcp::{Peer, RoleClient};
use tokio::{
    select,
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    connection::{Connection, list_tools},
    failure,
    process::StderrTail,
    settings::{McpSettings, Transport},
};

/// How long a call waits for a server that is expected back.
pub const RESTART_WAIT: Duration = Duration::from_secs(10);
/// This is long enough for `npx` or `uvx` to download a server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(30);
const RESTART_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(MAX_RESTART_DELAY)
    .without_max_times();
/// A connection that lasted this long starts the back-off afresh.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// An idle HTTP server is checked this often, because nothing else would show that it has gone.
const HTTP_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// This bounds the work that a server can cause by announcing changes without end.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const MIN_CHECK_TIMEOUT: Duration = Duration::from_secs(10);

const STOPPED: &str = "it has been shut down";

pub struct State {
    pub listing: Listing,
    /// The peer that calls are sent to. It is absent while the server is down or being checked.
    pub peer: Option<Peer<RoleClient>>,
    /// Whether a call should wait for a peer when there is none.
    pub expected_soon: bool,
    pub first_attempt_ended: bool,
}

pub struct Shared {
    pub state: watch::Sender<State>,
    /// Asks for the tools to be listed again, which also shows whether the server is alive.
    pub check: Arc<Notify>,
    pub stop: CancellationToken,
    pub stopped: CancellationToken,
}

impl Shared {
    /// Starts a check of the server. Calls wait for its outcome, so that they are not sent into a
    /// dead connection.
    pub fn hold_calls_and_check(&self) {
        self.state.send_modify(|state| state.peer = None);
        self.check.notify_one();
    }

    fn mark_up(&self, peer: &Peer<RoleClient>, tools: Option<Vec<RemoteTool>>) {
        self.state.send_modify(|state| {
            let tools = tools.map_or_else(|| state.listing.tools.clone(), Arc::from);
            let listing = Listing { tools, down: None };
            *state = State {
                listing,
                peer: Some(peer.clone()),
                expected_soon: true,
                first_attempt_ended: true,
            };
        });
    }

    fn mark_down(&self, why: String, expected_soon: bool) {
        self.state.send_modify(|state| {
            let listing = Listing { tools: state.listing.tools.clone(), down: Some(why) };
            *state = State { listing, peer: None, expected_soon, first_attempt_ended: true };
        });
    }
}

pub fn start(settings: McpSettings) -> Arc<Shared> {
    let listing = Listing { down: Some("it is still starting".into()), ..Listing::default() };
    let state = State { listing, peer: None, expected_soon: true, first_attempt_ended: false };
    let shared = Arc::new(Shared {
        state: watch::Sender::new(state),
        check: Arc::default(),
        stop: CancellationToken::new(),
        stopped: CancellationToken::new(),
    });
    tokio::spawn(Supervisor { settings, shared: shared.clone(), up_since: None }.run());
    shared
}

struct Supervisor {
    settings: McpSettings,
    shared: Arc<Shared>,
    /// When the latest connection that worked was made.
    up_since: Option<Instant>,
}

impl Supervisor {
    async fn run(mut self) {
        let mut delays = RESTART_BACKOFF.build();
        loop {
            let (began, stderr) = (Instant::now(), StderrTail::new(&self.settings));
            let why = self.connect_and_serve(&stderr).await;
            let why = stderr.append_to(why).await;
            if self.shared.stop.is_cancelled() {
                return;
            }
            if self.up_since.is_some_and(|since| since >= began && since.elapsed() >= STABLE_AFTER)
            {
                delays = RESTART_BACKOFF.build();
            }
            let pause = delays.next().unwrap_or(MAX_RESTART_DELAY);
            if self.shared.state.borrow().listing.down.as_ref() != Some(&why) {
                tracing::warn!(server = self.settings.name, "MCP server is down: {why}");
            }
            self.shared.mark_down(why, self.up_since.is_some() && pause < RESTART_WAIT);
            if self.shared.stop.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
        }
    }

    /// Makes one connection and serves it. Returns the reason why it ended.
    async fn connect_and_serve(&mut self, stderr: &StderrTail) -> String {
        let opening = Connection::open(&self.settings.transport, &self.shared.check, stderr);
        let opened = self.shared.stop.run_until_cancelled(timeout(START_TIMEOUT, opening)).await;
        let (connection, tools) = match opened {
            Some(Ok(Ok(opened))) => opened,
            Some(Ok(Err(why))) => return why,
            Some(Err(_)) => {
                return format!("it did not answer within {START_TIMEOUT:?} of starting");
            }
            None => return STOPPED.into(),
        };
        tracing::info!(server = self.settings.name, tools = tools.len(), "MCP server is connected");
        self.up_since = Some(Instant::now());
        let peer = connection.peer.clone();
        self.shared.mark_up(&peer, Some(tools));
        let why = select! {
            () = connection.ended() => failure::closed(&self.settings.transport).into(),
            why = self.check_until_lost(&peer) => why,
            () = self.shared.stop.cancelled() => STOPPED.into(),
        };
        self.shared.state.send_modify(|state| state.peer = None);
        connection.close().await;
        why
    }

    async fn check_until_lost(&self, peer: &Peer<RoleClient>) -> String {
        let McpSettings { name, transport, timeout: call_limit } = &self.settings;
        // A server that does one thing at a time may be busy for as long as a call may take.
        let limit = MIN_CHECK_TIMEOUT.max(*call_limit);
        loop {
            select! {
                () = self.shared.check.notified() => {}
                () = sleep(HTTP_CHECK_INTERVAL), if matches!(transport, Transport::Http { .. }) => {}
            }
            match timeout(limit, list_tools(peer)).await {
                Ok(Ok(tools)) => self.shared.mark_up(peer, Some(tools)),
                Ok(Err(error)) => {
                    let why = failure::of_request(&error, transport);
                    if failure::is_lost(&error) {
                        return why;
                    }
                    tracing::warn!(server = name, "MCP server did not list its tools again: {why}");
                    self.shared.mark_up(peer, None);
                }
                Err(_) => return format!("it answered nothing for {limit:?}"),
            }
            sleep(MIN_CHECK_INTERVAL).await;
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.mark_down(STOPPED.into(), false);
        self.shared.stopped.cancel();
    }
}
