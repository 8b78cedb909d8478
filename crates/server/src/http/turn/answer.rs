//! The result of a turn, in the form that each API's route encodes.

use ghostswarm_protocol::{Artifact, ChatOutput, Output, RunId, SwarmOutput, Usage, Verdict};
use ghostswarm_runs::run::{Ended, MadeFile, Notes};
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::{error::ApiError, links::ReplyLinks};

pub struct Answer {
    /// The whole reply. In a stream, its text and thinking may have been sent as deltas already.
    pub reply: ChatOutput,
    pub ghost: Ghost,
    /// The sum over the whole run.
    pub usage: Usage,
}

/// The fields that ghostswarm adds to a response.
#[derive(Serialize, ToSchema)]
pub struct Ghost {
    run_id: RunId,
    /// The model that wrote the reply. It is null if no model did, or if a swarm asked several.
    model: Option<String>,
    /// Every model that wrote text for the run.
    models: Vec<String>,
    /// Whatever was left out of the request or changed, in words.
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    swarm: Option<SwarmOutput>,
    /// The verifier's verdict on the answer if `agent.verify` covers it, or the result of a swarm's
    /// `check`.
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    /// A value from 0 to 1, based on the verdict and log-probabilities, or on a swarm's agreement.
    /// Only that of a cascade is calibrated.
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f64>,
    /// Whether a cascade's answer is too doubtful to be used without a person's check.
    #[serde(skip_serializing_if = "Option::is_none")]
    abstained: Option<bool>,
    /// The nodes that replied to a cascade, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    asked: Vec<String>,
    /// The files that the run made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    artifacts: Vec<LinkedArtifact>,
}

#[derive(Serialize, ToSchema)]
struct LinkedArtifact {
    #[serde(flatten)]
    artifact: Artifact,
    /// A signed, short-lived URL that opens the file with no key.
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<String>,
}

impl Answer {
    pub(super) fn of(Ended { id, usage, result }: Ended, notes: Notes) -> Result<Self, ApiError> {
        let (reply, swarm) =
            match result.map_err(|error| ApiError::from(error).of_run(id.clone()))? {
                Output::Chat(reply) => (reply, None),
                Output::Swarm(swarm) => (swarm.reply(), Some(swarm)),
                // No chat request starts another kind of run.
                _ => (ChatOutput::default(), None),
            };
        let artifacts =
            swarm.as_ref().map_or(&reply.artifacts, |swarm| &swarm.artifacts).iter().cloned();
        let artifacts = artifacts.map(|artifact| LinkedArtifact { artifact, link: None }).collect();
        let verdict = swarm.as_ref().map_or(reply.verdict, SwarmOutput::verdict);
        let confidence = swarm.as_ref().map_or(reply.confidence, SwarmOutput::confidence);
        let abstained = swarm.as_ref().and_then(|swarm| swarm.abstained);
        let asked = swarm.as_ref().map(|swarm| swarm.asked.clone()).unwrap_or_default();
        let Notes { warnings, models, .. } = notes;
        let models: Vec<_> = models.iter().map(ToString::to_string).collect();
        let model =
            reply.model.clone().or_else(|| models.first().filter(|_| models.len() == 1).cloned());
        let ghost = Ghost {
            run_id: id,
            model,
            models,
            warnings,
            swarm,
            verdict,
            confidence,
            abstained,
            asked,
            artifacts,
        };
        Ok(Self { reply, ghost, usage })
    }

    /// Links the files that the run made, in `ghost.artifacts` and if `in_text` in the reply too.
    /// Returns the text with which a stream must end.
    pub(super) fn link_files(
        &mut self,
        links: &mut ReplyLinks,
        mut made: Vec<MadeFile>,
        in_text: bool,
    ) -> String {
        let Ghost { run_id: run, artifacts, .. } = &mut self.ghost;
        // A file that the run has deleted again is no artifact. A delegated swarm's files are in
        // that swarm's workspace, and are kept.
        made.retain(|file| {
            file.holder.as_ref().is_some_and(|holder| !holder.is_root())
                || artifacts.iter().any(|it| it.artifact.path == file.path)
        });
        for LinkedArtifact { artifact, link } in artifacts {
            *link = links.of_artifact(artifact, run, &made);
        }
        if in_text { links.finish(&mut self.reply.text, run, &made) } else { String::new() }
    }
}
