//! The table `[cluster]`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use ghostswarm_adapters::nats::{Credentials, NatsSettings};
use ghostswarm_net::Secret;
use serde::Deserialize;

use super::{secrets::resolve_secret, values::PositiveDuration};

const MAX_NAME_BYTES: usize = 48;
const MIN_LOST_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterTable {
    nats_url: String,
    name: Option<String>,
    lost_after: Option<PositiveDuration>,
    drain: Option<PositiveDuration>,
    credentials_file: Option<PathBuf>,
    user: Option<String>,
    password: Option<Secret>,
    password_env: Option<String>,
    token: Option<Secret>,
    token_env: Option<String>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSettings {
    pub nats: NatsSettings,
    /// How long a peer may be silent before it counts as lost. A server's value also applies to its
    /// workers.
    pub lost_after: Duration,
    /// How long a worker that is told to stop lets its calls in flight go on.
    pub drain: Duration,
}

impl ClusterTable {
    /// Checks the table. Its file names are relative to `folder`.
    pub fn settings(self, folder: &Path) -> Result<ClusterSettings, String> {
        let name = self.name.unwrap_or_else(|| "default".into());
        if !(1..=MAX_NAME_BYTES).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(format!(
                "`cluster.name` must have 1 to {MAX_NAME_BYTES} letters, digits, `-` or `_`"
            ));
        }
        let lost_after = self.lost_after.map_or(Duration::from_secs(15), |duration| duration.0);
        if lost_after < MIN_LOST_AFTER {
            return Err("`cluster.lost_after` must be at least \"1s\"".into());
        }
        let file = |key: &str, file: Option<PathBuf>| match file.map(|file| folder.join(file)) {
            Some(file) if !file.is_file() => {
                Err(format!("`cluster.{key}`: there is no file {}", file.display()))
            }
            file => Ok(file),
        };
        let resolve_named = |key: &str, given, variable: Option<String>| {
            resolve_secret(given, variable.as_deref())
                .map_err(|why| why.replace("`key", &format!("`{key}")))
        };
        let credentials = match (
            file("credentials_file", self.credentials_file)?,
            (self.user, resolve_named("password", self.password, self.password_env)?),
            resolve_named("token", self.token, self.token_env)?,
        ) {
            (None, (None, None), None) => None,
            (Some(file), (None, None), None) => Some(Credentials::File(file)),
            (None, (Some(user), Some(password)), None) => {
                Some(Credentials::Password { user, password })
            }
            (None, (None, None), Some(token)) => Some(Credentials::Token(token)),
            _ => return Err(
                "`[cluster]` takes one of `credentials_file`, `token`, or `user` with `password`"
                    .into(),
            ),
        };
        let identity = match (file("cert_file", self.cert_file)?, file("key_file", self.key_file)?)
        {
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((certificate, key)),
            _ => return Err("`cluster.cert_file` and `cluster.key_file` go together".into()),
        };
        let servers = self.nats_url.split(',').map(str::parse).collect::<Result<_, _>>()?;
        let ca_file = file("ca_file", self.ca_file)?;
        Ok(ClusterSettings {
            nats: NatsSettings { servers, name, credentials, ca_file, identity },
            lost_after,
            drain: self.drain.map_or(Duration::from_secs(30), |duration| duration.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::config::ConfigSources;

    #[test]
    fn a_mistake_is_named_and_no_secret_is_quoted() {
        let url = "[cluster]\nnats_url = 'nats://h'\n";
        for (text, expected) in [
            ("[cluster]\nname = 'a'", "`nats_url`"),
            ("[cluster]\nnats_url = 'http://h'", "nats:// or tls://"),
            ("[cluster]\nnats_url = 'nats://h,'", "nats:// or tls://"),
            ("[cluster]\nnats_url = 'nats://me:271828@h'", "may not hold credentials"),
            (&format!("{url}name = 'a.b'"), "letters, digits"),
            (&format!("{url}lost_after = '10ms'"), "at least"),
            (&format!("{url}user = 'me'"), "`user` with `password`"),
            (&format!("{url}token = '271828'\ntoken_env = 'T'"), "`token` or `token_env`"),
            (&format!("{url}user = 'me'\npassword_env = 'p-271828'"), "`password_env` names"),
            (&format!("{url}ca_file = 'none.pem'"), "there is no file"),
            (&format!("{url}cert_file = 'Cargo.toml'"), "go together"),
            ("[swarm]\nworkers = 0", "needs `[cluster]`"),
        ] {
            let error = ConfigSources::default().parse(text.as_bytes()).unwrap_err().0;
            assert!(error.contains(expected) && !error.contains("271828"), "{error}");
        }
    }
}
