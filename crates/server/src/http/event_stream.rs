//! Writing server-sent events, with keep-alive comments.

use std::{convert::Infallible, task::Poll, time::Duration};

use actix_web::{HttpResponse, HttpResponseBuilder, http::header, web::Bytes};
use futures_util::{Stream, StreamExt, stream};
use ghostswarm_protocol::RunId;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::headers::RUN_HEADER;

/// The keep-alive interval. Proxies close idle connections, so a stream is never silent for twice
/// this long.
pub const KEEP_ALIVE: Duration = Duration::from_secs(3);

/// Appends one event's data, and the blank line that ends it.
pub fn data(out: &mut Vec<u8>, value: &impl Serialize) {
    out.extend_from_slice(b"data: ");
    serde_json::to_writer(&mut *out, value).expect("our types have only string keys");
    out.extend_from_slice(b"\n\n");
}

pub fn respond(run: &RunId, events: impl Stream<Item = Vec<u8>> + 'static) -> HttpResponse {
    let mut events = Box::pin(events);
    let mut ticks = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut silent = true;
    let body = stream::poll_fn(move |cx| {
        if let Poll::Ready(event) = events.poll_next_unpin(cx) {
            silent = false;
            return Poll::Ready(event.map(Bytes::from));
        }
        while ticks.poll_tick(cx).is_ready() {
            if std::mem::replace(&mut silent, true) {
                return Poll::Ready(Some(Bytes::from_static(b": keep-alive\n\n")));
            }
        }
        Poll::Pending
    });
    unbuffered(&mut HttpResponse::Ok())
        .insert_header((RUN_HEADER, run.as_str()))
        .streaming(body.map(Ok::<_, Infallible>))
}

/// Sets the headers that stop caches and proxies from buffering an event stream.
pub fn unbuffered(response: &mut HttpResponseBuilder) -> &mut HttpResponseBuilder {
    response
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header(("x-accel-buffering", "no"))
}
