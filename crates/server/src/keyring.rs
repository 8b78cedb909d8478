//! The keys that may use the server, and their rate limits.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use ghostswarm_net::Secret;
use ghostswarm_protocol::lock;
use sha2::{Digest, Sha256};
use subtle::{ConditionallySelectable, ConstantTimeEq};

const MINUTE: Duration = Duration::from_secs(60);

/// An API key as the config defines it. `Access` explains the permissions.
pub struct KeySettings {
    pub secret: Secret,
    pub name: String,
    /// An admin key sees the runs and usage of every key.
    pub admin: bool,
    /// Every request with this key must name an end user.
    pub require_user: bool,
    pub personal: bool,
    pub memory: bool,
    pub requests_per_minute: Option<u32>,
}

/// An API key's permissions and rate limit. It holds only a hash of the key.
pub struct Access {
    pub name: Arc<str>,
    pub admin: bool,
    pub require_user: bool,
    /// The key stands for one person, so a chat that names no user is not anonymous.
    pub personal: bool,
    /// Whether the key's chats are remembered and may recall memories.
    pub memory: bool,
    pub requests_per_minute: Option<u32>,
    digest: [u8; 32],
    /// The times of the key's requests in the last minute.
    recent: Arc<Mutex<VecDeque<Instant>>>,
}

impl Access {
    /// Counts a request, or says how long until the key may make another.
    pub(crate) fn admit(&self, now: Instant) -> Result<(), Duration> {
        let Some(limit) = self.requests_per_minute else { return Ok(()) };
        let mut recent = lock(&self.recent);
        while recent.pop_front_if(|time| now - *time >= MINUTE).is_some() {}
        if let Some(next_to_expire) = recent.len().checked_sub(limit as usize) {
            return Err(MINUTE.saturating_sub(now - recent[next_to_expire]));
        }
        recent.push_back(now);
        Ok(())
    }
}

/// All the API keys that are in force.
#[derive(Default)]
pub struct Keyring(Vec<Arc<Access>>);

impl Keyring {
    /// Builds a keyring. Each key inherits its recent requests from `previous`, so that a reload
    /// does not reset a rate limit.
    pub fn new(keys: &[KeySettings], previous: &Self) -> Self {
        let access = |key: &KeySettings| Access {
            name: key.name.as_str().into(),
            admin: key.admin,
            require_user: key.require_user,
            personal: key.personal,
            memory: key.memory,
            requests_per_minute: key.requests_per_minute,
            digest: Sha256::digest(key.secret.expose()).into(),
            recent: previous
                .0
                .iter()
                .find(|old| *old.name == key.name)
                .map(|old| old.recent.clone())
                .unwrap_or_default(),
        };
        Self(keys.iter().map(access).map(Arc::new).collect())
    }

    /// Finds a key by name, for work that does not arrive in an HTTP request, such as a Slack
    /// message.
    pub(crate) fn named(&self, name: &str) -> Option<&Access> {
        self.0.iter().map(Arc::as_ref).find(|access| *access.name == *name)
    }

    /// Finds the key that a client presented. The comparison takes constant time, so it reveals
    /// nothing about the keys.
    pub(crate) fn find(&self, presented: &[u8]) -> Option<Arc<Access>> {
        let digest: [u8; 32] = Sha256::digest(presented).into();
        let mut found = u32::MAX;
        for (index, access) in (0..).zip(&self.0) {
            found.conditional_assign(&index, access.digest.ct_eq(&digest));
        }
        self.0.get(found as usize).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_slides_and_survives_a_reload() {
        let keys = [KeySettings {
            secret: Secret::new("secret").unwrap(),
            name: "a".into(),
            admin: false,
            require_user: false,
            personal: false,
            memory: true,
            requests_per_minute: Some(2),
        }];
        let (ring, start) = (Keyring::new(&keys, &Keyring::default()), Instant::now());
        let admit = |ring: &Keyring, seconds| {
            ring.find(b"secret").unwrap().admit(start + Duration::from_secs(seconds))
        };
        assert_eq!([admit(&ring, 0), admit(&ring, 20)], [Ok(()), Ok(())]);
        let ring = Keyring::new(&keys, &ring);
        assert_eq!([admit(&ring, 45), admit(&ring, 60)], [Err(Duration::from_secs(15)), Ok(())]);
        assert!(ring.find(b"secre").is_none());
    }
}
