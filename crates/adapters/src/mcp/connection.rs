//! One connection to a server, over either transport and either generation of the protocol.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use ghostswarm_net as net;
use ghostswarm_net::{Headers, Secret};
use ghostswarm_protocol::{excerpt, ports::RemoteTool};
use reqwest::Url;
use rmcp::{
    ClientHandler, Peer, RoleClient, ServiceError,
    model::{
        ClientCapabilities, ClientConfig, Implementation, PaginatedRequestParams, ProtocolVersion,
        SubscriptionFilter, Tool,
    },
    service::{
        ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, NotificationContext,
        RunningService, serve_client_with_lifecycle_and_ct,
    },
    transport::{
        StreamableHttpClientTransport, common::client_side_sse::ExponentialBackoff,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::Value;
use tokio::{sync::Notify, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    failure,
    process::{self, StderrTail},
    settings::{MAX_MESSAGE_BYTES, Transport},
};

const MAX_TOOLS: usize = 1000;
const MAX_PAGES: usize = 100;
const MAX_DESCRIPTION_CHARS: usize = 4000;
/// How often a broken event stream is resumed. Resuming does not repeat its call.
const MAX_RESUMES: usize = 3;
/// rmcp closes a child's input, and sends SIGTERM and then SIGKILL three seconds apart.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    pub peer: Peer<RoleClient>,
    ended: Shared<BoxFuture<'static, ()>>,
    end_on_drop: DropGuard,
}

impl Connection {
    /// Connects and lists the tools. `changed` is notified whenever the server says that its tools
    /// have changed.
    pub async fn open(
        transport: &Transport,
        changed: &Arc<Notify>,
        stderr: &StderrTail,
    ) -> Result<(Self, Vec<RemoteTool>), String> {
        let end = CancellationToken::new();
        let end_on_drop = end.clone().drop_guard();
        let handshake =
            |mode| handshake(transport, mode, ToolChangeHandler(changed.clone()), stderr, &end);
        // `initialize` goes first, since older servers hang or exit at a method they do not know.
        // A server that speaks only the stateless protocol refuses it properly.
        let (initialized, stateless) = match handshake(ClientLifecycleMode::Initialize).await? {
            Err(refusal @ ClientInitializeError::JsonRpcError(_)) => {
                let preferred_versions = vec![ProtocolVersion::LATEST];
                let second =
                    handshake(ClientLifecycleMode::Discover { preferred_versions }).await?;
                (second.map_err(|_| refusal), true)
            }
            first => (first, false),
        };
        let service = initialized.map_err(|error| failure::of_handshake(&error, transport))?;
        let peer = service.peer().clone();
        // Disable the cache, because listing the tools is also the check that the server is alive.
        peer.set_response_cache_config(ClientCacheConfig::disabled()).await;
        if stateless {
            subscribe(&peer, changed.clone(), end).await;
        }
        let tools = list_tools(&peer).await.map_err(|error| {
            format!("it did not list its tools: {}", failure::of_request(&error, transport))
        })?;
        let ended = service.waiting().map(drop).boxed().shared();
        Ok((Self { peer, ended, end_on_drop }, tools))
    }

    pub async fn ended(&self) {
        self.ended.clone().await;
    }

    pub async fn close(self) {
        drop(self.end_on_drop);
        let _ = timeout(CLOSE_TIMEOUT, self.ended).await;
    }
}

/// Starts the transport and does the handshake. The outer error means that the transport could not
/// be started.
async fn handshake(
    transport: &Transport,
    mode: ClientLifecycleMode,
    listener: ToolChangeHandler,
    stderr: &StderrTail,
    end: &CancellationToken,
) -> Result<Result<RunningService<RoleClient, ToolChangeHandler>, ClientInitializeError>, String> {
    let end = end.child_token();
    Ok(match transport {
        Transport::Stdio { command, args, env } => {
            let child = process::spawn(command, args, env, stderr)?;
            serve_client_with_lifecycle_and_ct(listener, child, mode, end).await
        }
        Transport::Http { url, key, headers } => {
            serve_client_with_lifecycle_and_ct(
                listener,
                http(url, key.as_ref(), headers)?,
                mode,
                end,
            )
            .await
        }
    })
}

/// Makes the HTTP transport. rmcp repeats a request only after a 404 for its session, which means
/// that the request was not run.
fn http(
    url: &Url,
    key: Option<&Secret>,
    headers: &Headers,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let mut resumes = ExponentialBackoff::default();
    resumes.max_times = Some(MAX_RESUMES);
    let headers = headers.map().iter().map(|(name, value)| (name.clone(), value.clone()));
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers.collect())
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES);
    config.retry_config = Arc::new(resumes);
    config.auth_header = key.map(|key| key.expose().to_owned());
    Ok(StreamableHttpClientTransport::with_client(net::client(url)?, config))
}

/// Subscribes to changes of the tool list, which a stateless server announces only on request. A
/// server that refuses is still usable.
async fn subscribe(peer: &Peer<RoleClient>, changed: Arc<Notify>, end: CancellationToken) {
    let announces =
        peer.peer_info().and_then(|info| info.capabilities.tools.as_ref()?.list_changed);
    let mut filter = SubscriptionFilter::new();
    filter.tools_list_changed = Some(true);
    if announces == Some(true)
        && let Ok(mut changes) = peer.listen(filter).await
    {
        tokio::spawn(end.run_until_cancelled_owned(async move {
            while let Ok(Some(_)) = changes.next().await {
                changed.notify_one();
            }
            changed.notify_one();
        }));
    }
}

/// Lists the server's tools, sorted by name and without duplicates.
pub async fn list_tools(peer: &Peer<RoleClient>) -> Result<Vec<RemoteTool>, ServiceError> {
    let (mut tools, mut cursor) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let request = PaginatedRequestParams::default().with_cursor(cursor);
        let page = peer.list_tools(Some(request)).await?;
        tools.extend(page.tools.into_iter().take(MAX_TOOLS - tools.len()).map(remote));
        cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
        if cursor.is_none() || tools.len() == MAX_TOOLS {
            break;
        }
    }
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    tools.dedup_by(|a, b| a.name == b.name);
    Ok(tools)
}

fn remote(tool: Tool) -> RemoteTool {
    let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
    RemoteTool {
        description: excerpt(description.trim(), MAX_DESCRIPTION_CHARS),
        name: tool.name.into_owned(),
        parameters: Value::Object(Arc::unwrap_or_clone(tool.input_schema)),
        read_only: tool.annotations.is_some_and(|hints| hints.read_only_hint == Some(true)),
    }
}

/// The client's side of the protocol. It offers a server no sampling, roots or elicitation.
struct ToolChangeHandler(Arc<Notify>);

impl ClientHandler for ToolChangeHandler {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }

    fn get_info(&self) -> ClientConfig {
        let us = Implementation::new("ghostswarm", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }
}
