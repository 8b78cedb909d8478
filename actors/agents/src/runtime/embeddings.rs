//! A client's request for embeddings. It is a run that is cancelled if its client leaves.

use ghostswarm_memory::Embedding;
use ghostswarm_protocol::{
    Budget, ErrorCode, Event, Kind, Output, Owner, Price, RunError, RunId, Tokens, ToolResult,
    TraceParent, Usage,
    ports::{Embedder, Urgency},
};
use ghostswarm_runs::{
    llm::{Models, tokens},
    run::{NewRun, ReservationRequest, Run},
};

use super::Runtime;

/// A node gets this many texts in one call, which keeps its reply at a few megabytes.
const TEXTS_PER_CALL: usize = 128;
/// The built-in embedder gets this many texts at a time, so that other requests get their turns.
const TEXTS_PER_TURN: usize = 16;
/// The built-in embedder reads this much of a text.
const BUILT_IN_TOKENS: Tokens = 256;

pub struct EmbeddingRequest {
    pub owner: Owner,
    pub trace: Option<TraceParent>,
    pub texts: Vec<String>,
    /// Whether to use pool `embedding` even if memory has another embedder.
    pub on_node: bool,
    /// The number of leading dimensions to keep of each vector.
    pub dimensions: Option<usize>,
    /// What the route left out of the request, in words for the client.
    pub warnings: Vec<String>,
}

pub struct Embeddings {
    pub model: String,
    /// One vector for each text, in the same order.
    pub vectors: Vec<Vec<f32>>,
    pub warnings: Vec<String>,
}

impl Runtime {
    /// Returns the run's id and usage, with its result.
    pub async fn embed(
        &self,
        EmbeddingRequest { owner, trace, texts, on_node, dimensions, warnings }: EmbeddingRequest,
    ) -> Result<(RunId, Usage, Result<Embeddings, RunError>), RunError> {
        let built_in = match &self.services.memory.settings().embedding {
            _ if on_node => None,
            Embedding::Pool => None,
            Embedding::InProcess(embedder) => Some(embedder.clone()),
            Embedding::Off => {
                let message = "the model `ghost` is memory's embedder, and `memory.embedder` is \
                               \"none\"; change that, or name a node of pool `embedding`";
                return Err(RunError::new(ErrorCode::NoNode, message));
            }
        };
        let models = self.models.clone();
        let work = async move |run: &Run| {
            let mut embeddings = match built_in {
                Some(embedder) => in_process(run, &*embedder, &texts).await?,
                None => on_nodes(run, &models, &texts).await?,
            };
            embeddings.check(texts.len())?;
            embeddings.warnings.extend_from_slice(&warnings);
            dimensions.map(|dimensions| embeddings.shorten(dimensions)).transpose()?;
            for message in embeddings.warnings.clone() {
                run.emit(Event::Warning { message });
            }
            Ok((embeddings, Output::Tool(ToolResult::text(""))))
        };
        let new = NewRun { owner, budget: Budget::default(), title: Some("Embeddings".into()) };
        self.cycle.note_activity();
        self.runs.run_attached(new, Kind::Memory, trace, work).await
    }
}

async fn on_nodes(run: &Run, models: &Models, texts: &[String]) -> Result<Embeddings, RunError> {
    let (model, mut vectors) = (models.embedding_model().await?, Vec::new());
    for texts in texts.chunks(TEXTS_PER_CALL) {
        vectors.extend(models.embed(run, &model, texts, Urgency::Query).await?);
    }
    Ok(Embeddings { model, vectors, warnings: Vec::new() })
}

/// The built-in embedder costs no money, but its tokens count, so that limits bound its use.
async fn in_process(
    run: &Run,
    embedder: &dyn Embedder,
    texts: &[String],
) -> Result<Embeddings, RunError> {
    let sizes: Vec<_> = texts.iter().map(|text| tokens::of_text(text)).collect();
    let read = |sizes: &[Tokens]| sizes.iter().map(|&size| size.clamp(1, BUILT_IN_TOKENS)).sum();
    let (model, price) = (embedder.vector_space(), Some(Price::default()));
    let request = ReservationRequest {
        node: "builtin".into(),
        model: model.into(),
        price,
        prompt: read(&sizes),
        output: 1,
        enough: None,
        cut_off_at: 0,
        billed_if_dropped: false,
    };
    let mut reservation = run.reserve(request).await?;
    // A large request must not hold up the queries of recall.
    let urgency = if texts.len() == 1 { Urgency::Query } else { Urgency::Backlog };
    let (mut vectors, mut spent) = (Vec::new(), 0);
    for (texts, sizes) in texts.chunks(TEXTS_PER_TURN).zip(sizes.chunks(TEXTS_PER_TURN)) {
        let embedded = embedder.embed(texts.to_vec(), urgency).await;
        vectors.extend(embedded.map_err(|why| RunError::new(ErrorCode::UpstreamError, why))?);
        spent += read(sizes);
        reservation.spend(Usage::of_call(spent, 0, price, true));
    }
    let long = sizes.iter().filter(|&&size| size > BUILT_IN_TOKENS).count();
    let warning = (long > 0).then(|| {
        format!(
            "the built-in embedder reads only the first {BUILT_IN_TOKENS} tokens of a text, and \
             about {long} of the texts have more"
        )
    });
    Ok(Embeddings { model: model.into(), vectors, warnings: Vec::from_iter(warning) })
}

impl Embeddings {
    fn size(&self) -> usize {
        self.vectors.first().map_or(0, Vec::len)
    }

    fn check(&self, texts: usize) -> Result<(), RunError> {
        let size = self.size();
        let is_sound =
            |vector: &Vec<f32>| vector.len() == size && vector.iter().all(|it| it.is_finite());
        if self.vectors.len() == texts && size > 0 && self.vectors.iter().all(is_sound) {
            return Ok(());
        }
        let message = "the embedder did not give one vector of one size for each text";
        Err(RunError::new(ErrorCode::UpstreamError, message))
    }

    /// Cuts each vector and scales it back to length 1, as OpenAI does for `dimensions`.
    fn shorten(&mut self, dimensions: usize) -> Result<(), RunError> {
        let size = self.size();
        if dimensions > size {
            let message = format!("`dimensions` may be at most {size} for this model");
            return Err(RunError::invalid("dimensions", message));
        }
        if dimensions < size {
            for vector in &mut self.vectors {
                vector.truncate(dimensions);
                let length = vector.iter().map(|number| number * number).sum::<f32>().sqrt();
                vector.iter_mut().for_each(|number| *number /= length.max(f32::MIN_POSITIVE));
            }
            self.warnings.push(format!(
                "the vectors were cut from {size} to {dimensions} dimensions, which suits only a \
                 model that was trained for it"
            ));
        }
        Ok(())
    }
}
