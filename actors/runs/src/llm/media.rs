//! Transcribing, speaking and drawing on a node: reserve, call, settle.

use ghostswarm_protocol::{
    Audio, ErrorCode, Event, ImageParams, Modality, Picture, Recording, RunError, Transcript,
    Usage, Utterance, observe,
    observe::Callee,
    ports::{ChatModel, Fault, ModelError},
};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Models, PoolName,
    attempts::{Attempts, blame},
    node::Priority,
    pool::{Lease, Want},
};
use crate::run::{Reservation, ReservationRequest, Run};

/// A file that we cannot measure is reserved for at this rate. Opus needs more even for silence,
/// where two bytes stand for at most 120 ms.
const LEAST_BYTES_A_SECOND: u64 = 16;
/// The length of such a file is estimated at this rate, if its node does not say how long it was.
const USUAL_BYTES_A_SECOND: u64 = 4000;

/// In seconds. A node that reports a longer recording is counting something else.
const LONGEST_BELIEVED: f64 = 24.0 * 3600.0;

/// One call, measured in its craft's unit.
#[derive(Clone, Copy)]
struct Order<'a> {
    modality: Modality,
    node: Option<&'a str>,
    most: u64,
    /// What is charged if the call does not tell. The rest of `most` is then held.
    likely: u64,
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
        let (most, likely) = (at(LEAST_BYTES_A_SECOND), at(USUAL_BYTES_A_SECOND));
        let most = most.min(LONGEST_BELIEVED as u64).max(likely);
        let order = Order { modality: Modality::Transcription, node, most, likely };
        self.fill(run, order, async |model| {
            let transcript = model.transcribe(recording).await?;
            let seconds =
                measured.max(transcript.duration.map(|told| whole(told.min(LONGEST_BELIEVED))));
            Ok((transcript, seconds))
        })
        .await
    }

    pub async fn speak(
        &self,
        run: &Run,
        node: Option<&str>,
        utterance: &Utterance,
    ) -> Result<Audio, RunError> {
        let characters = utterance.text.chars().count() as u64;
        let order =
            Order { modality: Modality::Speech, node, most: characters, likely: characters };
        self.fill(run, order, async |model| Ok((model.speak(utterance).await?, Some(characters))))
            .await
    }

    /// At least one picture.
    pub async fn draw(
        &self,
        run: &Run,
        node: Option<&str>,
        commission: &ImageParams,
    ) -> Result<Vec<Picture>, RunError> {
        let count = commission.count.into();
        let order = Order { modality: Modality::Image, node, most: count, likely: 0 };
        self.fill(run, order, async |model| {
            let pictures = model.draw(commission).await?;
            match pictures.len() as u64 {
                0 => Err(ModelError::new(Fault::Broken, "gave no picture")),
                drawn => Ok((pictures, Some(drawn))),
            }
        })
        .await
    }

    /// Whether any node could do it, so that a request is refused before it is a run.
    pub fn check_craft(
        &self,
        modality: Modality,
        node: Option<&str>,
        priced: bool,
    ) -> Result<(), RunError> {
        self.check_want(modality, &want(modality, node, priced))
    }

    fn check_want(&self, modality: Modality, want: &Want) -> Result<(), RunError> {
        let mut able = self.nodes();
        able.retain(|node| node.price_of(modality).is_some());
        let unpriced = Want { priced: false, ..want.clone() };
        if able.iter().any(|node| want.allows(node)) {
            return Ok(());
        }
        Err(match (able.iter().find(|node| unpriced.allows(node)), &want.only) {
            (Some(node), _) => RunError::no_price_in(node.name(), modality.price_key()),
            (None, Some(name)) if !able.is_empty() => super::models::unknown_node(name, &able),
            (None, _) => no_node(modality),
        })
    }

    /// `call` gives its result, and the quantity to charge if that is known.
    async fn fill<T>(
        &self,
        run: &Run,
        order: Order<'_>,
        call: impl AsyncFn(&dyn ChatModel) -> Result<(T, Option<u64>), ModelError>,
    ) -> Result<T, RunError> {
        let Order { modality, node, .. } = order;
        let mut attempts = Attempts::new(
            want(modality, node, run.needs_price()),
            run.is_resumable(),
            run.is_resumed(),
        );
        let priority = if run.id().is_root() { Priority::Chat } else { Priority::Worker };
        // Budget that was waited for without a lease.
        let mut reserved: Option<(ReservationRequest, Reservation)> = None;
        loop {
            let mut want = attempts.want.clone();
            want.only = reserved.as_ref().map(|(claim, _)| claim.node.clone()).or(want.only);
            match self.check_want(modality, &want) {
                Ok(()) => {}
                Err(_) if reserved.take().is_some() => continue,
                Err(error) => return Err(attempts.last_error.unwrap_or(error)),
            }
            let Some(mut lease) = self.acquire(PoolName::of(modality), priority, run, want).await
            else {
                continue;
            };
            let node = lease.node.name().clone();
            if let Some(ready_at) = attempts.hold_off(&node, lease.rests_until, Instant::now()) {
                drop((lease, reserved.take()));
                sleep_until(ready_at).await;
                continue;
            }
            let error = match claim(&lease, order).await {
                Err(error) => error,
                Ok(claim) => {
                    let held = reserved.take().filter(|(earlier, _)| earlier.price == claim.price);
                    let held = match held {
                        Some((_, reservation)) => Ok(Some(reservation)),
                        None => run.try_reserve(claim.clone()).await,
                    };
                    let reservation = match held {
                        Ok(Some(reservation)) => reservation,
                        Ok(None) => {
                            // Waiting with the lease would keep other keys off the node.
                            drop(lease);
                            reserved = Some((claim.clone(), run.reserve(claim).await?));
                            continue;
                        }
                        Err(refusal) => {
                            // Another node may be cheaper.
                            attempts.rule_out(&node, refusal);
                            continue;
                        }
                    };
                    let made = call(&*lease.node.settings.model);
                    match paid(run, order, claim, reservation, made).await? {
                        Ok(made) => {
                            lease.verdict.healthy = Some(true);
                            return Ok(made);
                        }
                        Err(error) => error,
                    }
                }
            };
            reserved = None;
            lease.verdict = attempts.note(&node, &error, Instant::now());
            let blamed = blame(&node, &error);
            if matches!(error.fault, Fault::Rejected { .. }) {
                return Err(blamed);
            }
            tracing::warn!(%node, fault = ?error.fault, "a call for {} failed", modality.as_str());
            run.emit(Event::CallFailed { node: node.to_string(), error: blamed.clone() });
            // It may be billed in full, and so might a second try be.
            if was_taken(&error) {
                attempts.rule_out(&node, blamed);
            }
        }
    }
}

fn want(modality: Modality, node: Option<&str>, priced: bool) -> Want {
    Want { modality: Some(modality), only: node.map(Into::into), priced, ..Want::default() }
}

async fn claim(
    lease: &Lease,
    Order { modality, most, .. }: Order<'_>,
) -> Result<ReservationRequest, ModelError> {
    let node = &lease.node;
    let profile = node.settings.model.profile().await?;
    let model = profile.model.as_str().into();
    if node.learned().profile.replace(profile).is_none() {
        lease.slots_changed();
    }
    Ok(ReservationRequest {
        node: node.name().clone(),
        model,
        price: node.price_of(modality).flatten(),
        // All but a token is claimed as prompt, since the ledger may lower a claim's output.
        prompt: modality.tokens(most).saturating_sub(1),
        output: 1,
        cut_off_at: 0,
        billed_if_dropped: node.settings.model.bills_dropped_calls(),
    })
}

/// Awaits a call and settles for it. The outer error is the key's time running out.
async fn paid<T>(
    run: &Run,
    Order { modality, most, likely, .. }: Order<'_>,
    ReservationRequest { node, model, price, .. }: ReservationRequest,
    mut reservation: Reservation,
    call: impl Future<Output = Result<(T, Option<u64>), ModelError>>,
) -> Result<Result<T, ModelError>, RunError> {
    let estimate = |quantity| modality.usage(quantity, price, true);
    reservation.spend(estimate(likely).holding_up_to(estimate(most)));
    let seen = observe::Call::begin(run.id(), run.trace(), Callee::Media { modality, node, model });
    let made = match reservation.grant.time {
        None => call.await,
        Some(allowed) => timeout(allowed, call).await.map_err(|_| {
            let message =
                format!("the call used the {allowed:?} that the key's daily_time allowed it");
            RunError::new(ErrorCode::BudgetExceeded, message)
        })?,
    };
    seen.end(made.as_ref().err().map(|error| error.fault.as_str()));
    match &made {
        Ok((_, Some(quantity))) => reservation.spend(modality.usage(*quantity, price, false)),
        Err(error) if !was_taken(error) => reservation.spend(Usage::default()),
        _ => {}
    }
    Ok(made.map(|(made, _)| made))
}

fn was_taken(error: &ModelError) -> bool {
    matches!(error.fault, Fault::TimedOut | Fault::Broken)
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
