//! Tokens, money and the limits on them.

use std::{fmt, ops::AddAssign, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub type Tokens = u64;

/// An amount in US dollars. It is stored as whole billionths, so that sums are exact.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(try_from = "f64", into = "f64")]
#[schema(value_type = f64)]
pub struct Usd(pub u64);

impl Usd {
    const NANOS: f64 = 1e9;
    const MAX_DOLLARS: f64 = 1e9;
}

impl TryFrom<f64> for Usd {
    type Error = &'static str;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        if (0.0..=Self::MAX_DOLLARS).contains(&dollars) {
            Ok(Self((dollars * Self::NANOS).round() as u64))
        } else {
            Err("an amount of dollars must be between 0 and 1000000000")
        }
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> Self {
        usd.0 as f64 / Usd::NANOS
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", f64::from(*self))
    }
}

/// What a million tokens cost on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Usd,
    pub output: Usd,
    /// The price of prompt tokens that are read from a cache. It is `input` if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<Usd>,
    /// The price of prompt tokens that are written to a cache. It is `input` if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Usd>,
}

impl Price {
    const PER: u128 = 1_000_000;

    pub const fn new(input: Usd, output: Usd) -> Self {
        Self { input, output, cached_input: None, cache_write: None }
    }

    /// Returns the cost of these tokens without a cache, rounded up.
    pub fn of(self, prompt: Tokens, completion: Tokens) -> Usd {
        Self::total([(prompt, self.input), (completion, self.output)])
    }

    /// Returns the price at which every token of a prompt with these `marks` costs the most that one
    /// can.
    pub fn worst_case(self, marks: CacheMarks) -> Self {
        let write = match marks {
            CacheMarks::None => self.cache_write.unwrap_or_default(),
            CacheMarks::Short => self.short_write(),
            CacheMarks::Long => self.long_write(),
        };
        Self::new(self.input.max(write).max(self.cached_input.unwrap_or_default()), self.output)
    }

    /// Providers that bill writes to their cache usually take a quarter more for them.
    fn short_write(self) -> Usd {
        self.cache_write.unwrap_or(Usd(self.input.0.saturating_add(self.input.0 / 4)))
    }

    /// Anthropic takes twice the input price for what it keeps for an hour.
    fn long_write(self) -> Usd {
        Usd(self.input.0.saturating_mul(2)).max(self.short_write())
    }

    fn total<const N: usize>(items: [(Tokens, Usd); N]) -> Usd {
        let costs = items.map(|(tokens, price)| u128::from(tokens) * u128::from(price.0));
        let total = costs.into_iter().fold(0, u128::saturating_add);
        Usd(total.div_ceil(Self::PER).min(i64::MAX as u128) as u64)
    }

    /// How many output tokens `money` buys once `prompt` is paid for.
    pub fn output_for(self, money: Usd, prompt: Tokens) -> Tokens {
        let prompt = u128::from(prompt) * u128::from(self.input.0);
        let Some(rest) = (u128::from(money.0) * Self::PER).checked_sub(prompt) else {
            return 0;
        };
        rest.checked_div(self.output.0.into())
            .and_then(|tokens| tokens.try_into().ok())
            .unwrap_or(Tokens::MAX)
    }
}

/// The longest-lasting cache marks that a call may carry, which decide the price of its writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CacheMarks {
    #[default]
    None,
    Short,
    Long,
}

impl CacheMarks {
    /// Reads a `cache_control` object.
    pub fn of(mark: &serde_json::Value) -> Self {
        match &mark["ttl"] {
            _ if mark.is_null() => Self::None,
            ttl if ttl.is_null() || ttl == "5m" => Self::Short,
            _ => Self::Long,
        }
    }
}

/// What a server reports about a call's size and cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenCounts {
    /// All tokens of the prompt, including `cached` and `cache_write`.
    pub prompt: Tokens,
    /// All tokens of the reply, including `reasoning`.
    pub completion: Tokens,
    /// Prompt tokens that were read from a cache.
    pub cached: Tokens,
    /// Prompt tokens that were written to a cache.
    pub cache_write: Tokens,
    /// The part of `cache_write` that is kept for an hour, if the server says.
    pub long_cache_write: Option<Tokens>,
    pub reasoning: Tokens,
    /// What the server says that it billed.
    pub cost: Option<Usd>,
}

/// The tokens and money that were spent. A run's usage includes that of all its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub total_tokens: u64,
    /// The part of `prompt_tokens` that was read from a provider's cache.
    #[serde(default)]
    pub cached_tokens: u64,
    /// The part of `prompt_tokens` that was written to a provider's cache.
    #[serde(default)]
    pub cache_write_tokens: u64,
    /// The part of `completion_tokens` that the model spent on thinking.
    #[serde(default)]
    pub reasoning_tokens: u64,
    pub calls: u64,
    pub usd: Usd,
    /// Whether part of the usage is an estimate, because a server reported none or a call was cut
    /// off.
    pub estimated: bool,
    /// Tokens that may have been billed beyond `total_tokens`, for calls whose cost is unknown.
    /// They count against limits.
    #[serde(default)]
    pub held_tokens: u64,
    /// Dollars that may have been billed beyond `usd`, for the same calls.
    #[serde(default)]
    pub held_usd: Usd,
}

impl Usage {
    pub fn of_call(
        prompt: Tokens,
        completion: Tokens,
        price: Option<Price>,
        estimated: bool,
    ) -> Self {
        Self {
            prompt_tokens: prompt,
            completion_tokens: completion,
            total_tokens: prompt + completion,
            calls: 1,
            usd: price.unwrap_or_default().of(prompt, completion),
            estimated,
            ..Self::default()
        }
    }

    /// Returns the usage of a call as its server reported it. The server's own cost has precedence
    /// over `price`, unless it is zero, which gateways report for what they do not bill themselves.
    pub fn of_counts(counts: TokenCounts, price: Option<Price>) -> Self {
        let (TokenCounts { prompt, completion, .. }, price) = (counts, price.unwrap_or_default());
        let cached = counts.cached.min(prompt);
        let written = counts.cache_write.min(prompt - cached);
        let long = counts.long_cache_write.unwrap_or_default().min(written);
        let write_price = price.cache_write.unwrap_or(price.input);
        let listed = Price::total([
            (prompt - cached - written, price.input),
            (cached, price.cached_input.unwrap_or(price.input)),
            (written - long, write_price),
            (long, price.long_write()),
            (completion, price.output),
        ]);
        let billed = counts.cost.filter(|cost| cost.0 > 0);
        // Where the price of a write is not known, its usual surcharge is held.
        let surcharge =
            Usd(if billed.is_none() { price.short_write().0 - write_price.0 } else { 0 });
        Self {
            cached_tokens: cached,
            cache_write_tokens: written,
            reasoning_tokens: counts.reasoning.min(completion),
            usd: billed.unwrap_or(listed),
            held_usd: Price::total([(written - long, surcharge)]),
            ..Self::of_call(prompt, completion, None, false)
        }
    }

    /// Returns the usage of a lost call: one that was cut off, so that nothing is known of its cost
    /// except that it is at most `most`.
    pub fn of_lost_call(most: Self) -> Self {
        Self { calls: 1, estimated: true, ..Self::default() }.holding_up_to(most)
    }

    /// Holds the difference between this usage and the `most` that the call can have cost.
    pub fn holding_up_to(self, most: Self) -> Self {
        Self {
            held_tokens: most.total_tokens.saturating_sub(self.total_tokens),
            held_usd: Usd(most.usd.0.saturating_sub(self.usd.0)),
            ..self
        }
    }

    /// The tokens that count against limits: those known and those held.
    pub fn counted_tokens(self) -> Tokens {
        self.total_tokens + self.held_tokens
    }

    /// The dollars that count against limits: those known and those held.
    pub fn counted_usd(self) -> Usd {
        Usd(self.usd.0.saturating_add(self.held_usd.0))
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.prompt_tokens += more.prompt_tokens;
        self.completion_tokens += more.completion_tokens;
        self.total_tokens += more.total_tokens;
        self.cached_tokens += more.cached_tokens;
        self.cache_write_tokens += more.cache_write_tokens;
        self.reasoning_tokens += more.reasoning_tokens;
        self.calls += more.calls;
        self.usd.0 = self.usd.0.saturating_add(more.usd.0);
        self.estimated |= more.estimated;
        self.held_tokens += more.held_tokens;
        self.held_usd.0 = self.held_usd.0.saturating_add(more.held_usd.0);
    }
}

/// The most that a run and all its children may spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<Usd>,
    /// Wall-clock time from when the run was accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

impl Budget {
    /// Returns the lower of each pair of limits.
    pub fn within(self, cap: Self) -> Self {
        fn tighter<T: PartialOrd>(a: Option<T>, b: Option<T>) -> Option<T> {
            match (a, b) {
                (Some(a), Some(b)) => Some(if a < b { a } else { b }),
                (a, b) => a.or(b),
            }
        }
        Self {
            tokens: tighter(self.tokens, cap.tokens),
            usd: tighter(self.usd, cap.usd),
            seconds: tighter(self.seconds, cap.seconds),
        }
    }
}

/// The most that a key may spend. A day is a UTC day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyLimits {
    pub daily_tokens: Option<Tokens>,
    pub daily_usd: Option<Usd>,
    /// The summed duration of the key's model calls.
    pub daily_time: Option<Duration>,
    pub total_usd: Option<Usd>,
    /// The limits of each end user. Requests that name no user count as one user's.
    pub user_daily_tokens: Option<Tokens>,
    pub user_daily_usd: Option<Usd>,
}

impl KeyLimits {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    pub fn on_money(&self) -> bool {
        self.daily_usd.is_some() || self.total_usd.is_some() || self.user_daily_usd.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Price = Price::new(Usd(3_000_000_000), Usd(15_000_000_000));
    const CACHING: Price = Price {
        cached_input: Some(Usd(300_000_000)),
        cache_write: Some(Usd(3_750_000_000)),
        ..PLAIN
    };
    const COUNTS: TokenCounts = TokenCounts {
        prompt: 1000,
        completion: 100,
        cached: 700,
        cache_write: 200,
        long_cache_write: None,
        reasoning: 60,
        cost: None,
    };

    #[test]
    fn a_call_costs_what_is_billed_and_no_more_than_its_worst_case() {
        let cost = |counts, price| {
            let usage = Usage::of_counts(counts, Some(price));
            (usage.usd.0, usage.held_usd.0)
        };
        assert_eq!(cost(COUNTS, CACHING), (300_000 + 210_000 + 750_000 + 1_500_000, 0));
        assert_eq!(cost(COUNTS, PLAIN), (4_500_000, 150_000));
        assert_eq!(cost(TokenCounts { cost: Some(Usd(7)), ..COUNTS }, PLAIN), (7, 0));
        assert_eq!(cost(TokenCounts { cost: Some(Usd(0)), ..COUNTS }, PLAIN).0, 4_500_000);
        let all_written = TokenCounts { cached: 0, cache_write: 5000, ..COUNTS };
        let for_an_hour = TokenCounts { long_cache_write: Some(5000), ..all_written };
        assert_eq!(cost(for_an_hour, CACHING), (6_000_000 + 1_500_000, 0));
        for (counts, marks) in [(all_written, CacheMarks::Short), (for_an_hour, CacheMarks::Long)] {
            for price in [PLAIN, CACHING] {
                let (known, held) = cost(counts, price);
                assert_eq!(known + held, price.worst_case(marks).of(1000, 100).0);
            }
        }
    }
}
