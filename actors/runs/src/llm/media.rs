//! Media calls: transcription, speech and image generation.

use std::pin::pin;

use ghostswarm_protocol::{
    Audio, ErrorCode, Event, ImageParams, Modality, Picture, Recording, RunError, SpeechParams,
    Transcript, Usage, observe,
    observe::Callee,
    ports::{ChatModel, ModelError, ModelErrorKind},
};

use super::{
    dispatch::{Failure, ModelCall, within_time_limit},
    models::{Models, unknown_node},
    node::{Node, PoolName, Priority},
    pool::{NodeSelector, NodeSlot},
    retry::{RetryPolicy, may_be_billed, to_run_error},
};
use crate::run::{Reservation, ReservationRequest, Run};

/// The budget for a recording of unknown length is reserved at this bit rate. No real file is
/// longer than that implies: even in Opus silence, two bytes stand for at most 120 ms.
const MIN_BYTES_PER_SECOND: u64 = 16;
/// If the node does not report the length of such a recording either, it is charged at this rate.
const TYPICAL_BYTES_PER_SECOND: u64 = 4000;

/// A node that reports a recording longer than this is counting something other than seconds.
const MAX_RECORDING_SECONDS: f64 = 24.0 * 3600.0;

/// Where a media call goes, and its size in the modality's unit: seconds, characters or images.
#[derive(Clone, Copy)]
struct MediaSpec<'a> {
    modality: Modality,
    node: Option<&'a str>,
    most: u64,
    /// The quantity to charge if the node reports none. The rest of `most` then stays held.
    estimated_size: u64,
}

impl Models {
    pub async fn transcribe(
        &self,
        run: &Run,
        node: Option<&str>,
        recording: &Recording,
    ) -> Result<Transcript, RunError> {
        let whole = |seconds: f64| (seconds.ceil() as u64).max(1);
        let measured = recording.seconds.map(whole);
        let at = |rate| measured.unwrap_or((recording.bytes.len() as u64).div_ceil(rate).max(1));
        let (most, estimated_size) = (at(MIN_BYTES_PER_SECOND), at(TYPICAL_BYTES_PER_SECOND));
        let most = most.min(MAX_RECORDING_SECONDS as u64).max(estimated_size);
        let spec = MediaSpec { modality: Modality::Transcription, node, most, estimated_size };
        self.call_media(run, spec, async |model| {
            let transcript = model.transcribe(recording).await?;
            let seconds = measured.max(
                transcript.duration.map(|reported| whole(reported.min(MAX_RECORDING_SECONDS))),
            );
            Ok((transcript, seconds))
        })
        .await
    }

    pub async fn speak(
        &self,
        run: &Run,
        node: Option<&str>,
        params: &SpeechParams,
    ) -> Result<Audio, RunError> {
        let characters = params.text.chars().count() as u64;
        let spec = MediaSpec {
            modality: Modality::Speech,
            node,
            most: characters,
            estimated_size: characters,
        };
        self.call_media(run, spec, async |model| Ok((model.speak(params).await?, Some(characters))))
            .await
    }

    /// Generates images. A successful result holds at least one.
    pub async fn generate_images(
        &self,
        run: &Run,
        node: Option<&str>,
        params: &ImageParams,
    ) -> Result<Vec<Picture>, RunError> {
        let count = params.count.into();
        let spec = MediaSpec { modality: Modality::Image, node, most: count, estimated_size: 0 };
        self.call_media(run, spec, async |model| {
            let pictures = model.generate_images(params).await?;
            match pictures.len() as u64 {
                0 => Err(ModelError::new(ModelErrorKind::BadReply, "gave no picture")),
                drawn => Ok((pictures, Some(drawn))),
            }
        })
        .await
    }

    /// Checks that some node serves the modality, so that a request can be refused before it
    /// becomes a run.
    pub fn check_modality(
        &self,
        modality: Modality,
        node: Option<&str>,
        priced: bool,
    ) -> Result<(), RunError> {
        self.check_selector(modality, &selector_for(modality, node, priced))
    }

    fn check_selector(&self, modality: Modality, selector: &NodeSelector) -> Result<(), RunError> {
        let mut capable = self.nodes();
        capable.retain(|node| node.price_of(modality).is_some());
        let unpriced = NodeSelector { priced: false, ..selector.clone() };
        if capable.iter().any(|node| selector.allows(node)) {
            return Ok(());
        }
        Err(match (capable.iter().find(|node| unpriced.allows(node)), &selector.only) {
            (Some(node), _) => RunError::no_price_in(node.name(), modality.price_key()),
            (None, Some(name)) if !capable.is_empty() => unknown_node(name, &capable),
            (None, _) => no_node(modality),
        })
    }

    /// `invoke` returns the call's result, and the quantity to charge if that is known.
    async fn call_media<T>(
        &self,
        run: &Run,
        spec: MediaSpec<'_>,
        invoke: impl AsyncFn(&dyn ChatModel) -> Result<(T, Option<u64>), ModelError>,
    ) -> Result<T, RunError> {
        let selector = selector_for(spec.modality, spec.node, run.needs_price());
        let priority = if run.id().is_root() { Priority::Chat } else { Priority::Worker };
        let mut call = MediaCall { run, spec, invoke };
        self.dispatch(run, &mut call, selector, priority, RetryPolicy::media(run)).await
    }
}

struct MediaCall<'a, F> {
    run: &'a Run,
    spec: MediaSpec<'a>,
    invoke: F,
}

impl<T, F> ModelCall for MediaCall<'_, F>
where
    F: AsyncFn(&dyn ChatModel) -> Result<(T, Option<u64>), ModelError>,
{
    type Output = T;

    fn pool(&self, models: &Models, selector: &NodeSelector) -> Result<PoolName, RunError> {
        models.check_selector(self.spec.modality, selector)?;
        Ok(PoolName::of(self.spec.modality))
    }

    async fn reservation_request(
        &self,
        node_slot: &NodeSlot,
    ) -> Result<ReservationRequest, ModelError> {
        let (node, MediaSpec { modality, most, .. }) = (&node_slot.node, self.spec);
        let model_info = node.settings.model.model_info().await?;
        let model = model_info.model.as_str().into();
        if node.learned().model_info.replace(model_info).is_none() {
            node_slot.slots_changed();
        }
        Ok(ReservationRequest {
            node: node.name().clone(),
            model,
            price: node.price_of(modality).flatten(),
            // All but one token is requested as prompt, because the ledger may grant less output
            // than was requested, and a media call cannot be shortened.
            prompt: modality.tokens(most).saturating_sub(1),
            output: 1,
            enough: None,
            cut_off_at: 0,
            billed_if_dropped: node.settings.model.bills_dropped_calls(),
        })
    }

    async fn send(
        &mut self,
        node: &Node,
        request: ReservationRequest,
        mut reservation: Reservation,
    ) -> Result<T, Failure> {
        let (price, MediaSpec { modality, most, estimated_size, .. }) = (request.price, self.spec);
        let estimate = |quantity| modality.usage(quantity, price, true);
        reservation.spend(estimate(estimated_size).holding_up_to(estimate(most)));
        let callee = Callee::Media { modality, node: request.node, model: request.model };
        let observation = observe::Call::begin(self.run.id(), self.run.trace(), callee);
        let call = pin!((self.invoke)(&*node.settings.model));
        let result = within_time_limit(reservation.grant.time, call).await?;
        observation.end(result.as_ref().err().map(|error| error.kind.as_str()));
        match &result {
            Ok((_, Some(quantity))) => reservation.spend(modality.usage(*quantity, price, false)),
            Err(error) if !may_be_billed(error) => reservation.spend(Usage::default()),
            _ => {}
        }
        result.map(|(output, _)| output).map_err(Failure::Node)
    }

    fn report_failure(&self, node: &str, error: &ModelError) {
        // A rejection is the caller's mistake, and the caller receives it as the call's error.
        if !matches!(error.kind, ModelErrorKind::Rejected { .. } | ModelErrorKind::Unclear { .. }) {
            tracing::warn!(%node, fault = ?error.kind, "a call for {} failed", self.spec.modality.as_str());
            self.run
                .emit(Event::CallFailed { node: node.into(), error: to_run_error(node, error) });
        }
    }
}

fn selector_for(modality: Modality, node: Option<&str>, priced: bool) -> NodeSelector {
    NodeSelector {
        modality: Some(modality),
        only: node.map(Into::into),
        priced,
        ..NodeSelector::default()
    }
}

fn no_node(modality: Modality) -> RunError {
    let message = match modality {
        Modality::Transcription => {
            "no node can transcribe, and the built-in Whisper is off; add a node with `pool = \"speech\"` to the config"
        }
        Modality::Speech => {
            "no node can speak; add a node with `pool = \"speech\"` to the config, or name a program such as Piper in `speech.command`"
        }
        Modality::Image => "no node can draw; add a node with `pool = \"image\"` to the config",
    };
    RunError::new(ErrorCode::NoNode, message)
}
