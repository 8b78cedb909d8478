//! The `usage` of a completion, as servers report it and as ghostswarm does.

use ghostswarm_protocol::{Tokens, Usage, Usd, ports::TokenCounts};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

/// Token counts are capped at this, so that a nonsensical one cannot overflow a total.
pub(crate) const MAX_TOKENS: Tokens = 1 << 32;
const CACHE_READS: [&str; 5] = [
    "/prompt_tokens_details/cached_tokens",
    "/cached_tokens",
    "/num_cached_tokens",
    "/prompt_cache_hit_tokens",
    "/cache_read_input_tokens",
];
const CACHE_WRITES: [&str; 3] = [
    "/prompt_tokens_details/cache_write_tokens",
    "/prompt_tokens_details/cache_creation_input_tokens",
    "/cache_creation_input_tokens",
];
const LONG_CACHE_WRITES: [&str; 2] = [
    "/cache_creation/ephemeral_1h_input_tokens",
    "/prompt_tokens_details/cache_creation_token_details/ephemeral_1h_input_tokens",
];
const REASONING: [&str; 2] = ["/completion_tokens_details/reasoning_tokens", "/reasoning_tokens"];
/// Where servers report what they billed, and how many of that unit make a dollar.
const COSTS: [(&str, f64); 5] = [
    ("/cost", 1.0),
    ("/cost/total_cost", 1.0),
    ("/cost/usd", 1.0),
    ("/estimated_cost", 1.0),
    ("/cost_in_usd_ticks", 1e10),
];

#[derive(Serialize, ToSchema)]
pub struct CompletionUsage {
    #[serde(flatten)]
    usage: Usage,
    prompt_tokens_details: PromptTokensDetails,
    completion_tokens_details: CompletionTokensDetails,
}

#[derive(Serialize, ToSchema)]
struct PromptTokensDetails {
    cached_tokens: u64,
    cache_write_tokens: u64,
}

#[derive(Serialize, ToSchema)]
struct CompletionTokensDetails {
    reasoning_tokens: u64,
}

impl From<Usage> for CompletionUsage {
    fn from(usage: Usage) -> Self {
        let Usage { cached_tokens, cache_write_tokens, reasoning_tokens, .. } = usage;
        Self {
            usage,
            prompt_tokens_details: PromptTokensDetails { cached_tokens, cache_write_tokens },
            completion_tokens_details: CompletionTokensDetails { reasoning_tokens },
        }
    }
}

/// Reads a server's `usage`. Returns `None` for zeros, which some servers send for "unknown".
pub fn token_counts(usage: &Value) -> Option<TokenCounts> {
    let count = |place: &str| Some(usage.pointer(place)?.as_u64()?.min(MAX_TOKENS));
    let most = |places: &[&str]| places.iter().filter_map(|place| count(place)).max().unwrap_or(0);
    let (mut prompt, total) = (count("/prompt_tokens")?, count("/total_tokens"));
    let mut completion = count("/completion_tokens").or(total.map(|_| 0))?;
    let (cached, cache_write) = (most(&CACHE_READS), most(&CACHE_WRITES));
    // Some gateways follow Anthropic, and leave the cache out of the prompt's count.
    if cached.max(cache_write) > prompt {
        prompt += cached + cache_write;
    }
    // Some servers count thinking or audio only in the total.
    let unlisted = total.unwrap_or_default().saturating_sub(prompt + completion);
    let is_audio = count("/prompt_tokens_details/audio_tokens") == Some(unlisted);
    *(if is_audio { &mut prompt } else { &mut completion }) += unlisted;
    (prompt + completion > 0).then(|| TokenCounts {
        prompt,
        completion,
        cached,
        cache_write: cache_write.min(prompt - cached),
        long_cache_write: LONG_CACHE_WRITES.into_iter().find_map(count),
        reasoning: most(&REASONING).min(completion),
        cost: cost(usage),
    })
}

pub(crate) fn cost(usage: &Value) -> Option<Usd> {
    let billed =
        COSTS.iter().find_map(|(place, unit)| Some(usage.pointer(place)?.as_f64()? / unit))?;
    // With the user's own key for a provider, OpenRouter's `cost` is only its fee.
    let by_provider = if usage["is_byok"] == true {
        usage["cost_details"]["upstream_inference_cost"].as_f64()?
    } else {
        0.0
    };
    Usd::try_from(billed + by_provider).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_servers_usage_gives_what_was_billed() {
        let usual = TokenCounts { prompt: 100, completion: 10, ..TokenCounts::default() };
        for (fields, counts) in [
            (
                json!({"prompt_cache_hit_tokens": 64, "prompt_tokens_details": {"cached_tokens": 64}}),
                TokenCounts { cached: 64, ..usual },
            ),
            (
                json!({"cache_read_input_tokens": 900}),
                TokenCounts { prompt: 1000, cached: 900, ..usual },
            ),
            (
                json!({"total_tokens": 140, "completion_tokens_details": {"reasoning_tokens": 30}}),
                TokenCounts { completion: 40, reasoning: 30, ..usual },
            ),
            (
                json!({"cost": 0.25, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.5}}),
                TokenCounts { cost: Usd::try_from(0.75).ok(), ..usual },
            ),
        ] {
            let mut usage = fields;
            (usage["prompt_tokens"], usage["completion_tokens"]) = (100.into(), 10.into());
            assert_eq!(token_counts(&usage), Some(counts), "{usage}");
        }
    }
}
