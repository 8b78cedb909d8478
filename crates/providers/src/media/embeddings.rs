//! Text embeddings, through `/embeddings`.

use ghostswarm_net as net;
use ghostswarm_protocol::ports::{Embedded, ModelError, ModelErrorKind};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use crate::{client::Client, discover::Discovery};

const LARGEST_REPLY: usize = 32 << 20;

#[derive(Deserialize)]
struct Reply {
    data: Vec<Row>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Row {
    index: Option<usize>,
    embedding: Vec<f32>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

pub async fn embed(
    client: Client<'_>,
    discovery: &Discovery,
    texts: &[String],
) -> Result<Embedded, ModelError> {
    let (model, endpoint) = (discovery.model_info(client).await?.model, client.endpoint);
    let mut body = endpoint.extra_body.clone();
    body.extend([("model".into(), json!(model)), ("input".into(), json!(texts))]);
    let request = client.request(Method::POST, client.openai_url("/embeddings"))?.json(&body);
    let call = async {
        let response = request.send().await.map_err(|error| client.network_error(error))?;
        if !response.status().is_success() {
            return Err(client.read_error(response).await.into_error(&model, false));
        }
        net::read_at_most(response, LARGEST_REPLY)
            .await
            .map_err(|error| client.network_error(error))
    };
    let silent = |_| {
        ModelError::new(
            ModelErrorKind::TimedOut,
            format!("sent no embeddings for {:?} (`timeout`)", endpoint.timeout),
        )
    };
    let (bytes, _) = timeout(endpoint.timeout, call).await.map_err(silent)??;
    let Reply { mut data, usage } = serde_json::from_slice(&bytes).map_err(|_| {
        ModelError::new(ModelErrorKind::BadReply, "gave a reply that is not a list of embeddings")
    })?;
    data.sort_by_key(|row| row.index);
    Ok(Embedded {
        vectors: data.into_iter().map(|row| row.embedding).collect(),
        tokens: usage.and_then(|usage| usage.prompt_tokens.or(usage.total_tokens)),
    })
}
