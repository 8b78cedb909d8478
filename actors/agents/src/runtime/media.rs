//! A client's own calls for sound and pictures. Each is a run that lives as long as its client.

use ghostswarm_protocol::{
    Artifact, Audio, Budget, Commission, Craft, Event, Kind, MediaOutput, Output, Owner, Picture,
    Recording, RunError, RunId, TraceParent, Transcript, Utterance,
};
use ghostswarm_runs::{
    run::{NewRun, Run},
    sandbox::{Workspace, WorkspaceError},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::Runtime;
use crate::tools;

/// Who asks, and of which node.
pub struct Patron {
    pub owner: Owner,
    pub node: Option<String>,
    pub trace: Option<TraceParent>,
}

/// How such a run ended.
pub struct Made<T> {
    pub id: RunId,
    pub result: Result<T, RunError>,
}

/// What the server can do as it is configured.
#[derive(Debug, Serialize, ToSchema)]
pub struct MediaStatus {
    pub transcription: bool,
    pub speech: bool,
    pub vision: bool,
    pub image: bool,
}

impl Runtime {
    pub async fn transcribe(
        &self,
        patron: Patron,
        recording: Recording,
    ) -> Result<Made<Transcript>, RunError> {
        let models = self.models.clone();
        self.make(patron, Craft::Transcription, async move |run, node| {
            Ok((models.transcribe(run, node, &recording).await?, Vec::new()))
        })
        .await
    }

    pub async fn speak(
        &self,
        patron: Patron,
        utterance: Utterance,
    ) -> Result<Made<Audio>, RunError> {
        let models = self.models.clone();
        self.make(patron, Craft::Speech, async move |run, node| {
            Ok((models.speak(run, node, &utterance).await?, Vec::new()))
        })
        .await
    }

    /// Gives the pictures, and their files. Those are in the owner's workspace, or for an
    /// anonymous request in the run's own.
    pub async fn draw(
        &self,
        patron: Patron,
        commission: Commission,
        is_anonymous: bool,
    ) -> Result<Made<(Vec<Picture>, Vec<Artifact>)>, RunError> {
        let (models, workspaces) = (self.models.clone(), self.toolbox.workspaces.clone());
        self.make(patron, Craft::Image, async move |run, node| {
            let workspace = match is_anonymous {
                true => workspaces.of_run(run.owner(), run.id()),
                false => workspaces.of_owner(run.owner()),
            };
            let pictures = models.draw(run, node, &commission).await?;
            let mut artifacts = Vec::new();
            for picture in &pictures {
                match keep(run, &workspace, &commission.prompt, picture).await {
                    Ok(kept) => artifacts.extend(kept),
                    // It is paid for, so the client gets it all the same.
                    Err(error) => run.emit(Event::Warning {
                        message: format!("a picture is not kept: {error}"),
                    }),
                }
            }
            Ok(((pictures, artifacts.clone()), artifacts))
        })
        .await
    }

    /// Whether a node takes pictures.
    pub fn can_see(&self) -> bool {
        self.models.can_see()
    }

    pub(super) fn media_status(&self) -> MediaStatus {
        let can = |craft| self.models.check_craft(craft, None, false).is_ok();
        MediaStatus {
            transcription: can(Craft::Transcription),
            speech: can(Craft::Speech),
            vision: self.can_see(),
            image: can(Craft::Image),
        }
    }

    async fn make<T: 'static>(
        &self,
        Patron { owner, node, trace }: Patron,
        craft: Craft,
        work: impl AsyncFnOnce(&Run, Option<&str>) -> Result<(T, Vec<Artifact>), RunError> + 'static,
    ) -> Result<Made<T>, RunError> {
        let new = NewRun { owner, budget: Budget::default(), title: Some(craft.as_str().into()) };
        self.models.check_craft(craft, node.as_deref(), self.needs_price(&new))?;
        self.cycle.stir();
        let kind = if craft == Craft::Image { Kind::Image } else { Kind::Speech };
        let work = async move |run: &Run| {
            let (made, artifacts) = work(run, node.as_deref()).await?;
            Ok((made, Output::Media(MediaOutput { craft, artifacts })))
        };
        let (id, result) = self.runs.attend(new, kind, trace, work).await?;
        Ok(Made { id, result })
    }
}

async fn keep(
    run: &Run,
    workspace: &Workspace,
    prompt: &str,
    picture: &Picture,
) -> Result<Vec<Artifact>, WorkspaceError> {
    let path = format!("{}.{}", tools::picture_stem(prompt), picture.format);
    workspace.write(&path, picture.bytes.clone()).await?;
    Ok(tools::artifacts(run, workspace, workspace.list_only([path]).await?))
}
