//! A job's strategy, together with the settings that only that strategy uses.
//!
//! Requests and stored jobs list those settings side by side, as `StrategyFields`. They are parsed
//! into a `StrategySpec`, which cannot hold a setting that its strategy would ignore.

use std::{mem::take, sync::Arc};

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;

use crate::{CascadePlan, Check, NamedAgent, RunError};

const MAX_VOTED_FIELDS: usize = 100;
const MAX_PARTS: usize = 1000;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StrategyName {
    #[default]
    Vote,
    Merge,
    Debate,
    Verify,
    Tree,
    Hypothesis,
    Best,
    Synthesize,
    /// The plan of a fitted cascade, which a job names in `cascade`.
    Cascade,
    /// One of the others, picked by the job's fields or by its first replies.
    Auto,
}

impl StrategyName {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Lists the strategies that can be asked for by name alone.
    pub fn selectable() -> Vec<Self> {
        Self::VARIANTS.iter().copied().filter(|name| *name != Self::Cascade).collect()
    }
}

/// A strategy and its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StrategyFields", into = "StrategyFields")]
pub enum StrategySpec {
    Vote(VoteSpec),
    Merge(MergeSpec),
    Debate(VoteSpec),
    Verify(Arc<Check>),
    /// Without a check, a model rates the steps.
    Tree(Option<Arc<Check>>),
    Hypothesis,
    Best,
    Synthesize,
    Cascade(CascadeSpec),
    /// Holds the strategy that the job's settings imply. If they imply none, the task decides.
    Auto(Option<Box<StrategySpec>>),
}

/// The settings of a strategy that ends in a vote.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VoteSpec {
    /// The agents of a team, each of which gets the whole task. Empty if there is no team.
    pub agents: Vec<NamedAgent>,
    /// The fields of a structured answer that must agree. If the list is empty, all must.
    pub vote_on: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CascadeSpec {
    /// A copy of the plan, so that a replay does not depend on later fits.
    pub plan: Arc<CascadePlan>,
    pub vote_on: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MergeSpec {
    pub division: Division,
    /// The user's instructions on how to combine the results.
    pub instructions: Option<String>,
}

/// How `merge` divides the work among its workers.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Division {
    /// The strategy splits the task itself.
    #[default]
    Automatic,
    /// Each worker does one of these parts.
    Parts(Vec<String>),
    /// Each of these agents does the whole task.
    Team(Vec<NamedAgent>),
}

impl Default for StrategySpec {
    fn default() -> Self {
        Self::Vote(VoteSpec::default())
    }
}

// A job is stored through these accessors. Their matches list every variant, so that a new strategy
// cannot compile and then lose a setting.
impl StrategySpec {
    pub fn name(&self) -> StrategyName {
        match self {
            Self::Vote(_) => StrategyName::Vote,
            Self::Merge(_) => StrategyName::Merge,
            Self::Debate(_) => StrategyName::Debate,
            Self::Verify(_) => StrategyName::Verify,
            Self::Tree(_) => StrategyName::Tree,
            Self::Hypothesis => StrategyName::Hypothesis,
            Self::Best => StrategyName::Best,
            Self::Synthesize => StrategyName::Synthesize,
            Self::Cascade(_) => StrategyName::Cascade,
            Self::Auto(_) => StrategyName::Auto,
        }
    }

    /// Returns the check that workers run on their replies, if there is one.
    pub fn check(&self) -> Option<&Arc<Check>> {
        match self {
            Self::Verify(check) | Self::Tree(Some(check)) => Some(check),
            Self::Auto(Some(implied)) => implied.check(),
            Self::Vote(_)
            | Self::Merge(_)
            | Self::Debate(_)
            | Self::Tree(None)
            | Self::Hypothesis
            | Self::Best
            | Self::Synthesize
            | Self::Cascade(_)
            | Self::Auto(None) => None,
        }
    }

    /// Returns the agents of the team, or an empty list if there is no team.
    pub fn agents(&self) -> &[NamedAgent] {
        match self {
            Self::Vote(vote) | Self::Debate(vote) => &vote.agents,
            Self::Merge(MergeSpec { division: Division::Team(agents), .. }) => agents,
            Self::Auto(Some(implied)) => implied.agents(),
            Self::Merge(MergeSpec {
                division: Division::Automatic | Division::Parts(_), ..
            })
            | Self::Verify(_)
            | Self::Tree(_)
            | Self::Hypothesis
            | Self::Best
            | Self::Synthesize
            | Self::Cascade(_)
            | Self::Auto(None) => &[],
        }
    }

    pub fn agents_mut(&mut self) -> &mut [NamedAgent] {
        match self {
            Self::Vote(vote) | Self::Debate(vote) => &mut vote.agents,
            Self::Merge(MergeSpec { division: Division::Team(agents), .. }) => agents,
            Self::Auto(Some(implied)) => implied.agents_mut(),
            Self::Merge(MergeSpec {
                division: Division::Automatic | Division::Parts(_), ..
            })
            | Self::Verify(_)
            | Self::Tree(_)
            | Self::Hypothesis
            | Self::Best
            | Self::Synthesize
            | Self::Cascade(_)
            | Self::Auto(None) => &mut [],
        }
    }

    /// Returns the fields of a structured answer that must agree. An empty list means all.
    pub fn vote_on(&self) -> &[String] {
        match self {
            Self::Vote(vote) | Self::Debate(vote) => &vote.vote_on,
            Self::Cascade(cascade) => &cascade.vote_on,
            Self::Auto(Some(implied)) => implied.vote_on(),
            Self::Merge(_)
            | Self::Verify(_)
            | Self::Tree(_)
            | Self::Hypothesis
            | Self::Best
            | Self::Synthesize
            | Self::Auto(None) => &[],
        }
    }

    /// Returns the parts that the user has split the task into, if any.
    pub fn parts(&self) -> &[String] {
        match self {
            Self::Merge(MergeSpec { division: Division::Parts(parts), .. }) => parts,
            Self::Auto(Some(implied)) => implied.parts(),
            Self::Merge(MergeSpec {
                division: Division::Automatic | Division::Team(_), ..
            })
            | Self::Vote(_)
            | Self::Debate(_)
            | Self::Verify(_)
            | Self::Tree(_)
            | Self::Hypothesis
            | Self::Best
            | Self::Synthesize
            | Self::Cascade(_)
            | Self::Auto(None) => &[],
        }
    }

    pub fn cascade(&self) -> Option<&Arc<CascadePlan>> {
        match self {
            Self::Cascade(cascade) => Some(&cascade.plan),
            Self::Auto(Some(implied)) => implied.cascade(),
            _ => None,
        }
    }

    pub fn merge_instructions(&self) -> Option<&str> {
        match self {
            Self::Merge(merge) => merge.instructions.as_deref(),
            Self::Auto(Some(implied)) => implied.merge_instructions(),
            Self::Vote(_)
            | Self::Debate(_)
            | Self::Verify(_)
            | Self::Tree(_)
            | Self::Hypothesis
            | Self::Best
            | Self::Synthesize
            | Self::Cascade(_)
            | Self::Auto(None) => None,
        }
    }
}

/// The settings of all strategies side by side, as a request gives them and the store keeps them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StrategyFields {
    pub strategy: StrategyName,
    #[serde(default)]
    pub parts: Vec<String>,
    #[serde(default)]
    pub check: Option<Arc<Check>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<NamedAgent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_instructions: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vote_on: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<Arc<CascadePlan>>,
}

impl StrategyFields {
    /// Returns the strategy that the settings imply, such as `verify` for a `check`. The field
    /// `strategy` is ignored.
    pub fn implied(&self) -> Option<StrategyName> {
        if self.cascade.is_some() {
            Some(StrategyName::Cascade)
        } else if self.check.is_some() {
            Some(StrategyName::Verify)
        } else if !self.parts.is_empty() || self.merge_instructions.is_some() {
            Some(StrategyName::Merge)
        } else if !self.vote_on.is_empty() {
            Some(StrategyName::Vote)
        } else {
            (!self.agents.is_empty()).then_some(StrategyName::Merge)
        }
    }

    /// Parses the settings of a new job, which draws up to `samples` replies. `is_structured` says
    /// whether its `response_format` asks for JSON.
    pub fn parse(self, samples: u32, is_structured: bool) -> Result<StrategySpec, RunError> {
        let name = self.strategy;
        let has_vote_on = !self.vote_on.is_empty();
        let votes = has_vote_on || matches!(name, StrategyName::Vote | StrategyName::Debate);
        if votes && (samples as usize) < self.agents.len() {
            return Err(invalid("samples", "must be at least the number of `agents`"));
        }
        if has_vote_on && !is_structured {
            return Err(invalid("vote_on", "needs a `response_format` that asks for JSON"));
        }
        let spec = StrategySpec::try_from(self)?;
        if spec.vote_on().len() > MAX_VOTED_FIELDS {
            Err(invalid("vote_on", &format!("may name at most {MAX_VOTED_FIELDS} fields")))
        } else if spec.parts().iter().any(|part| part.trim().is_empty()) {
            Err(invalid("parts", "may not hold an empty part"))
        } else if spec.parts().len() > MAX_PARTS {
            Err(invalid("parts", &format!("may hold at most {MAX_PARTS} parts")))
        } else if is_structured && matches!(name, StrategyName::Tree | StrategyName::Hypothesis) {
            let why = "cannot be kept to by `tree` or `hypothesis`; use another strategy";
            Err(invalid("response_format", why))
        } else {
            Ok(spec)
        }
    }

    /// Moves out the settings that the named strategy uses. Returns `None` for `verify` without a
    /// check, and for `cascade` without a plan.
    fn take_spec(&mut self, name: StrategyName) -> Option<StrategySpec> {
        Some(match name {
            StrategyName::Vote => StrategySpec::Vote(self.take_vote()),
            StrategyName::Merge => StrategySpec::Merge(self.take_merge()),
            StrategyName::Debate => StrategySpec::Debate(self.take_vote()),
            StrategyName::Verify => StrategySpec::Verify(self.check.take()?),
            StrategyName::Tree => StrategySpec::Tree(self.check.take()),
            StrategyName::Hypothesis => StrategySpec::Hypothesis,
            StrategyName::Best => StrategySpec::Best,
            StrategyName::Synthesize => StrategySpec::Synthesize,
            StrategyName::Cascade => StrategySpec::Cascade(CascadeSpec {
                plan: self.cascade.take()?,
                vote_on: take(&mut self.vote_on),
            }),
            StrategyName::Auto => {
                let implied = self.implied().and_then(|name| self.take_spec(name));
                StrategySpec::Auto(implied.map(Box::new))
            }
        })
    }

    /// Moves out the settings of a vote. If `check` or `parts` is set, nothing is moved, so that
    /// `try_from` finds `agents` or `vote_on` left over and names it in its error.
    fn take_vote(&mut self) -> VoteSpec {
        if self.check.is_some() || !self.parts.is_empty() {
            return VoteSpec::default();
        }
        VoteSpec { agents: take(&mut self.agents), vote_on: take(&mut self.vote_on) }
    }

    /// Moves out the settings of a merge. If `check` is set, nothing is moved, so that `try_from`
    /// finds the conflicting settings left over and refuses them.
    fn take_merge(&mut self) -> MergeSpec {
        if self.check.is_some() {
            return MergeSpec::default();
        }
        let division = if !self.parts.is_empty() {
            Division::Parts(take(&mut self.parts))
        } else if !self.agents.is_empty() {
            Division::Team(take(&mut self.agents))
        } else {
            Division::Automatic
        };
        MergeSpec { division, instructions: self.merge_instructions.take() }
    }
}

/// The strategy takes the settings that it uses, and any setting that is left over is an error.
impl TryFrom<StrategyFields> for StrategySpec {
    type Error = RunError;

    fn try_from(mut fields: StrategyFields) -> Result<Self, RunError> {
        const NEEDS_MERGE: &str = "needs the strategy `merge`, and no `check`";
        let spec = fields.take_spec(fields.strategy);
        let (param, why) = match spec {
            None if fields.strategy == StrategyName::Cascade => {
                ("cascade", "must name a fitted cascade")
            }
            _ if fields.cascade.is_some() => ("cascade", "needs the strategy `cascade`"),
            _ if !fields.agents.is_empty() => (
                "agents",
                "needs the strategy `merge`, `debate` or `vote`, and neither `parts` nor `check`",
            ),
            _ if fields.merge_instructions.is_some() => ("merge_instructions", NEEDS_MERGE),
            _ if !fields.vote_on.is_empty() => ("vote_on", "needs the strategy `vote` or `debate`"),
            _ if fields.check.is_some() => ("check", "needs the strategy `verify` or `tree`"),
            None => (
                "check",
                r#"is required by `verify`, as in {"command": "python test.py", "answer_file": "solution.py", "files": {"test.py": "…"}}"#,
            ),
            _ if !fields.parts.is_empty() => ("parts", NEEDS_MERGE),
            Some(spec) => return Ok(spec),
        };
        Err(invalid(param, why))
    }
}

impl From<StrategySpec> for StrategyFields {
    fn from(spec: StrategySpec) -> Self {
        Self {
            strategy: spec.name(),
            parts: spec.parts().to_vec(),
            check: spec.check().cloned(),
            agents: spec.agents().to_vec(),
            merge_instructions: spec.merge_instructions().map(Into::into),
            vote_on: spec.vote_on().to_vec(),
            cascade: spec.cascade().cloned(),
        }
    }
}

fn invalid(param: &str, why: &str) -> RunError {
    RunError::invalid(param, format!("`{param}` {why}"))
}

#[cfg(test)]
mod tests {
    use super::{StrategyName::*, *};

    /// Returns fields in which the named settings are set.
    fn fields(strategy: StrategyName, set: &[&str]) -> StrategyFields {
        let agent = NamedAgent {
            name: "ann".into(),
            instructions: "Help.".into(),
            node: None,
            tools: None,
        };
        let has = |name: &str| set.contains(&name);
        StrategyFields {
            strategy,
            parts: Vec::from_iter(has("parts").then(|| "Cats".to_owned())),
            check: has("check").then(Arc::default),
            agents: Vec::from_iter(has("agents").then_some(agent)),
            merge_instructions: has("merge_instructions").then(|| "Be brief.".to_owned()),
            vote_on: Vec::from_iter(has("vote_on").then(|| "city".to_owned())),
            cascade: (strategy == Cascade).then(Arc::default),
        }
    }

    /// Returns every combination of settings that the strategy accepts.
    fn accepted_settings(strategy: StrategyName) -> Vec<&'static str> {
        match strategy {
            Vote | Debate => vec!["", "agents", "vote_on", "agents vote_on"],
            Merge => vec![
                "",
                "parts",
                "agents",
                "merge_instructions",
                "parts merge_instructions",
                "agents merge_instructions",
            ],
            Cascade => vec!["", "vote_on"],
            Verify => vec!["check"],
            Tree => vec!["", "check"],
            Hypothesis | Best | Synthesize => vec![""],
            Auto => [Vote, Merge, Verify].into_iter().flat_map(accepted_settings).collect(),
        }
    }

    #[test]
    fn each_strategy_accepts_only_its_own_settings_and_stores_them_as_they_were_given() {
        let settings = ["parts", "check", "agents", "merge_instructions", "vote_on"];
        for &strategy in StrategyName::VARIANTS {
            for bits in 0..1u32 << settings.len() {
                let chosen = (0..settings.len()).filter(|bit| bits & (1 << bit) != 0);
                let set: Vec<_> = chosen.map(|bit| settings[bit]).collect();
                let stored = serde_json::to_value(fields(strategy, &set)).unwrap();
                let parsed = serde_json::from_value::<StrategySpec>(stored.clone()).ok();
                let is_accepted = accepted_settings(strategy).contains(&set.join(" ").as_str());
                assert_eq!(
                    parsed.map(|spec| serde_json::to_value(spec).unwrap()),
                    is_accepted.then_some(stored),
                    "{strategy:?} {set:?}"
                );
            }
        }
    }

    #[test]
    fn a_setting_that_the_strategy_would_ignore_is_refused_by_name() {
        for (strategy, set, start) in [
            (Tree, &["agents"][..], "`agents` needs"),
            (Merge, &["agents", "parts"], "`agents` needs"),
            (Vote, &["agents", "check"], "`agents` needs"),
            (Debate, &["merge_instructions"], "`merge_instructions` needs"),
            (Auto, &["vote_on", "merge_instructions"], "`vote_on` needs"),
            (Merge, &["check", "parts"], "`check` needs"),
            (Verify, &["parts"], "`check` is required"),
            (Auto, &["check", "parts"], "`parts` needs"),
        ] {
            let error = StrategySpec::try_from(fields(strategy, set)).unwrap_err();
            assert!(error.message.starts_with(start), "{strategy:?} {set:?}: {error}");
        }
    }
}
