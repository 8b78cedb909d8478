//! Embedding calls, which turn texts into vectors on a node of pool `embedding`.

use ghostswarm_protocol::{
    ErrorCode, RunError, Tokens, Usage, observe,
    observe::Callee,
    ports::{ModelError, ModelErrorKind, Urgency},
};
use tokio::time::Instant;

use super::{
    dispatch::{Failure, ModelCall},
    models::{Models, Route},
    node::{Node, PoolName, Priority},
    pool::{NodeSelector, NodeSlot},
    retry::{RetryPolicy, may_be_billed, to_run_error},
    tokens,
};
use crate::run::{Reservation, ReservationRequest, Run};

const ROUTE: Route<'_> = Route { pool: PoolName::Embedding, node: None };
/// The special tokens that a tokenizer adds around each text.
const TOKENS_PER_TEXT: Tokens = 4;

impl Models {
    /// Returns the model of the first embedding node that answers.
    pub async fn embedding_model(&self) -> Result<String, RunError> {
        let mut failure = no_node();
        for node in self.candidates(ROUTE).iter().filter(|node| node.settings.pool == ROUTE.pool) {
            match node.settings.model.model_info().await {
                Ok(model_info) => return Ok(model_info.model),
                Err(error) => failure = to_run_error(node.name(), &error),
            }
        }
        Err(failure)
    }

    /// Embeds `texts`, trying each node that serves `model` at most once.
    pub async fn embed(
        &self,
        run: &Run,
        model: &str,
        texts: &[String],
        urgency: Urgency,
    ) -> Result<Vec<Vec<f32>>, RunError> {
        let priority =
            if urgency == Urgency::Query { Priority::Chat } else { Priority::Background };
        let mut call = EmbeddingCall {
            run,
            model,
            texts,
            estimated_size: texts.iter().map(|text| tokens::of_text(text)).sum(),
            upper_bound: texts.iter().map(|text| text.len() as Tokens + TOKENS_PER_TEXT).sum(),
        };
        let selector = NodeSelector { priced: run.needs_price(), ..NodeSelector::default() };
        self.dispatch(run, &mut call, selector, priority, RetryPolicy::EMBEDDING).await
    }
}

struct EmbeddingCall<'a> {
    run: &'a Run,
    model: &'a str,
    texts: &'a [String],
    /// The estimated number of tokens in the texts.
    estimated_size: Tokens,
    upper_bound: Tokens,
}

impl ModelCall for EmbeddingCall<'_> {
    type Output = Vec<Vec<f32>>;

    fn pool(&self, models: &Models, selector: &NodeSelector) -> Result<PoolName, RunError> {
        let nodes = models.candidates(ROUTE);
        let first =
            nodes.iter().find(|node| node.settings.pool == ROUTE.pool).ok_or_else(no_node)?;
        if nodes.iter().any(|node| selector.allows(node)) {
            Ok(ROUTE.pool)
        } else {
            Err(RunError::no_price(first.name()))
        }
    }

    async fn reservation_request(
        &self,
        node_slot: &NodeSlot,
    ) -> Result<ReservationRequest, ModelError> {
        let (node, model) = (&node_slot.node, self.model);
        let model_info = node.settings.model.model_info().await?;
        if model_info.model != model {
            let message = format!("serves {}, and the pool's first node {model}", model_info.model);
            return Err(ModelError::new(ModelErrorKind::Misconfigured, message));
        }
        // The retry policy waits for no cooldown, so a node that is in one counts as failed.
        if node_slot.cooldown_until.is_some_and(|until| Instant::now() < until) {
            return Err(ModelError::new(
                ModelErrorKind::RateLimited { retry_after: None },
                "has asked for a pause",
            ));
        }
        if node.learned().model_info.replace(model_info).is_none() {
            node_slot.slots_changed();
        }
        Ok(ReservationRequest {
            node: node.name().clone(),
            model: model.into(),
            price: node.price(),
            prompt: self.upper_bound,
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
    ) -> Result<Self::Output, Failure> {
        let price = request.price;
        let most = if request.billed_if_dropped { self.upper_bound } else { self.estimated_size };
        let estimate = |tokens| Usage::of_call(tokens, 0, price, true);
        reservation.spend(estimate(self.estimated_size).holding_up_to(estimate(most)));
        let callee = Callee::Embeddings { node: request.node, model: request.model };
        let mut observation = observe::Call::begin(self.run.id(), self.run.trace(), callee);
        let embedded = node.settings.model.embed(self.texts).await;
        observation.input = embedded.as_ref().ok().and_then(|embedded| embedded.tokens);
        let counted = observation.input;
        observation.end(embedded.as_ref().err().map(|error| error.kind.as_str()));
        if let Some(counted) = counted {
            reservation.spend(Usage::of_call(counted, 0, price, false));
        } else if embedded.as_ref().is_err_and(|error| !may_be_billed(error)) {
            reservation.spend(Usage::default());
        }
        embedded.map(|embedded| embedded.vectors).map_err(Failure::Node)
    }
}

fn no_node() -> RunError {
    RunError::new(ErrorCode::NoNode, "pool `embedding` has no node")
}

#[cfg(test)]
mod tests {
    use std::{
        sync::{
            Arc,
            atomic::{AtomicBool, Ordering},
        },
        time::Duration,
    };

    use futures_util::{
        FutureExt,
        future::{LocalBoxFuture, join},
    };
    use ghostswarm_protocol::{
        Budget, Kind, Owner,
        ports::{ChatModel, Embedded, ModelInfo},
    };
    use ghostswarm_store::Store;
    use tokio::{sync::Notify, time::timeout};

    use super::*;
    use crate::{
        llm::node::{Media, NodeSettings, ToolCalls},
        run::{NewRun, Processes, RunSettings, Runs},
    };

    #[derive(Default)]
    struct ScriptedEmbedder {
        /// A call asks for the model's information as soon as it has a slot on the node.
        leased: Notify,
        was_called: AtomicBool,
    }

    impl ChatModel for ScriptedEmbedder {
        fn model_info(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
            self.leased.notify_one();
            async { Ok(ModelInfo { model: "m".into(), ..ModelInfo::default() }) }.boxed_local()
        }

        fn embed<'a>(
            &'a self,
            _: &'a [String],
        ) -> LocalBoxFuture<'a, Result<Embedded, ModelError>> {
            self.was_called.store(true, Ordering::Relaxed);
            async { Ok(Embedded { vectors: vec![vec![1.0]], tokens: Some(1) }) }.boxed_local()
        }
    }

    #[actix::test]
    async fn a_call_that_waits_for_budget_leaves_its_node_free() {
        let folder = tempfile::tempdir().unwrap();
        let (runs, starter) = Runs::new(Store::open(&folder.path().join("db")).unwrap());
        let settings =
            RunSettings { max_runs: 1, budget: Budget::default(), keys: Default::default() };
        starter
            .start(settings, Processes::default(), |_| Default::default(), Arc::new(|_, _| {}))
            .await
            .unwrap();
        let (models, embedder) = (Models::start(), Arc::new(ScriptedEmbedder::default()));
        models.configure(vec![NodeSettings {
            name: "a".into(),
            pool: PoolName::Embedding,
            max_concurrent: Some(1),
            context_tokens: None,
            max_output_tokens: None,
            model_name: None,
            price: None,
            tool_calls: ToolCalls::Off,
            media: Media::default(),
            model: embedder.clone(),
        }]);

        let budget = Budget { tokens: Some(1000), ..Budget::default() };
        let new = NewRun { owner: Owner::new("key", None), budget, title: None };
        let vectors = runs.run_inline(new, Kind::Tool, async |run: &Run| {
            let whole_budget = ReservationRequest {
                node: "a".into(),
                model: "m".into(),
                price: None,
                prompt: 999,
                output: 1,
                enough: None,
                cut_off_at: 0,
                billed_if_dropped: false,
            };
            let held = run.reserve(whole_budget).await?;
            let release_once_node_is_free = async {
                embedder.leased.notified().await;
                while models.status().await[0].in_flight > 0 {}
                assert!(!embedder.was_called.load(Ordering::Relaxed));
                drop(held);
            };
            let texts = ["text".to_owned()];
            join(models.embed(run, "m", &texts, Urgency::Query), release_once_node_is_free).await.0
        });
        let vectors =
            timeout(Duration::from_secs(30), vectors).await.expect("the node stayed leased");
        assert_eq!(vectors.unwrap(), [[1.0]]);
    }
}
