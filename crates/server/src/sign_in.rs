//! The one-time code in the sign-in link that `serve` prints.
//!
//! That output often ends up in a log, so the link holds a short-lived code instead of a key.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use ghostswarm_net::Secret;
use ghostswarm_protocol::lock;
use subtle::ConstantTimeEq;

pub const CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);

/// Holds the one sign-in code that is currently valid, if there is one.
#[derive(Default)]
pub struct SignInCodes(Mutex<Option<IssuedCode>>);

struct IssuedCode {
    code: String,
    key: Secret,
    expires: Instant,
}

impl SignInCodes {
    /// Creates a code that can be exchanged for `key` once. It replaces any earlier code.
    pub fn offer(&self, key: Secret, now: Instant) -> Result<String, getrandom::Error> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        let code = hex::encode(bytes);
        *lock(&self.0) = Some(IssuedCode { code: code.clone(), key, expires: now + CODE_LIFETIME });
        Ok(code)
    }

    /// Uses up a code, and returns its key unless the code is wrong or has expired.
    pub(crate) fn redeem(&self, code: &str, now: Instant) -> Option<Secret> {
        let is_right = |offer: &mut IssuedCode| offer.code.as_bytes().ct_eq(code.as_bytes()).into();
        let offer = lock(&self.0).take_if(is_right)?;
        (now < offer.expires).then_some(offer.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_and_only_for_minutes() {
        let (sign_in, key, start) =
            (SignInCodes::default(), Secret::new("k").unwrap(), Instant::now());
        let code = sign_in.offer(key.clone(), start).unwrap();
        assert_eq!(sign_in.redeem("wrong", start), None);
        assert_eq!(sign_in.redeem(&code, start + CODE_LIFETIME / 2), Some(key.clone()));
        assert_eq!(sign_in.redeem(&code, start + CODE_LIFETIME / 2), None);

        let code = sign_in.offer(key, start).unwrap();
        assert_eq!(sign_in.redeem(&code, start + CODE_LIFETIME), None);
    }
}
