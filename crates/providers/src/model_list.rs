//! Reads a list of models in OpenAI's form, with the limits and prices that servers add to it.

use ghostswarm_protocol::{Price, Usd, ports::ModelInfo};
use serde_json::Value;

const WINDOWS: [&str; 8] = [
    "/meta/n_ctx",
    "/max_model_len",
    "/context_length",
    "/context_window",
    "/max_context_length",
    "/max_input_tokens",
    "/model_spec/availableContextTokens",
    "/capabilities/limits/max_context_window_tokens",
];
const OUTPUT_LIMITS: [&str; 5] = [
    "/top_provider/max_completion_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/max_tokens",
    "/capabilities/limits/max_output_tokens",
];

/// Where a list has the prices of input, output, cache reads and cache writes.
struct PriceFields {
    places: [&'static str; 4],
    /// Whether they are strings. The same names mean another unit where they are numbers.
    are_strings: bool,
    /// The factor that gives dollars for a million tokens.
    scale: f64,
}

const PRICES: [PriceFields; 5] = [
    // OpenRouter.
    PriceFields {
        places: [
            "/pricing/prompt",
            "/pricing/completion",
            "/pricing/input_cache_read",
            "/pricing/input_cache_write",
        ],
        are_strings: true,
        scale: 1e6,
    },
    // Vercel's gateway.
    PriceFields {
        places: [
            "/pricing/input",
            "/pricing/output",
            "/pricing/input_cache_read",
            "/pricing/input_cache_write",
        ],
        are_strings: true,
        scale: 1e6,
    },
    // Together.
    PriceFields {
        places: ["/pricing/input", "/pricing/output", "/pricing/cached_input", ""],
        are_strings: false,
        scale: 1.0,
    },
    // Venice.
    PriceFields {
        places: [
            "/model_spec/pricing/input/usd",
            "/model_spec/pricing/output/usd",
            "/model_spec/pricing/cache_input/usd",
            "/model_spec/pricing/cache_write/usd",
        ],
        are_strings: false,
        scale: 1.0,
    },
    // xAI, in cents for a hundred million tokens.
    PriceFields {
        places: [
            "/prompt_text_token_price",
            "/completion_text_token_price",
            "/cached_prompt_text_token_price",
            "",
        ],
        are_strings: false,
        scale: 1e-4,
    },
];

pub(crate) fn read(list: &Value) -> Vec<ModelInfo> {
    let entries = list["data"].as_array().or(list.as_array()).into_iter().flatten();
    let info = |entry: &Value| {
        let first = |places: &[&str]| {
            places.iter().find_map(|place| entry.pointer(place)?.as_u64().filter(|it| *it > 0))
        };
        Some(ModelInfo {
            model: entry["id"].as_str()?.to_owned(),
            context_tokens: first(&WINDOWS),
            max_output_tokens: first(&OUTPUT_LIMITS),
            price: PRICES.iter().find_map(|fields| fields.read(entry)),
            ..ModelInfo::default()
        })
    };
    entries.filter_map(info).collect()
}

impl PriceFields {
    /// Returns `None` for a negative price, which stands for one that varies.
    fn read(&self, entry: &Value) -> Option<Price> {
        let [input, output, cached_input, cache_write] = self.places.map(|place| {
            let value = entry.pointer(place)?;
            let number =
                if self.are_strings { value.as_str()?.parse().ok()? } else { value.as_f64()? };
            // The lists that use numbers write 0 for a model that is not billed by the token.
            Usd::try_from(number * self.scale).ok().filter(|usd| self.are_strings || usd.0 > 0)
        });
        Some(Price { input: input?, output: output?, cached_input, cache_write })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn prices_and_limits_are_read_in_each_lists_unit() {
        let models = read(&json!({"data": [
            {"id": "a", "context_length": 200_000, "top_provider": {"max_completion_tokens": 64_000},
             "pricing": {"prompt": "0.000003", "completion": "0.000015", "input_cache_read": "0.0000003"}},
            {"id": "b", "pricing": {"input": 3, "output": 15, "cached_input": 0.3}},
            {"id": "auto", "pricing": {"prompt": "-1", "completion": "-1"}},
        ]}));
        let price = json!({"input": 3, "output": 15, "cached_input": 0.3});
        let price: Option<Price> = serde_json::from_value(price).unwrap();
        assert_eq!(models.iter().map(|it| it.price).collect::<Vec<_>>(), [price, price, None]);
        assert_eq!(
            (models[0].context_tokens, models[0].max_output_tokens),
            (Some(200_000), Some(64_000))
        );
    }
}
