//! Embedding texts on a node: reserve, call, settle.

use ghostswarm_protocol::{
    ErrorCode, RunError, Tokens, Usage, observe,
    observe::Callee,
    ports::{Fault, ModelError, Urgency},
};
use tokio::time::Instant;

use super::{
    Models, PoolName, Route,
    attempts::{Attempts, blame},
    node::Priority,
    pool::Want,
    tokens,
};
use crate::run::{ReservationRequest, Run};

const ROUTE: Route<'_> = Route { pool: PoolName::Embedding, node: None };
/// The marks that a tokenizer puts around a text.
const TOKENS_A_TEXT: Tokens = 4;

impl Models {
    /// The model of the first embedding node that says.
    pub async fn embedding_model(&self) -> Result<String, RunError> {
        let mut failure = no_node();
        for node in self.candidates(ROUTE).iter().filter(|node| node.settings.pool == ROUTE.pool) {
            match node.settings.model.profile().await {
                Ok(profile) => return Ok(profile.model),
                Err(error) => failure = blame(node.name(), &error),
            }
        }
        Err(failure)
    }

    /// Tries each node that serves `model` once, and waits for none: a query cannot, and the
    /// journal tries again by itself.
    pub async fn embed(
        &self,
        run: &Run,
        model: &str,
        texts: &[String],
        urgency: Urgency,
    ) -> Result<Vec<Vec<f32>>, RunError> {
        let priority =
            if urgency == Urgency::Query { Priority::Chat } else { Priority::Background };
        let likely: Tokens = texts.iter().map(|text| tokens::of_text(text)).sum();
        let cautious = texts.iter().map(|text| text.len() as Tokens + TOKENS_A_TEXT).sum();
        let mut attempts =
            Attempts::new(Want { priced: run.needs_price(), ..Want::default() }, false, false);
        loop {
            let nodes = self.candidates(ROUTE);
            let Some(first) = nodes.iter().find(|node| node.settings.pool == ROUTE.pool) else {
                return Err(no_node());
            };
            if !nodes.iter().any(|node| attempts.want.allows(node)) {
                return Err(attempts
                    .last_error
                    .unwrap_or_else(|| RunError::no_price(first.name())));
            }
            let Some(mut lease) =
                self.acquire(ROUTE.pool, priority, run, attempts.want.clone()).await
            else {
                continue;
            };
            let node = lease.node.clone();
            let called = async {
                let profile = node.settings.model.profile().await?;
                if profile.model != model {
                    return Err(ModelError::new(
                        Fault::Misconfigured,
                        format!("serves {}, and the pool's first node {model}", profile.model),
                    ));
                }
                if lease.rests_until.is_some_and(|until| Instant::now() < until) {
                    return Err(ModelError::new(
                        Fault::RateLimited { retry_after: None },
                        "has asked for a pause",
                    ));
                }
                if node.learned().profile.replace(profile).is_none() {
                    lease.slots_changed();
                }
                let price = node.settings.price;
                let billed_if_dropped = node.settings.model.bills_dropped_calls();
                let claim = ReservationRequest {
                    node: node.name().clone(),
                    model: model.into(),
                    price,
                    prompt: cautious,
                    output: 1,
                    cut_off_at: 0,
                    billed_if_dropped,
                };
                let mut reservation = match run.reserve(claim).await {
                    Ok(reservation) => reservation,
                    Err(refused) => return Ok(Err(refused)),
                };
                let most = if billed_if_dropped { cautious } else { likely };
                let estimate = |tokens| Usage::of_call(tokens, 0, price, true);
                reservation.spend(estimate(likely).holding_up_to(estimate(most)));
                let callee = Callee::Embeddings { node: node.name().clone(), model: model.into() };
                let mut seen = observe::Call::begin(run.id(), run.trace(), callee);
                let embedded = node.settings.model.embed(texts).await;
                seen.input = embedded.as_ref().ok().and_then(|embedded| embedded.tokens);
                seen.end(embedded.as_ref().err().map(|error| error.fault.as_str()));
                let embedded = embedded.inspect_err(|error| {
                    if !matches!(error.fault, Fault::TimedOut | Fault::Broken) {
                        reservation.spend(Usage::default());
                    }
                })?;
                if let Some(counted) = embedded.tokens {
                    reservation.spend(Usage::of_call(counted, 0, price, false));
                }
                Ok(Ok(embedded.vectors))
            };
            match called.await {
                Ok(result) => {
                    lease.verdict.healthy = result.is_ok().then_some(true);
                    return result;
                }
                Err(error) => {
                    lease.verdict = attempts.note(node.name(), &error, Instant::now());
                    attempts.rule_out(node.name(), blame(node.name(), &error));
                }
            }
        }
    }
}

fn no_node() -> RunError {
    RunError::new(ErrorCode::NoNode, "pool `embedding` has no node")
}
