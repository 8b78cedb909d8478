//! A client's own calls for sound and pictures. Each is a run that lives as long as its client.

use ghostswarm_protocol::{
    Artifact, Audio, Budget, Event, ImageParams, Kind, MediaOutput, Modality, Output, Owner,
    Picture, Recording, RunError, RunId, TraceParent, Transcript, Utterance,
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
pub struct MediaCaller {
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
        patron: MediaCaller,
        recording: Recording,
    ) -> Result<Made<Transcript>, RunError> {
        let models = self.models.clone();
        self.make(patron, Modality::Transcription, async move |run, node| {
            Ok((models.transcribe(run, node, &recording).await?, Vec::new()))
        })
        .await
    }

    pub async fn speak(
        &self,
        patron: MediaCaller,
        utterance: Utterance,
    ) -> Result<Made<Audio>, RunError> {
        let models = self.models.clone();
        self.make(patron, Modality::Speech, async move |run, node| {
            Ok((models.speak(run, node, &utterance).await?, Vec::new()))
        })
        .await
    }

    /// Gives the pictures, and their files. Those are in the owner's workspace, or for an
    /// anonymous request in the run's own.
    pub async fn draw(
        &self,
        patron: MediaCaller,
        commission: ImageParams,
        is_anonymous: bool,
    ) -> Result<Made<(Vec<Picture>, Vec<Artifact>)>, RunError> {
        let (models, workspaces) = (self.models.clone(), self.toolbox.workspaces.clone());
        self.make(patron, Modality::Image, async move |run, node| {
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
        let can = |modality| self.models.check_craft(modality, None, false).is_ok();
        MediaStatus {
            transcription: can(Modality::Transcription),
            speech: can(Modality::Speech),
            vision: self.can_see(),
            image: can(Modality::Image),
        }
    }

    async fn make<T: 'static>(
        &self,
        MediaCaller { owner, node, trace }: MediaCaller,
        modality: Modality,
        work: impl AsyncFnOnce(&Run, Option<&str>) -> Result<(T, Vec<Artifact>), RunError> + 'static,
    ) -> Result<Made<T>, RunError> {
        let new =
            NewRun { owner, budget: Budget::default(), title: Some(modality.as_str().into()) };
        self.models.check_craft(modality, node.as_deref(), self.needs_price(&new))?;
        self.cycle.note_activity();
        let kind = if modality == Modality::Image { Kind::Image } else { Kind::Speech };
        let work = async move |run: &Run| {
            let (made, artifacts) = work(run, node.as_deref()).await?;
            Ok((made, Output::Media(MediaOutput { modality, artifacts })))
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
