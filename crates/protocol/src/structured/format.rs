//! A request's `response_format`: compiles it, describes it to a model, and validates replies.

use std::sync::{Arc, LazyLock, Mutex};

use hashlink::LruCache;
use serde_json::Value;

use super::{
    finding,
    schema::{MAX_DEPTH, Schema, depth},
};
use crate::{Prompt, RunError, Sampling, lock};

const ANY_OBJECT: &str = include_str!("../../prompts/json_object.md");
const BY_SCHEMA: &str = include_str!("../../prompts/json_schema.md");
const PARAM: &str = "response_format";
const MAX_SCHEMA_BYTES: usize = 64_000;
const CACHED_SCHEMAS: usize = 16;

/// Compiled schemas by their text. Every worker of every row of a batch uses the same schema.
static COMPILED: LazyLock<Mutex<LruCache<String, Arc<Schema>>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(CACHED_SCHEMAS)));

/// What a reply must be: valid against a schema, or without one any JSON object.
#[derive(Clone)]
pub struct Format(Option<Arc<Schema>>);

impl Format {
    /// Returns the format that `sampling` asks for, or `None` for plain text.
    pub async fn of(sampling: &Sampling) -> Result<Option<Self>, RunError> {
        let Some(asked) = sampling.response_format.as_ref().filter(|_| sampling.structured())
        else {
            return Ok(None);
        };
        let why = match (asked["type"].as_str(), schema_in(asked)) {
            (Some("json_schema" | "json_object"), Some(schema)) => match compiled(schema).await? {
                Ok(schema) => return Ok(Some(Self(Some(schema)))),
                Err(why) => format!("has a schema that cannot be used: {why}"),
            },
            (Some("json_object"), None) => return Ok(Some(Self(None))),
            (Some("json_schema"), None) => {
                r#"needs a schema, as in {"type": "json_schema", "json_schema": {"name": "…", "schema": {…}}}"#.into()
            }
            _ => "must be an object whose `type` is `json_schema`, `json_object` or `text`".into(),
        };
        Err(RunError::invalid(PARAM, format!("`{PARAM}` {why}")))
    }

    /// Returns the format for a schema. The inner error says why the schema cannot be used.
    pub async fn by_schema(schema: &Value) -> Result<Result<Self, String>, RunError> {
        Ok(compiled(schema).await?.map(|schema| Self(Some(schema))))
    }

    /// Returns the reply's last valid JSON as it is written there, or why there is none.
    pub async fn read(&self, reply: &str, truncated: bool) -> Result<String, String> {
        let (format, reply) = (self.clone(), reply.to_owned());
        let read = move || {
            let mut best_error = None;
            for found in finding::json_in(&reply, truncated).into_iter().rev() {
                match found.value.and_then(|value| format.check(&value)) {
                    Ok(()) => return Ok(found.text.to_owned()),
                    // Report the error of the longest candidate, which is most likely the intended
                    // answer.
                    Err(why) => best_error = best_error.max(Some((found.text.len(), why))),
                }
            }
            Err(match best_error {
                _ if truncated => "it ran out of output tokens".into(),
                Some((_, why)) => why,
                None => "it holds no JSON".into(),
            })
        };
        run_blocking(read).await.map_err(|error| error.message)?
    }

    /// Refuses fields to vote on that the schema does not declare.
    pub fn check_fields(&self, names: &[String]) -> Result<(), RunError> {
        let Some(schema) = &self.0 else { return Ok(()) };
        let Some(name) = names.iter().find(|name| !schema.declares(name)) else {
            return Ok(());
        };
        let (name, known) =
            (crate::excerpt(name, 80), crate::excerpt(&schema.property_names(), 600));
        let message = format!(
            "`vote_on` names `{name}`, which is not in the schema; its fields are: {known}"
        );
        Err(RunError::invalid("vote_on", message))
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        match &self.0 {
            _ if depth(value) > MAX_DEPTH => {
                Err(format!("it is nested more than {MAX_DEPTH} levels deep"))
            }
            Some(schema) => schema.check(value),
            None if value.is_object() => Ok(()),
            None => Err("it is not a JSON object".into()),
        }
    }
}

/// Returns the prompt with its format described in the system message, for a server that does not
/// enforce formats.
pub fn described(prompt: &Prompt) -> Prompt {
    let mut described = prompt.clone();
    match prompt.sampling.response_format.as_ref().and_then(schema_in) {
        Some(schema) => described.instruct(&format!("{BY_SCHEMA}{schema}")),
        None => described.instruct(ANY_OBJECT.trim_end()),
    }
    described
}

/// Returns the schema in a `response_format`. llama.cpp's clients put it directly under `schema`.
pub fn schema_in(asked: &Value) -> Option<&Value> {
    [&asked["json_schema"]["schema"], &asked["schema"]].into_iter().find(|each| !each.is_null())
}

async fn compiled(schema: &Value) -> Result<Result<Arc<Schema>, String>, RunError> {
    let text = crate::to_json(schema);
    if text.len() > MAX_SCHEMA_BYTES {
        let bytes = text.len();
        return Ok(Err(format!("it has {bytes} bytes, and may have {MAX_SCHEMA_BYTES}")));
    }
    if let Some(known) = lock(&COMPILED).get(&text) {
        return Ok(Ok(known.clone()));
    }
    let schema = schema.clone();
    let compiled = run_blocking(move || Schema::compile(schema)).await?.map(Arc::new);
    Ok(compiled.inspect(|schema| drop(lock(&COMPILED).insert(text, schema.clone()))))
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, RunError> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|_| RunError::internal("the schema's validator panicked"))
}
