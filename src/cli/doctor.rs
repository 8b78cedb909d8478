//! `ghostswarm doctor`.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use futures_util::{StreamExt, future::join_all};
use ghostswarm_adapters::{
    docker::Docker,
    mcp::{McpServer, McpSettings},
    nats,
    nats::NatsSettings,
};
use ghostswarm_agents::cluster::{ServerProbe, probe_server};
use ghostswarm_protocol::{
    Message, Prompt, Role, SpeechParams, ToolDeclaration,
    ports::{ChatModel, ContainerEngine, ModelError, ModelErrorKind, ReplyChunk, ToolServer},
};
use ghostswarm_runs::{
    llm::{PoolName, TRUNCATION_ADVICE, ToolCalls},
    sandbox::SandboxSettings,
};
use ghostswarm_server::{slack, slack::SlackSettings};
use ghostswarm_store as store;
use serde::Serialize;
use tokio::time::timeout;

use crate::{
    config::{Config, ConfigSources, Node},
    data_dir::DataDir,
    wiring::{model_client, speech},
};

/// This is long enough for a server to load its model.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const TEST_TOKENS: u64 = 16;
const SMALL_WINDOW: u64 = 16_384;

#[derive(Args)]
pub struct Doctor {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    status: Level,
    message: String,
}

impl Finding {
    fn of(check: impl Into<String>, result: Result<String>) -> Self {
        let (status, message) = result.map_or_else(
            |error| (Level::Failed, format!("{error:#}")),
            |message| (Level::Ok, message),
        );
        Self { check: check.into(), status, message }
    }

    fn warning(check: impl Into<String>, message: impl Into<String>) -> Self {
        Self { check: check.into(), status: Level::Warning, message: message.into() }
    }
}

impl Doctor {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<ExitCode> {
        let config = sources.load();
        let file = sources.file.display();
        let about_file = if sources.file.exists() {
            format!("{file} is valid")
        } else {
            format!("there is no {file}, so the defaults apply")
        };
        let mut findings = vec![
            Finding::of("config", config.clone().map(|_| about_file).map_err(Into::into)),
            Finding::of("data folder", data_folder(&data_dir)),
        ];
        if let Ok(config) = &config {
            let (models, docker, servers) = tokio::join!(
                models(config),
                docker(&config.sandbox),
                join_all(config.mcp_servers.iter().map(|server| mcp_server(server, config)))
            );
            findings.extend(models.into_iter().chain([docker]).chain(servers));
            let speech_program = test_speech_program(config).await;
            findings.extend(speech_program.map(|state| Finding::of("speech.command", state)));
            if let Some(cluster) = &config.cluster {
                findings.push(nats(&cluster.nats).await);
            }
            if let Some(settings) = &config.slack {
                findings.push(slack(settings).await);
            }
        }

        let healthy = findings.iter().all(|finding| finding.status != Level::Failed);
        let mut out = io::stdout();
        if self.json {
            writeln!(out, "{}", serde_json::json!({"ok": healthy, "checks": findings}))?;
        } else {
            for Finding { check, status, message } in findings {
                let mark = match status {
                    Level::Ok => "ok",
                    Level::Warning => "warning",
                    Level::Failed => "FAILED",
                };
                writeln!(out, "{mark:<8}{check}: {message}")?;
            }
        }
        Ok(ExitCode::from(if config.is_err() { 2 } else { u8::from(!healthy) }))
    }
}

fn data_folder(data_dir: &DataDir) -> Result<String> {
    let server = data_dir
        .lock_for_start()?
        .running_server()?
        .map(|server_info| format!("; the server at {} holds it", server_info.url))
        .unwrap_or_default();
    data_dir.stored_key()?;
    let (folder, database) = (data_dir.0.display(), data_dir.database());
    if !database.exists() {
        return Ok(format!("{folder} is writable, and holds no database yet"));
    }
    let format = store::inspect(&database).with_context(|| {
        format!(
            "{} cannot be used; keep it, and give another --data-dir meanwhile",
            database.display()
        )
    })?;
    Ok(format!("{folder} holds a sound database of format {format}{server}"))
}

/// Checks the Docker engine. Everything but code execution works without one, so its absence is
/// only a warning.
async fn docker(SandboxSettings { enabled, image, .. }: &SandboxSettings) -> Finding {
    const CHECK: &str = "docker";
    if !enabled {
        return Finding::of(CHECK, Ok("the sandbox is off, so execute_code is not offered".into()));
    }
    match Docker::new(None).has_image(image).await {
        Ok(true) => {
            Finding::of(CHECK, Ok(format!("the engine answers, and has the image {image}")))
        }
        Ok(false) if image == ghostswarm_runs::sandbox::DEFAULT_IMAGE => Finding::warning(
            CHECK,
            format!(
                "the engine lacks the image {image}; the server will build it, which needs the internet once"
            ),
        ),
        Ok(false) => Finding::warning(
            CHECK,
            format!(
                "the engine lacks the image {image}, so execute_code waits for the server to pull it; or run: docker pull {image}"
            ),
        ),
        Err(error) => Finding::warning(CHECK, format!("execute_code is not offered: {error}")),
    }
}

async fn nats(settings: &NatsSettings) -> Finding {
    const CHECK: &str = "NATS";
    let (broker, version) = match nats::probe(settings).await {
        Ok(probed) => probed,
        Err(error) => return Finding::of(CHECK, Err(error)),
    };
    let (found, name) =
        (format!("{} runs {version} with JetStream", settings.address()), &settings.name);
    match probe_server(&broker).await {
        ServerProbe::Server(workers) => Finding::of(
            CHECK,
            Ok(format!("{found}, and the server of cluster `{name}` has {workers} remote workers")),
        ),
        ServerProbe::NoServer => {
            Finding::warning(CHECK, format!("{found}, but no server of cluster `{name}` answers"))
        }
        ServerProbe::Incompatible(why) => {
            Finding::of(CHECK, Err(anyhow!("the server of cluster `{name}` is refused: {why}")))
        }
    }
}

async fn slack(settings: &SlackSettings) -> Finding {
    const CHECK: &str = "Slack";
    match slack::check_login(&settings.login).await {
        Ok(found) if settings.users.is_empty() => Finding::warning(
            CHECK,
            format!("{found}, but `slack.users` is empty, so nobody is answered"),
        ),
        found => Finding::of(CHECK, found),
    }
}

async fn mcp_server(settings: &McpSettings, config: &Config) -> Finding {
    let server = McpServer::start(settings.clone());
    server.until_started().await;
    let listing = server.listing();
    server.shut_down().await;
    let prefix = format!("{}__", settings.name);
    let is_listed = |name: &str| {
        name.ends_with('*')
            || listing
                .tools
                .iter()
                .any(|tool| tool.name.replace('.', "_") == name.replace('.', "_"))
    };
    let rules = config.tools.approve.iter().chain(&config.tools.disabled);
    let state = match (
        &listing.down,
        rules.filter_map(|rule| rule.strip_prefix(&prefix)).find(|name| !is_listed(name)),
    ) {
        (Some(why), _) => Err(anyhow!("{why}")),
        (None, Some(name)) => Err(anyhow!(
            "`[tools]` names {prefix}{name}, and it has no such tool, so that rule guards nothing"
        )),
        (None, None) => Ok(format!("it has {} tools", listing.tools.len())),
    };
    Finding::of(format!("MCP server {}", settings.name), state)
}

async fn models(config: &Config) -> Vec<Finding> {
    if config.nodes.is_empty() {
        return [builtin(&config.builtin.model)].into_iter().chain(embedder(config)).collect();
    }
    let has_usd_limit =
        config.budget.usd.is_some() || config.keys.iter().any(|key| key.table.limits().on_money());
    let mut findings: Vec<_> = join_all(config.nodes.iter().map(|each| node(each, has_usd_limit)))
        .await
        .into_iter()
        .flatten()
        .collect();
    if config.nodes.iter().all(|node| node.table.pool != PoolName::Main) {
        findings.push(Finding::warning(
            "nodes",
            "pool `main` has no node, so plain chat is refused; add one",
        ));
    }
    findings.extend(embedder(config));
    findings
}

#[cfg(feature = "builtin")]
fn embedder(config: &Config) -> Option<Finding> {
    use ghostswarm_local_models::{DEFAULT_EMBEDDER, Source};

    use crate::config::EmbedderName;

    let name = config.builtin.embedder.as_deref().unwrap_or(DEFAULT_EMBEDDER);
    let state = || Source::of_embedder(name)?.describe().map(|state| format!("{name} {state}"));
    (config.memory.enabled && config.memory.embedder(&config.nodes) == EmbedderName::Builtin)
        .then(|| Finding::of("built-in embedder", state()))
}

#[cfg(not(feature = "builtin"))]
fn embedder(_: &Config) -> Option<Finding> {
    None
}

async fn node(node: &Node, has_usd_limit: bool) -> Vec<Finding> {
    let (check, client) = (format!("node {}", node.name), model_client(node));
    if node.table.pool.is_media() {
        let state = timeout(CALL_TIMEOUT, probe_media_node(&*client, node, has_usd_limit)).await;
        return vec![Finding::of(check, state.unwrap_or_else(|_| Err(anyhow!("gave no reply"))))];
    }
    let started = Instant::now();
    let called = timeout(CALL_TIMEOUT, test_call(&*client, node)).await;
    let called = called.unwrap_or_else(|_| {
        Err(ModelError::new(ModelErrorKind::TimedOut, format!("gave no reply in {CALL_TIMEOUT:?}")))
    });
    let taken = started.elapsed();
    let (reports_usage, model_info) = match (called, client.model_info().await) {
        (Ok(reports_usage), Ok(model_info)) => (reports_usage, model_info),
        (Err(error), _) | (_, Err(error)) => return vec![Finding::of(check, Err(anyhow!(error)))],
    };
    let window = model_info
        .context_tokens
        .map_or("an unknown window".into(), |tokens| format!("a window of {tokens} tokens"));
    let warnings = [
        (
            node.table.pool != PoolName::Embedding
                && model_info.truncates
                && model_info.context_tokens.is_none_or(|tokens| tokens < SMALL_WINDOW),
            TRUNCATION_ADVICE,
        ),
        (!reports_usage, "it reports no usage, so its tokens are estimated"),
        (
            has_usd_limit && node.table.usd_per_million.or(model_info.price).is_none(),
            "it has no price, so runs under a money budget cannot use it; set `usd_per_million`",
        ),
    ];
    let warnings = warnings
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, message)| Finding::warning(&check, message));
    [Finding::of(
        &check,
        Ok(format!("{} answered in {taken:.1?}, with {window}", model_info.model)),
    )]
    .into_iter()
    .chain(warnings)
    .collect()
}

/// Probes a speech or image node without calling its model, because even a test call would be
/// billed.
async fn probe_media_node(
    client: &dyn ChatModel,
    node: &Node,
    has_usd_limit: bool,
) -> Result<String> {
    let model = client.probe().await?.model;
    let unpriced = node
        .table
        .media()
        .modalities
        .into_iter()
        .filter(|(_, price)| has_usd_limit && price.is_none());
    let advice = unpriced.map(|(modality, _)| {
        format!(". Runs under a money budget need its `{}`", modality.price_key())
    });
    Ok(format!("it can be reached; {model} was not called{}", advice.collect::<String>()))
}

/// Has the program of `speech.command` say one word, if there is such a program.
async fn test_speech_program(config: &Config) -> Option<Result<String>> {
    let params = SpeechParams { text: "Hello.".into(), options: Default::default() };
    let spoken = speech::speech_program(config)?.speak(&params).await;
    Some(spoken.map(|_| "it speaks".into()).map_err(Into::into))
}

/// Makes one short call, and returns whether the server reported usage.
async fn test_call(client: &dyn ChatModel, node: &Node) -> Result<bool, ModelError> {
    if node.table.pool == PoolName::Embedding {
        return Ok(client.embed(&["OK".into()]).await?.tokens.is_some());
    }
    // Some models refuse a system message or tools, so the call has both, as a chat's does.
    let messages = [(Role::System, "Be brief."), (Role::User, "Say OK.")];
    let mut prompt = Prompt::of(messages.map(|(role, text)| Message::new(role, text)).into());
    let tool_calls = node.table.tool_calls;
    if matches!(tool_calls, ToolCalls::Auto | ToolCalls::Native) {
        let schema =
            serde_json::json!({"type": "object", "properties": {"city": {"type": "string"}}});
        prompt.tools.push(ToolDeclaration::server_tool("weather", "Gives the weather.", &schema));
    }
    match reports_usage(client, &prompt).await {
        // A chat would go on to describe its tools in the prompt.
        Err(error)
            if error.kind == ModelErrorKind::ToolsUnsupported && tool_calls == ToolCalls::Auto =>
        {
            prompt.tools.clear();
            reports_usage(client, &prompt).await
        }
        result => result,
    }
}

async fn reports_usage(client: &dyn ChatModel, prompt: &Prompt) -> Result<bool, ModelError> {
    let mut chunks = client.call(prompt, TEST_TOKENS).await?;
    while let Some(chunk) = chunks.next().await {
        if let ReplyChunk::End(ending) = chunk? {
            return Ok(ending.usage.is_some());
        }
    }
    Err(ModelError::new(ModelErrorKind::BadReply, "ended its reply halfway"))
}

#[cfg(feature = "builtin")]
fn builtin(name: &str) -> Finding {
    const CHECK: &str = "built-in model";
    let state = ghostswarm_local_models::Source::of(name).and_then(|source| source.describe());
    match state {
        Ok(state) => Finding::warning(
            CHECK,
            format!(
                "{name} {state}. It is only for trying things out; connect a model server with --upstream-url"
            ),
        ),
        Err(error) => Finding::of(CHECK, Err(error)),
    }
}

#[cfg(not(feature = "builtin"))]
fn builtin(name: &str) -> Finding {
    Finding::of(
        "nodes",
        Err(anyhow!("none is configured, and this build cannot run {name}; give --upstream-url")),
    )
}
