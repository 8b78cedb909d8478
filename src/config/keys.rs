//! The `[[keys]]` tables: the API keys that the server accepts, and their limits.

use ghostswarm_net::Secret;
use ghostswarm_protocol::{KeyLimits, Tokens, Usd};
use serde::Deserialize;

use super::values::{Count, PositiveDuration};

/// The name of the key that `--api-key` sets, or that the first start generates.
pub const ADMIN: &str = "admin";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyTable {
    pub name: String,
    pub key: Option<Secret>,
    pub key_env: Option<String>,
    #[serde(default)]
    pub admin: bool,
    pub daily_tokens: Option<Tokens>,
    pub daily_usd: Option<Usd>,
    pub daily_time: Option<PositiveDuration>,
    pub total_usd: Option<Usd>,
    pub user_daily_tokens: Option<Tokens>,
    pub user_daily_usd: Option<Usd>,
    pub requests_per_minute: Option<Count<1_000_000>>,
    #[serde(default)]
    pub require_user: bool,
    #[serde(default)]
    pub personal: bool,
    pub memory: Option<bool>,
}

impl KeyTable {
    pub fn limits(&self) -> KeyLimits {
        let Self { daily_tokens, daily_usd, daily_time, total_usd, .. } = *self;
        KeyLimits {
            daily_tokens,
            daily_usd,
            daily_time: daily_time.map(|duration| duration.0),
            total_usd,
            user_daily_tokens: self.user_daily_tokens,
            user_daily_usd: self.user_daily_usd,
        }
    }
}

/// A `[[keys]]` table with its secret resolved.
#[derive(Clone, Debug)]
pub struct Key {
    pub secret: Secret,
    pub table: KeyTable,
}

impl Key {
    pub fn admin(secret: Secret) -> Self {
        Self { secret, table: KeyTable { name: ADMIN.into(), admin: true, ..KeyTable::default() } }
    }
}
