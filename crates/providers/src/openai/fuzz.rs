//! The fuzz target for the bytes that a model server sends. `scripts/fuzz` runs it.

use ghostswarm_net::sse::Decoder;
use ghostswarm_protocol::ports::ReplyEnd;
use reqwest::{StatusCode, header::HeaderMap};

use super::{
    assemble::{Assembler, Chunk},
    error_response::ErrorResponse,
};

/// Asserts that the events are the same however the bytes are split, and that tool calls have
/// unique ids.
pub fn stream(bytes: &[u8]) -> Option<ReplyEnd> {
    let whole = events([bytes]);
    assert_eq!(events(bytes.chunks(1)), whole);
    let mut assembler = Assembler::default();
    for event in whole.iter().map(Vec::as_slice).chain([bytes]) {
        match serde_json::from_slice::<Chunk>(event) {
            Ok(chunk) if !chunk.is_error() => assembler.add(chunk),
            _ => drop(
                ErrorResponse::of(StatusCode::BAD_REQUEST, &HeaderMap::new(), event, None)
                    .into_error("", false),
            ),
        }
    }
    let ending = assembler.end().ok()?;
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
    let ending = stream(include_bytes!("../../../../tests/fuzz/seeds/stream/events")).unwrap();
    assert_eq!(ending.tool_calls[0].function.arguments, r#"{"a":1}"#);
}
