//! What `scripts/fuzz` checks of a config file.

use super::ConfigSources;

/// Returns whether `bytes` are a valid config. Panics if an error does not name the file.
pub fn config(bytes: &[u8]) -> bool {
    let sources = ConfigSources { file: "fuzzed.toml".into(), ..ConfigSources::default() };
    let refusal = sources.parse(bytes).err();
    assert!(refusal.as_ref().is_none_or(|why| why.0.starts_with("fuzzed.toml")), "{refusal:?}");
    refusal.is_none()
}

#[test]
fn the_seed_is_accepted_and_its_half_is_not() {
    let seed = include_bytes!("../../tests/fuzz/seeds/config/tables");
    assert!(config(seed) && !config(&seed[..5]));
}
