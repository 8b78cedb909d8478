//! Asks a server for its model, slots and context window, and caches the answer. This costs no
//! tokens.

use std::{sync::Mutex, time::Duration};

use ghostswarm_net as net;
use ghostswarm_protocol::{
    lock,
    ports::{ModelError, ModelErrorKind, ModelInfo},
};
use reqwest::{Method, Url};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::{client::Client, registry::model_api};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);
const LARGEST_LIST: usize = 8 << 20;
const MODELS_LISTED: usize = 30;

#[derive(Clone)]
pub(crate) struct ServerInfo {
    pub model_info: ModelInfo,
    is_ollama: bool,
    pub is_llama_cpp: bool,
    /// When to ask again. This is set if the server may be able to tell more later.
    stale_at: Option<Instant>,
    ask_after_reply: bool,
}

impl ServerInfo {
    /// Whether the server runs the model itself, and stops writing when its client leaves. Ollama
    /// passes a model whose tag ends in `cloud` on to a paid service.
    pub fn stops_when_dropped(&self) -> bool {
        self.is_llama_cpp || self.is_ollama && !self.model_info.model.ends_with("cloud")
    }
}

#[derive(Default)]
pub(crate) struct Discovery {
    info: Mutex<Option<ServerInfo>>,
    asking: tokio::sync::Mutex<()>,
}

impl Discovery {
    pub fn known(&self) -> Option<ServerInfo> {
        lock(&self.info).clone()
    }

    /// Records a reply. The server is then up and its model loaded, so it may report what it did
    /// not before. Ollama reports its window only then.
    pub fn note_reply(&self) {
        if let Some(info) = lock(&self.info).as_mut().filter(|info| info.ask_after_reply) {
            info.stale_at = Some(Instant::now());
        }
    }

    pub fn invalidate(&self) {
        lock(&self.info).iter_mut().for_each(|info| info.stale_at = Some(Instant::now()));
    }

    pub async fn model_info(&self, client: Client<'_>) -> Result<ModelInfo, ModelError> {
        let fresh =
            || self.known().filter(|info| info.stale_at.is_none_or(|at| Instant::now() < at));
        if let Some(info) = fresh() {
            return Ok(info.model_info);
        }
        let _turn = self.asking.lock().await;
        let info = match fresh() {
            Some(info) => info,
            None => Box::pin(ask(client)).await?,
        };
        Ok(lock(&self.info).insert(info).model_info.clone())
    }
}

async fn ask(client: Client<'_>) -> Result<ServerInfo, ModelError> {
    // The list is in the form of the node's own API, also when a call needs another.
    let client = Client { api: client.endpoint.api, ..client };
    let (url, api) = (&client.endpoint.url, model_api(client.api));
    let native = async |route: &str| {
        if url.is_hosted() {
            Value::Null
        } else {
            get(client, url.native(route)).await.unwrap_or_default()
        }
    };
    let (models, llama_cpp, ollama) = tokio::join!(
        get(client, url.route(client.api, api.models_route())),
        native("/props"),
        native("/api/ps")
    );
    let models = models.map(|list| api.models(&list));
    let unanswered =
        models.as_ref().is_err_and(|error| error.kind != ModelErrorKind::Misconfigured);
    let down = models.as_ref().is_err_and(|error| {
        matches!(
            error.kind,
            ModelErrorKind::Unreachable
                | ModelErrorKind::Unavailable { .. }
                | ModelErrorKind::Busy { .. }
        )
    });
    let model = match client.endpoint.model.as_deref().or(url.deployment()) {
        Some(model) => model.to_owned(),
        None => only_model(models.as_ref().map_err(|error| ModelError {
            message: format!("has no `model` in the config (or --model), and when asked for its models it {error}"),
            ..error.clone()
        })?)?,
    };
    let is_named = |name: &str| name == model || name.strip_suffix(":latest") == Some(&model);
    // Anthropic lists a model only under its dated name.
    let is_dated = |name: &str| {
        let date = name.strip_prefix(model.as_str()).and_then(|rest| rest.strip_prefix('-'));
        date.is_some_and(|date| date.len() == 8 && date.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let models = models.unwrap_or_default();
    let listed = models.iter().find(|info| is_named(&info.model));
    let listed =
        listed.or(models.iter().find(|info| is_dated(&info.model))).cloned().unwrap_or_default();
    let mut loaded = ollama["models"].as_array().into_iter().flatten();
    let loaded = loaded.find(|entry| entry["name"].as_str().is_some_and(is_named));
    let windows = [
        &llama_cpp["default_generation_settings"]["n_ctx"],
        &loaded.unwrap_or(&Value::Null)["context_length"],
    ];
    let positive = |value: &Value| value.as_u64().filter(|number| *number > 0);
    let is_ollama = ollama["models"].is_array() && ollama.get("data").is_none();
    let slots =
        positive(&llama_cpp["total_slots"]).map(|slots| slots as usize).or(is_ollama.then_some(1));
    let context_tokens = windows.into_iter().find_map(positive).or(listed.context_tokens);
    Ok(ServerInfo {
        model_info: ModelInfo { model, slots, context_tokens, truncates: is_ollama, ..listed },
        ask_after_reply: down || (is_ollama && context_tokens.is_none()),
        is_ollama,
        is_llama_cpp: llama_cpp["total_slots"].is_u64(),
        stale_at: (unanswered || is_ollama).then(|| Instant::now() + ASK_AGAIN_AFTER),
    })
}

fn only_model(models: &[ModelInfo]) -> Result<String, ModelError> {
    let ids: Vec<_> = models.iter().map(|info| info.model.as_str()).collect();
    let message = match ids[..] {
        [only] => return Ok(only.to_owned()),
        [] => "lists no model; load one, or name it with `model` or --model".to_owned(),
        _ => format!(
            "has {} models; name one with `model` or --model: {}",
            ids.len(),
            ids[..ids.len().min(MODELS_LISTED)].join(", ")
        ),
    };
    Err(ModelError::new(ModelErrorKind::Misconfigured, message))
}

async fn get(client: Client<'_>, url: Url) -> Result<Value, ModelError> {
    let time_limit =
        DISCOVERY_TIMEOUT.min(client.endpoint.timeout).min(client.endpoint.first_token_timeout);
    let exchange = async {
        let response = client
            .request(Method::GET, url)?
            .send()
            .await
            .map_err(|error| client.network_error(error))?;
        if !response.status().is_success() {
            return Err(client.read_error(response).await.into_listing_error());
        }
        let (body, _) = net::read_at_most(response, LARGEST_LIST).await.unwrap_or_default();
        serde_json::from_slice(&body).map_err(|_| {
            ModelError::new(
                ModelErrorKind::Misconfigured,
                "answered with something other than JSON; check its `url`",
            )
        })
    };
    timeout(time_limit, exchange).await.unwrap_or_else(|_| {
        Err(ModelError::new(ModelErrorKind::TimedOut, format!("stayed silent for {time_limit:?}")))
    })
}
