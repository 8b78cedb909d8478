//! The fuzz target for the bytes that a model server sends. `scripts/fuzz` runs it.

use std::collections::VecDeque;

use ghostswarm_net::sse::Decoder;
use ghostswarm_protocol::{Api, Prompt, Sampling, ports::ReplyEnd};
use reqwest::{StatusCode, header::HeaderMap};

use crate::{
    BaseUrl, Endpoint, api::Call, dialect::Dialect, error::ErrorResponse, registry::model_api,
    stream::with_usable_calls,
};

/// Reads the bytes as a reply of each API, and as an error. Asserts that the events are the same
/// however the bytes are split, and that tool calls have unique ids.
pub fn stream(bytes: &[u8]) -> Vec<ReplyEnd> {
    let whole = events([bytes]);
    assert_eq!(events(bytes.chunks(1)), whole);
    for data in whole.iter().map(Vec::as_slice).chain([bytes]) {
        let error = ErrorResponse::of(StatusCode::BAD_REQUEST, &HeaderMap::new(), data, None);
        assert!(error.output_cap(4096).max(error.output_within_rate_limit(4096)) < Some(4096));
        drop(error.into_error("", true));
    }
    let apis = [Api::Chat, Api::Responses, Api::Anthropic, Api::Gemini];
    apis.into_iter().filter_map(|api| decode(api, &whole, bytes)).collect()
}

fn decode(api: Api, events: &[Vec<u8>], bytes: &[u8]) -> Option<ReplyEnd> {
    let mut decoder = model_api(api).decoder(&Call {
        api,
        endpoint: &Endpoint::new(BaseUrl::try_from("http://host".to_owned()).ok()?),
        model: "model",
        prompt: &Prompt::default(),
        sampling: Sampling::default(),
        limit: 1,
        stream: true,
        dialect: &Dialect::default(),
    });
    let mut chunks = VecDeque::new();
    events.iter().for_each(|event| drop(decoder.event(event, &mut chunks)));
    drop(decoder.whole(bytes, &mut chunks));
    let ending = with_usable_calls(decoder.end(true).ok()?);
    for (at, call) in ending.tool_calls.iter().enumerate() {
        assert!(!call.id.is_empty() && ending.tool_calls[..at].iter().all(|it| it.id != call.id));
    }
    Some(ending)
}

fn events<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let (mut decoder, mut events) = (Decoder::default(), Vec::new());
    for bytes in reads {
        decoder.push(bytes, &mut events).expect("no input is that large");
    }
    decoder.finish(&mut events);
    events
}

#[test]
fn the_seed_reaches_its_tool_call() {
    let endings = stream(include_bytes!("../../../tests/fuzz/seeds/stream/events"));
    assert_eq!(endings[0].tool_calls[0].function.arguments, r#"{"a":1}"#);
}
