//! OpenAI's `/v1/embeddings` route.

use actix_web::{
    HttpRequest, HttpResponse, web,
    web::{Data, Payload},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_agents::runtime::{EmbeddingRequest, Embeddings};
use ghostswarm_protocol::{Extra, RunError, RunId, Tokens, excerpt};
use ghostswarm_runs::llm::PoolName;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    body,
    caller::Caller,
    error::ApiError,
    headers::RUN_HEADER,
    models::{AGENT_MODEL, model_name, unknown_model},
    turn::check_unknown_fields,
};
use crate::state::State;

/// OpenAI's own limits on one request.
const MAX_TEXTS: usize = 2048;
const MAX_TOKEN_IDS: usize = 300_000;

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({"model": "ghost", "input": "Hello"}))]
pub struct EmbeddingsRequest {
    /// `ghost` for memory's embedder, or the name or model of a node of pool `embedding`.
    model: Option<String>,
    input: EmbeddingsInput,
    encoding_format: Option<EncodingFormat>,
    /// The number of leading dimensions to keep of each vector.
    #[serde(default, deserialize_with = "body::count")]
    dimensions: Option<u32>,
    user: Option<String>,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    other: Extra,
}

/// A text or a list of texts. A text may be a list of `cl100k_base` tokens, as LangChain sends it.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "it must be a text, a list of texts, or lists of token ids")]
enum EmbeddingsInput {
    Text(String),
    Texts(Vec<String>),
    TokenList(Vec<u32>),
    TokenLists(Vec<Vec<u32>>),
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum EncodingFormat {
    Float,
    Base64,
}

#[derive(Serialize, ToSchema)]
pub struct EmbeddingList {
    object: &'static str,
    data: Vec<EmbeddingRow>,
    model: String,
    usage: EmbeddingUsage,
    ghost: EmbeddingRun,
}

#[derive(Serialize, ToSchema)]
struct EmbeddingRow {
    object: &'static str,
    index: usize,
    embedding: EncodedVector,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum EncodedVector {
    Numbers(Vec<f32>),
    /// The numbers as little-endian 32-bit floats, in base64.
    Base64(String),
}

#[derive(Serialize, ToSchema)]
struct EmbeddingUsage {
    prompt_tokens: Tokens,
    total_tokens: Tokens,
}

#[derive(Serialize, ToSchema)]
struct EmbeddingRun {
    run_id: RunId,
    warnings: Vec<String>,
}

/// Embed texts
#[utoipa::path(
    post, path = "/v1/embeddings", operation_id = "create_embeddings", tag = "Chat",
    request_body = EmbeddingsRequest, responses((status = 200, body = EmbeddingList))
)]
pub async fn create(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let params: EmbeddingsRequest = body::json(&caller, &request, payload).await?;
    check_unknown_fields(&params.other)?;
    let owner = caller.owner(params.user.as_deref())?;
    let on_node = is_on_node(&model_name(params.model), &state).await?;
    let texts = params.input.into_texts().await?;
    ApiError::first_invalid([
        ("input", texts.is_empty(), "must hold at least one text"),
        ("input", texts.iter().any(String::is_empty), "may not hold an empty text"),
        ("input", texts.len() > MAX_TEXTS, &format!("may hold at most {MAX_TEXTS} texts")),
        ("dimensions", params.dimensions == Some(0), "must be at least 1"),
    ])?;
    let dimensions = params.dimensions.map(|count| count as usize);
    let unknown = params.other.iter().filter(|(_, value)| !value.is_null());
    let warnings = unknown.map(|(name, _)| {
        format!("`{}` was left out, because embeddings take no such field here", excerpt(name, 80))
    });
    let warnings = warnings.collect();
    let asked =
        EmbeddingRequest { owner, trace: caller.trace, texts, on_node, dimensions, warnings };
    let (id, usage, result) = state.runtime.embed(asked).await?;
    let Embeddings { model, vectors, warnings } =
        result.map_err(|error| ApiError::from(error).of_run(id.clone()))?;

    let row = |(index, vector): (usize, Vec<f32>)| {
        let embedding = if params.encoding_format == Some(EncodingFormat::Base64) {
            let bytes: Vec<_> = vector.into_iter().flat_map(f32::to_le_bytes).collect();
            EncodedVector::Base64(BASE64_STANDARD.encode(bytes))
        } else {
            EncodedVector::Numbers(vector)
        };
        EmbeddingRow { object: "embedding", index, embedding }
    };
    let tokens = usage.prompt_tokens;
    let list = EmbeddingList {
        object: "list",
        data: vectors.into_iter().enumerate().map(row).collect(),
        model,
        usage: EmbeddingUsage { prompt_tokens: tokens, total_tokens: tokens },
        ghost: EmbeddingRun { run_id: id.clone(), warnings },
    };
    // Millions of numbers take a while to write out.
    let json = web::block(move || ghostswarm_protocol::to_json(&list)).await.map_err(lost)?;
    Ok(HttpResponse::Ok()
        .insert_header((RUN_HEADER, id.as_str()))
        .content_type("application/json")
        .body(json))
}

/// Returns whether the name stands for pool `embedding`, whose nodes all serve one model.
async fn is_on_node(model: &str, state: &State) -> Result<bool, ApiError> {
    if model == AGENT_MODEL {
        return Ok(false);
    }
    let mut names = vec![AGENT_MODEL.to_owned()];
    for served in state.runtime.served_models().await {
        if served.pool == PoolName::Embedding {
            names.extend(served.model.into_iter().chain([served.node.to_string()]));
        }
    }
    if names.iter().any(|name| name == model) {
        return Ok(true);
    }
    Err(unknown_model("embedding model", model, names))
}

impl EmbeddingsInput {
    async fn into_texts(self) -> Result<Vec<String>, ApiError> {
        let lists = match self {
            Self::Text(text) => return Ok(vec![text]),
            Self::Texts(texts) => return Ok(texts),
            Self::TokenList(tokens) => vec![tokens],
            Self::TokenLists(lists) => lists,
        };
        let too_long = lists.iter().map(Vec::len).sum::<usize>() > MAX_TOKEN_IDS;
        let why = format!("may hold at most {MAX_TOKEN_IDS} token ids");
        ApiError::first_invalid([("input", too_long, &why)])?;
        let decode = move || {
            let tokenizer = tiktoken_rs::cl100k_base_singleton();
            // A client that splits a long text by tokens may cut a character in two.
            let text = |tokens: &Vec<u32>| {
                Some(String::from_utf8_lossy(&tokenizer.decode_bytes(tokens).ok()?).into_owned())
            };
            lists.iter().map(text).collect::<Option<Vec<_>>>()
        };
        web::block(decode).await.map_err(lost)?.ok_or_else(|| {
            ApiError::invalid("input", "`input` holds a token id that `cl100k_base` does not have")
        })
    }
}

fn lost(_: actix_web::error::BlockingError) -> RunError {
    RunError::internal("a thread of the embeddings route stopped")
}
