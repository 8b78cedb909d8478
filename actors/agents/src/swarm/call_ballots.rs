//! Compares the calls of a client's tools that workers propose.

use std::collections::{BTreeMap, BTreeSet};

use ghostswarm_protocol::{ToolCall, structured::fields::canonical};
use serde_json::{Map, Value};

/// Text of more words or bytes than this is free text, which two workers seldom write alike.
const MAX_VALUE_WORDS: usize = 4;
const MAX_VALUE_BYTES: usize = 100;
const CODE_CHARACTERS: [char; 7] = ['\n', '(', '{', ';', '=', '|', '`'];
/// The usual names of parameters that take free text, however short it is.
const FREE_TEXT_NAMES: [&str; 7] =
    ["code", "command", "cmd", "script", "query", "queries", "content"];

/// The calls of one reply, in an order and a form in which equal calls are equal.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Calls(Vec<(String, Map<String, Value>)>);

/// The parameters, each with its tool's name, to which some worker has given free text.
pub(super) type FreeText = BTreeSet<(String, String)>;

impl Calls {
    /// Returns `None` if the arguments of any call are not a JSON object.
    pub fn read(calls: &[ToolCall]) -> Option<Self> {
        let read = |ToolCall { function, .. }: &ToolCall| {
            let text = Some(function.arguments.trim()).filter(|text| !text.is_empty());
            match canonical(&serde_json::from_str(text.unwrap_or("{}")).ok()?) {
                Value::Object(arguments) => Some((function.name.clone(), arguments)),
                _ => None,
            }
        };
        let mut calls: Vec<_> = calls.iter().map(read).collect::<Option<_>>()?;
        calls.sort_by_cached_key(spelled);
        Some(Self(calls))
    }

    /// Returns the calls as text, such as `weather({"city":"Oslo"})`.
    pub fn spelling(&self) -> String {
        self.0.iter().map(spelled).collect::<Vec<_>>().join("\n")
    }

    /// Returns what the calls vote for. A tool that takes free text counts by its name alone.
    pub fn vote(&self, free: &FreeText) -> String {
        let vote = |call: &(String, _)| match free.iter().any(|(tool, _)| *tool == call.0) {
            true => call.0.clone(),
            false => spelled(call),
        };
        let mut votes: Vec<_> = self.0.iter().map(vote).collect();
        // Making a call twice is another action than making it once.
        votes.dedup_by(|vote, earlier| vote == earlier && !vote.ends_with(')'));
        votes.join("\n")
    }

    pub fn free_text(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().flat_map(|(tool, arguments)| {
            let free = arguments.iter().filter(|(name, value)| is_free_text(name, value));
            free.map(move |(name, _)| (tool.clone(), name.clone()))
        })
    }

    /// Returns the tool and its arguments, if the reply makes exactly one call.
    pub fn single(&self) -> Option<(&str, &Map<String, Value>)> {
        match &self.0[..] {
            [(tool, arguments)] => Some((tool, arguments)),
            _ => None,
        }
    }
}

fn spelled((tool, arguments): &(String, Map<String, Value>)) -> String {
    format!("{tool}({})", ghostswarm_protocol::to_json(arguments))
}

fn is_free_text(name: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => {
            FREE_TEXT_NAMES.contains(&name) && text.contains(' ')
                || text.len() > MAX_VALUE_BYTES
                || text.contains(CODE_CHARACTERS)
                || text.split_whitespace().count() > MAX_VALUE_WORDS
        }
        Value::Array(items) => items.iter().any(|item| is_free_text(name, item)),
        Value::Object(fields) => fields.iter().any(|(name, value)| is_free_text(name, value)),
        _ => false,
    }
}

/// The values that the calls of one tool give to each of its parameters, one for each call. A
/// parameter that a call leaves out is null in it.
pub(super) struct FieldVotes<'a>(pub BTreeMap<&'a str, Vec<&'a Value>>);

impl<'a> FieldVotes<'a> {
    /// Leaves out the parameters that are `free` text. The result is empty unless each reply makes
    /// one call, all of the same tool.
    pub fn of(replies: &[&'a Calls], free: &FreeText) -> Self {
        let calls: Vec<_> =
            replies.iter().map(|&calls| calls.single()).collect::<Option<_>>().unwrap_or_default();
        let mut fields = BTreeMap::new();
        if calls.iter().all(|(tool, _)| *tool == calls[0].0) {
            for &(tool, arguments) in &calls {
                let is_voted = |name: &&String| !free.contains(&(tool.into(), (*name).clone()));
                for name in arguments.keys().filter(is_voted) {
                    let value = |&(_, other): &(&str, &'a Map<String, Value>)| {
                        other.get(name).unwrap_or(&Value::Null)
                    };
                    fields
                        .entry(name.as_str())
                        .or_insert_with(|| calls.iter().map(value).collect());
                }
            }
        }
        Self(fields)
    }

    /// Returns how many votes the values of the call at `index` have together.
    pub fn support(&self, index: usize) -> usize {
        self.0.values().map(|values| count(values, values[index])).sum()
    }

    /// Returns each parameter for which more than half of the calls give one value.
    pub fn majorities(&self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.0.iter().filter_map(|(&name, values)| {
            let mut candidates = values.iter().copied();
            Some((name, candidates.find(|value| 2 * count(values, value) > values.len())?))
        })
    }

    /// Returns, for each parameter, the share of the calls that agree with `arguments`.
    pub fn agreement(&self, arguments: &Map<String, Value>) -> BTreeMap<String, f64> {
        let share = |(&name, values): (&&str, &Vec<&Value>)| {
            let agreeing = count(values, arguments.get(name).unwrap_or(&Value::Null));
            (name.to_owned(), agreeing as f64 / values.len() as f64)
        };
        self.0.iter().map(share).collect()
    }
}

fn count(values: &[&Value], value: &Value) -> usize {
    values.iter().filter(|other| **other == value).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_call_is_another_vote_unless_its_tool_takes_free_text() {
        let vote = |times: usize, free: &FreeText| {
            Calls(vec![("roll".to_owned(), Map::new()); times]).vote(free)
        };
        assert_ne!(vote(1, &FreeText::new()), vote(2, &FreeText::new()));
        let free = FreeText::from([("roll".to_owned(), "code".to_owned())]);
        assert_eq!(vote(1, &free), vote(2, &free));
    }
}
