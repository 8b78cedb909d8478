//! A caller's position in a distributed trace.

use serde::{Deserialize, Serialize};

/// The `traceparent` header of W3C Trace Context. It serialises as the header's text.
///
/// A run needs nothing else for its trace. Without this header, the trace id derives from the root
/// run's id, and a span id always derives from its run's id. So every process, and every attempt
/// after a crash, computes the same ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TraceParent {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    pub sampled: bool,
}

impl TraceParent {
    /// Returns `None` for a header that the standard says to ignore.
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.split('-');
        let mut next = |digits: usize| {
            let is_hex =
                |field: &&str| field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
            let field = fields.next().filter(|field| field.len() == digits).filter(is_hex)?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace, span, flags) = (next(2)?, next(32)?, next(16)? as u64, next(2)?);
        // Only a later version may have more fields.
        let is_whole = version != 0 || fields.next().is_none();
        (is_whole && version != 0xff && trace != 0 && span != 0).then_some(Self {
            trace: trace.to_be_bytes(),
            span: span.to_be_bytes(),
            sampled: flags & 1 == 1,
        })
    }
}

impl TryFrom<String> for TraceParent {
    type Error = &'static str;

    fn try_from(header: String) -> Result<Self, Self::Error> {
        Self::parse(&header).ok_or("not a traceparent")
    }
}

impl From<TraceParent> for String {
    fn from(TraceParent { trace, span, sampled }: TraceParent) -> Self {
        format!("00-{}-{}-0{}", hex::encode(trace), hex::encode(span), u8::from(sampled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_header_that_the_standard_allows_is_read() {
        let good = "00-000102030405060708090a0b0c0d0e0f-00000000000000ff-01";
        assert_eq!(TraceParent::parse(good).map(String::from).as_deref(), Some(good));
        let later = format!("07{}-more", &good[2..]);
        assert_eq!(TraceParent::parse(&later), TraceParent::parse(good));
        for bad in [
            format!("{good}-more"),
            format!("ff{}", &good[2..]),
            good.to_uppercase(),
            good.replace("00ff", "0000"),
            good.replace("-0000", "-+000"),
            good[..54].to_owned(),
            String::new(),
        ] {
            assert_eq!(TraceParent::parse(&bad), None, "{bad}");
        }
    }
}
