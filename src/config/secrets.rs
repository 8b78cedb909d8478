//! Secrets, which a table gives either directly or as the name of an environment variable.

use std::env;

use ghostswarm_net::Secret;

/// Returns the secret that a pair of keys such as `key` and `key_env` gives, if either is set.
pub fn resolve_secret(
    key: Option<Secret>,
    variable: Option<&str>,
) -> Result<Option<Secret>, String> {
    let Some(variable) = variable else { return Ok(key) };
    if key.is_some() {
        return Err("give `key` or `key_env`, not both".into());
    }
    // People paste the key itself here, so only what looks like a variable's name is quoted.
    let is_name = variable
        .bytes()
        .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    let shown = if is_name { variable } else { "that `key_env` names" };
    let value =
        env::var(variable).map_err(|_| format!("the environment variable {shown} is not set"))?;
    Secret::new(&value).map(Some).map_err(|why| format!("the environment variable {shown}: {why}"))
}
