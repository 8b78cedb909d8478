//! Plans a plain call, which is what a node's model or name selects.

use ghostswarm_protocol::{Anonymous, ChatTurn, Prompt, excerpt};

use crate::http::{error::ApiError, jobs::JobRequest, models::PlainModel};

pub fn turn(
    PlainModel { name, nodes, preferred_node, route }: PlainModel,
    ghost: JobRequest,
    prompt: Prompt,
    anonymous: Option<Anonymous>,
) -> Result<ChatTurn, ApiError> {
    let needs_agent = ghost.is_for_swarm()
        || ghost.task.is_some()
        || ghost.system.is_some()
        || ghost.response_format.is_some()
        || ghost.files.is_some()
        || ghost.memory == Some(true)
        || ghost.tools.as_ref().is_some_and(|tools| !tools.is_empty());
    let name = excerpt(&name, 100);
    ApiError::first_invalid([
        (
            "ghost",
            needs_agent,
            &format!(
                "may hold only `budget`, `user` and `node` in a plain call to `{name}`; its other \
                 fields need the model `ghost` or `ghost-swarm`"
            ),
        ),
        (
            "node",
            ghost.node.as_ref().is_some_and(|node| !nodes.contains(node)),
            &format!("must be a node of the model `{name}`"),
        ),
    ])?;
    Ok(ChatTurn {
        prompt: Prompt { is_plain: true, ..prompt },
        node: ghost.node.or(Some(route)),
        preferred_node,
        anonymous,
        ..ChatTurn::default()
    })
}

/// Removes the options that only a plain call has, and returns a warning for each. An agent's or a
/// swarm's reply comes from several calls.
pub fn remove_its_options(prompt: &mut Prompt) -> Vec<String> {
    let mut take = |name: &str| prompt.sampling.passthrough.as_mut()?.fields.remove(name);
    let (logprobs, top_logprobs) = (take("logprobs"), take("top_logprobs"));
    let wants_logprobs =
        logprobs.is_some_and(|it| it == true) || top_logprobs.is_some_and(|it| !it.is_null());
    let wants_choices = prompt.choices.take().is_some_and(|n| n > 1);
    let left_out = [("n", wants_choices), ("logprobs", wants_logprobs)];
    let warning = |(name, _)| {
        format!("`{name}` is left out, since it needs a plain call, with a node's model as `model`")
    };
    left_out.into_iter().filter(|(_, is_wanted)| *is_wanted).map(warning).collect()
}
