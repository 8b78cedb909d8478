//! Named agents, and teams of them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NamedAgent {
    pub name: String,
    pub instructions: String,
}
