//! Where in Slack a message or a file is posted.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    pub channel: String,
    pub thread: Option<String>,
}
