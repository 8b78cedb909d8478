//! The ways in which a call is changed to suit a server, and which of them are remembered.

use std::time::Duration;

use ghostswarm_protocol::{Api, Tokens};
use tokio::time::Instant;

/// A server can be upgraded or an error misread, so every change is tested again after this long.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const MOST_KEPT: usize = 128;

/// One departure from the usual request, in answer to a refusal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    /// A switch that the code that builds the request reads. It is `lasting` if the refusal was
    /// about the node, and not about this request.
    Flag { name: &'static str, lasting: bool },
    /// The node's model is served only through another API.
    Api(Api),
    /// The highest output limit to send.
    OutputCap { tokens: Tokens, lasting: bool },
    /// The field at a dotted path is left out.
    Without { path: String, scope: Scope },
    /// The response format with this hash is described in the prompt, and not sent as a parameter.
    /// One client's schema says nothing about another's, but the rows of a batch share a schema.
    WithoutFormat(u64),
}

/// The calls from which a refused field is left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    /// Every call in which no client asked for the field.
    Hint,
    /// The same, but only calls that offer tools.
    HintWithTools,
    /// Calls whose options have this hash. A server may refuse only a value or a combination, so
    /// one client's refusal must not cost another client the field.
    SameOptions(u64),
    ThisCall,
}

impl Change {
    pub fn lasting(name: &'static str) -> Self {
        Self::Flag { name, lasting: true }
    }

    fn is_lasting(&self) -> bool {
        match self {
            Self::Flag { lasting, .. } | Self::OutputCap { lasting, .. } => *lasting,
            Self::Without { scope, .. } => *scope != Scope::ThisCall,
            Self::Api(_) | Self::WithoutFormat(_) => true,
        }
    }
}

/// The changes that are in force for one call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Dialect(pub Vec<Change>);

impl Dialect {
    pub fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|change| matches!(change, Change::Flag { name, .. } if *name == flag))
    }

    /// Whether `change` would alter nothing.
    pub fn includes(&self, change: &Change) -> bool {
        match change {
            Change::Flag { name, .. } => self.has(name),
            _ => self.0.contains(change),
        }
    }

    pub fn api(&self) -> Option<Api> {
        self.0
            .iter()
            .find_map(|change| if let Change::Api(api) = change { Some(*api) } else { None })
    }

    pub fn output_cap(&self) -> Option<Tokens> {
        let caps = self.0.iter().filter_map(|change| match change {
            Change::OutputCap { tokens, .. } => Some(*tokens),
            _ => None,
        });
        caps.min()
    }
}

/// The changes that one call has tried, with the refusal that each answered.
#[derive(Default)]
pub(crate) struct Attempts(Vec<(String, Change)>);

impl Attempts {
    pub fn add(&mut self, refusal: &str, changes: &[Change]) {
        // The same refusal again shows that the changes that answered it before did nothing. Its
        // numbers are ignored, because a refusal that quotes the request changes with the limit.
        let refusal = refusal.replace(|it: char| it.is_ascii_digit(), "");
        self.0.retain(|(earlier, _)| *earlier != refusal);
        self.0.extend(changes.iter().map(|change| (refusal.clone(), change.clone())));
    }

    /// Returns the changes after which their refusal did not come again.
    pub fn into_effective(self) -> Vec<Change> {
        self.0.into_iter().map(|(_, change)| change).collect()
    }
}

/// The changes that have worked on a node, oldest first, each with the time when it expires.
#[derive(Default)]
pub(crate) struct Learned(Vec<(Change, Instant)>);

impl Learned {
    pub fn dialect(&mut self) -> Dialect {
        self.0.retain(|(_, expiry)| Instant::now() < *expiry);
        Dialect(self.0.iter().map(|(change, _)| change.clone()).collect())
    }

    /// Keeps those of `changes` that are about the node. Call it only once they have worked.
    pub fn remember(&mut self, changes: impl IntoIterator<Item = Change>) {
        for change in changes.into_iter().filter(Change::is_lasting) {
            self.0.retain(|(known, _)| *known != change);
            self.0.push((change, Instant::now() + KEPT_FOR));
        }
        self.0.drain(..self.0.len().saturating_sub(MOST_KEPT));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_that_helped_and_is_about_the_node_is_remembered() {
        let (mut attempts, mut learned) = (Attempts::default(), Learned::default());
        attempts.add("first, in 32768", &[Change::OutputCap { tokens: 200, lasting: true }]);
        attempts.add("first, in 200", &[Change::lasting("useful")]);
        attempts.add("second", &[Change::Flag { name: "for this call", lasting: false }]);
        learned.remember(attempts.into_effective());
        assert_eq!(learned.dialect().0, [Change::lasting("useful")]);
    }
}
