//! A decoder for server-sent events that accepts the malformed streams of real model servers.

/// No event of a chat stream comes near this.
const LARGEST_EVENT: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("sent an event of more than {LARGEST_EVENT} bytes")]
pub struct TooLarge;

/// Turns a stream of bytes, split anywhere, into the data of each event.
#[derive(Default)]
pub struct Decoder {
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8], events: &mut Vec<Vec<u8>>) -> Result<(), TooLarge> {
        for segment in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let second_half_of_crlf =
                std::mem::replace(&mut self.after_return, segment.ends_with(b"\r"))
                    && segment == b"\n";
            match segment {
                _ if second_half_of_crlf => {}
                [line @ .., b'\n' | b'\r'] => {
                    self.line.extend_from_slice(line);
                    self.end_line(events);
                }
                part => self.line.extend_from_slice(part),
            }
        }
        if self.line.len() + self.data.len() > LARGEST_EVENT { Err(TooLarge) } else { Ok(()) }
    }

    /// Ends the stream, and emits a last event that lacks its blank line.
    pub fn finish(&mut self, events: &mut Vec<Vec<u8>>) {
        self.end_line(events);
        self.end_line(events);
    }

    fn end_line(&mut self, events: &mut Vec<Vec<u8>>) {
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        // Older versions of llama.cpp send an error in a field of its own, followed by `[DONE]`.
        let value =
            line.strip_prefix(b"data:").or(line.strip_prefix(b"error:")).map(<[u8]>::trim_ascii);
        // Some servers leave out the blank line between events. No JSON value has `}` followed by
        // `{` or `[`, so that sequence starts a new event.
        let starts_another = self.data.ends_with(b"}") && matches!(value, Some([b'{' | b'[', ..]));
        if (line.is_empty() || starts_another) && !self.data.is_empty() {
            events.push(std::mem::take(&mut self.data));
        }
        self.data.extend_from_slice(value.unwrap_or_default());
        self.line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dialect_reads_the_same_wherever_it_is_cut() {
        let stream = "\u{feff}data: {\"a\":\"é\"}\r\n\r\n: ping\n\nevent: x\ndata:{\"b\":\r\ndata: 1}\n\ndata: {}\ndata: [DONE]".as_bytes();
        for size in 1..=stream.len() {
            let (mut decoder, mut events) = (Decoder::default(), Vec::new());
            stream.chunks(size).for_each(|chunk| decoder.push(chunk, &mut events).unwrap());
            decoder.finish(&mut events);
            assert_eq!(
                events,
                ["{\"a\":\"é\"}", "{\"b\":1}", "{}", "[DONE]"].map(str::as_bytes),
                "{size}"
            );
        }
    }
}
