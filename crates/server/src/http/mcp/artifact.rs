//! The MCP tool that reads a file made by a run.

use std::io::SeekFrom;

use ghostswarm_protocol::RunId;
use ghostswarm_runs::sandbox::WorkspaceError;
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::tool::{CallContext, Effect, McpTool, Outcome};
use crate::http::{error::ApiError, runs};

const PAGE_BYTES: u64 = 64 << 10;

/// Read a text file that a run lists among its artifacts, 64 KiB at a time.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadArtifact {
    #[schemars(with = "String")]
    run_id: RunId,
    path: String,
    /// The byte to start at
    offset: Option<u32>,
}

impl McpTool for ReadArtifact {
    const NAME: &str = "read_artifact";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &CallContext) -> Outcome {
        let (run, owner) = runs::find_own(&call.state, &call.caller, self.run_id).await?;
        let workspaces = &call.state.runtime.services.workspaces;
        let (file, size) = match workspaces.of_run(&owner, &run.id).open(&self.path).await {
            // A run that was given no files works in its owner's workspace.
            Err(WorkspaceError::NotFound { .. }) => {
                workspaces.of_owner(&owner).open(&self.path).await
            }
            opened => opened,
        }?;
        let (offset, mut bytes) = (u64::from(self.offset.unwrap_or_default()), Vec::new());
        let read = async {
            let mut file = tokio::fs::File::from_std(file);
            file.seek(SeekFrom::Start(offset)).await?;
            file.take(PAGE_BYTES).read_to_end(&mut bytes).await
        };
        let length = read.await.map_err(WorkspaceError::from)?;
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // A page may end in the first three bytes of a character.
        let may_lack = if offset + (length as u64) < size { 3 } else { 0 };
        if text.len() + may_lack < length || text.contains('\0') {
            let message = "the file is not UTF-8 text there; download it from the artifact's `url`";
            return Err(ApiError::invalid("path", message));
        }
        let end = offset + text.len() as u64;
        let more =
            (end < size).then(|| format!("The file has {size} bytes. Go on at offset {end}."));
        let blocks = [text.to_owned()].into_iter().chain(more).map(ContentBlock::text);
        Ok(CallToolResult::success(blocks.collect()))
    }
}
