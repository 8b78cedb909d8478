//! A job's `agents` field, whose members are names from the config or inline definitions.

use std::fmt;

use ghostswarm_protocol::{Job, NamedAgent};
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor, value::MapAccessDeserializer},
};
use utoipa::ToSchema;

use crate::http::error::ApiError;

#[derive(Clone, Debug, ToSchema)]
#[serde(untagged)]
pub enum Member {
    Named(String),
    Inline(NamedAgent),
}

/// This is written by hand because the error of an untagged enum does not name the invalid field.
impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Member;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an agent's name, or an object with `name` and `instructions`")
            }

            fn visit_str<E: Error>(self, name: &str) -> Result<Member, E> {
                Ok(Member::Named(name.into()))
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Member, A::Error> {
                NamedAgent::deserialize(MapAccessDeserializer::new(fields)).map(Member::Inline)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

/// Replaces each name with the agent's current definition, so that the stored job can resume
/// without the config.
pub fn resolve(
    members: Vec<Member>,
    configured: &[NamedAgent],
) -> Result<Vec<NamedAgent>, ApiError> {
    let invalid = |why: String| ApiError::invalid("agents", format!("in `agents`: {why}"));
    if !(1..=Job::MAX_AGENTS).contains(&members.len()) {
        return Err(invalid(format!("a team has 1 to {} agents", Job::MAX_AGENTS)));
    }
    let mut team: Vec<NamedAgent> = Vec::new();
    for member in members {
        let agent = match member {
            Member::Named(name) => NamedAgent::find(configured, &name).cloned(),
            Member::Inline(agent) => agent.validate().map(|()| agent),
        };
        let agent = agent.map_err(invalid)?;
        if team.iter().any(|other| other.name == agent.name) {
            return Err(invalid(format!("two are named `{}`", agent.name)));
        }
        team.push(agent);
    }
    Ok(team)
}
