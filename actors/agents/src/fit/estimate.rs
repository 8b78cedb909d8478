//! Projects what a fit will cost.

use ghostswarm_protocol::{Fit, FitEstimate, Owner, RunError, Tokens, Usd};
use ghostswarm_runs::llm::tokens;
use ghostswarm_store::Store;

use super::questions::{Questions, all_of};

/// The length that is assumed for the replies of a model that has answered none of the tasks yet.
const ASSUMED_OUTPUT_TOKENS: Tokens = 500;
/// About what the request for a final answer adds to a prompt.
const INSTRUCTION_TOKENS: Tokens = 150;

pub(crate) async fn estimate(
    store: &Store,
    owner: &Owner,
    fit: &Fit,
) -> Result<FitEstimate, RunError> {
    let questions = Questions::new(fit);
    let shared = tokens::estimate(&fit.job.prompt) + INSTRUCTION_TOKENS;
    let prompts: Vec<_> = fit.tasks.iter().map(|it| shared + tokens::of_text(&it.task)).collect();
    let nodes = fit.nodes.iter().map(|it| it.node.clone()).collect();
    let mut total = FitEstimate { nodes, usd: Some(Usd(0)), ..FitEstimate::default() };
    for (source, node) in questions.sources.iter().enumerate() {
        let mut asked = all_of(0..fit.tasks.len(), &[source]);
        let kept = questions.kept(store, owner, &asked).await?;
        asked.retain(|question| !kept.contains_key(question));
        let written: Tokens = kept.values().map(|sample| sample.usage.completion_tokens).sum();
        let reply = written.checked_div(kept.len() as u64).unwrap_or(ASSUMED_OUTPUT_TOKENS);
        let input: Tokens = asked.iter().map(|(task, _)| prompts[*task]).sum();
        let output = reply * asked.len() as u64;
        total.calls += asked.len() as u64;
        total.kept += kept.len() as u64;
        total.tokens += input + output;
        let usd = node.price.map(|price| price.of(input, output));
        total.usd = total.usd.zip(usd).map(|(sum, usd)| Usd(sum.0.saturating_add(usd.0)));
    }
    Ok(total)
}
