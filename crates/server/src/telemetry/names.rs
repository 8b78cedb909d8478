//! The names and labels that metrics and spans share.

use serde::Serialize;

pub const PREFIX: &str = "ghostswarm";

/// The name reported for any tool that an owner created, in place of its real name.
pub const OWNER_TOOL_NAME: &str = "(own)";

pub type Labels = Vec<(&'static str, String)>;

/// Returns an enum variant's name as the API spells it.
pub fn variant_name(variant: impl Serialize) -> String {
    ghostswarm_protocol::to_json(&variant).replace('"', "")
}
