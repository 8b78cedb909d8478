//! A client's direct requests for transcription, speech and images. Each is a run that is cancelled
//! if its client leaves.

use ghostswarm_protocol::{
    Artifact, Audio, Budget, Event, ImageParams, Kind, MediaOutput, Modality, Output, Owner,
    Picture, Recording, RunError, RunId, SpeechParams, TraceParent, Transcript,
};
use ghostswarm_runs::{
    run::{NewRun, Run},
    sandbox::{Workspace, WorkspaceError},
};

use super::Runtime;
use crate::tools;

/// Who makes a media request, and which node they ask for.
pub struct MediaCaller {
    pub owner: Owner,
    pub node: Option<String>,
    pub trace: Option<TraceParent>,
}

/// The id and the result of a media run.
pub struct MediaResult<T> {
    pub id: RunId,
    pub result: Result<T, RunError>,
}

impl Runtime {
    pub async fn transcribe(
        &self,
        caller: MediaCaller,
        recording: Recording,
    ) -> Result<MediaResult<Transcript>, RunError> {
        let models = self.models.clone();
        self.run_media_request(caller, Modality::Transcription, async move |run, node| {
            Ok((models.transcribe(run, node, &recording).await?, Vec::new()))
        })
        .await
    }

    pub async fn speak(
        &self,
        caller: MediaCaller,
        speech: SpeechParams,
    ) -> Result<MediaResult<Audio>, RunError> {
        let models = self.models.clone();
        self.run_media_request(caller, Modality::Speech, async move |run, node| {
            Ok((models.speak(run, node, &speech).await?, Vec::new()))
        })
        .await
    }

    /// Generates pictures, and returns them with their files. The files are in the owner's
    /// workspace, or in the run's own for an anonymous request.
    pub async fn generate_images(
        &self,
        caller: MediaCaller,
        params: ImageParams,
        is_anonymous: bool,
    ) -> Result<MediaResult<(Vec<Picture>, Vec<Artifact>)>, RunError> {
        let (models, workspaces) = (self.models.clone(), self.services.workspaces.clone());
        self.run_media_request(caller, Modality::Image, async move |run, node| {
            let workspace = match is_anonymous {
                true => workspaces.of_run(run.owner(), run.id()),
                false => workspaces.of_owner(run.owner()),
            };
            let pictures = models.generate_images(run, node, &params).await?;
            let mut artifacts = Vec::new();
            for picture in &pictures {
                match save_picture(run, &workspace, &params.prompt, picture).await {
                    Ok(kept) => artifacts.extend(kept),
                    // The picture is paid for, so the client gets it even though it could not be
                    // saved.
                    Err(error) => run.emit(Event::Warning {
                        message: format!("a picture is not kept: {error}"),
                    }),
                }
            }
            Ok(((pictures, artifacts.clone()), artifacts))
        })
        .await
    }

    /// Whether any node accepts images.
    pub fn can_see(&self) -> bool {
        self.models.can_see()
    }

    /// Whether a chat's nodes read a scanned PDF.
    pub fn accepts_pdfs(&self) -> bool {
        self.models.accepts_pdfs(ghostswarm_runs::llm::Route {
            pool: ghostswarm_runs::llm::PoolName::Main,
            node: None,
        })
    }

    async fn run_media_request<T: 'static>(
        &self,
        MediaCaller { owner, node, trace }: MediaCaller,
        modality: Modality,
        work: impl AsyncFnOnce(&Run, Option<&str>) -> Result<(T, Vec<Artifact>), RunError> + 'static,
    ) -> Result<MediaResult<T>, RunError> {
        let new =
            NewRun { owner, budget: Budget::default(), title: Some(modality.as_str().into()) };
        self.models.check_modality(modality, node.as_deref(), self.needs_price(&new))?;
        self.cycle.note_activity();
        let kind = if modality == Modality::Image { Kind::Image } else { Kind::Speech };
        let work = async move |run: &Run| {
            let (made, artifacts) = work(run, node.as_deref()).await?;
            Ok((made, Output::Media(MediaOutput { modality, artifacts })))
        };
        let (id, _, result) = self.runs.run_attached(new, kind, trace, work).await?;
        Ok(MediaResult { id, result })
    }
}

async fn save_picture(
    run: &Run,
    workspace: &Workspace,
    prompt: &str,
    picture: &Picture,
) -> Result<Vec<Artifact>, WorkspaceError> {
    let path = format!("{}.{}", tools::picture_stem(prompt), picture.format);
    workspace.write(&path, picture.bytes.clone()).await?;
    Ok(tools::artifacts(run, workspace, workspace.list_only([path]).await?))
}
