//! What `scripts/fuzz` checks of a config file.

use super::Sources;

/// Whether it is accepted. A refusal names the file.
pub fn config(bytes: &[u8]) -> bool {
    let sources = Sources { file: "fuzzed.toml".into(), ..Sources::default() };
    let refusal = sources.parse(bytes).err();
    assert!(refusal.as_ref().is_none_or(|why| why.0.starts_with("fuzzed.toml")), "{refusal:?}");
    refusal.is_none()
}

#[test]
fn the_seed_is_accepted_and_its_half_is_not() {
    let seed = include_bytes!("../../tests/fuzz/seeds/config/tables");
    assert!(config(seed) && !config(&seed[..5]));
}
