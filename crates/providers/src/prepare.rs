//! Fits a prompt to one node, before any API translates it.

use std::{borrow::Cow, collections::HashMap};

use ghostswarm_protocol::{
    Content, Message, Origin, Part, Prompt, ProviderData, Role, Sampling, structured::described,
};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Endpoint, dialect::Dialect, formats};

/// The model has no system role.
pub(crate) const NO_SYSTEM_ROLE: &str = "no_system_role";
/// The model's template allows one system message, at the start.
pub(crate) const ONE_SYSTEM_MESSAGE: &str = "one_system_message";
/// The server refuses the ids of calls that it did not make.
pub(crate) const PLAIN_CALL_IDS: &str = "plain_call_ids";
/// Mistral takes exactly nine letters or digits, which every other API accepts too.
const CALL_ID_LENGTH: usize = 9;

/// Returns the digest that stands for a model on a server in an [`Origin`].
pub(crate) fn model_digest(endpoint: &Endpoint, model: &str) -> String {
    let root = endpoint.url.native("");
    let digest = Sha256::digest(format!("{}{} {model}", endpoint.url.address(), root.path()));
    hex::encode(&digest[..8])
}

/// Returns the prompt in the form that the node takes. It is copied only if it must change.
pub(crate) fn prompt<'a>(prompt: &'a Prompt, node: &Origin, dialect: &Dialect) -> Cow<'a, Prompt> {
    let mut prompt = if formats::needs_description(dialect, prompt) {
        Cow::Owned(described(prompt))
    } else {
        Cow::Borrowed(prompt)
    };
    let is_foreign = |message: &Message| {
        let has_data = !message.provider_data.is_default()
            || message.tool_calls.iter().any(|call| !call.extra.is_empty());
        has_data && !message.provider_data.origin.may_go_to(node)
    };
    if prompt.messages.iter().any(is_foreign) {
        for message in prompt.to_mut().messages.iter_mut().filter(|message| is_foreign(message)) {
            message.provider_data = ProviderData::default();
            message.tool_calls.iter_mut().for_each(|call| call.extra.clear());
        }
    }
    if dialect.has(PLAIN_CALL_IDS) {
        rewrite_call_ids(&mut prompt.to_mut().messages, node);
    }
    if dialect.has(ONE_SYSTEM_MESSAGE) || dialect.has(NO_SYSTEM_ROLE) {
        prompt.to_mut().join_system_messages();
    }
    if dialect.has(NO_SYSTEM_ROLE) {
        move_system_to_user(&mut prompt.to_mut().messages);
    }
    prompt
}

/// Returns the options to send: the client's, the node's temperature, and what a vote needs.
pub(crate) fn sampling(prompt: &Prompt, endpoint: &Endpoint, dialect: &Dialect) -> Sampling {
    let mut sampling = prompt.sampling.clone();
    let extra_body = &endpoint.extra_body;
    let of_gemini = || extra_body.get("generationConfig")?.get("temperature");
    let mut ours = extra_body.get("temperature").or_else(of_gemini).and_then(Value::as_f64);
    if prompt.is_vote_sample {
        ours = ours.filter(|temperature| *temperature > 0.0).or(Some(Prompt::VOTE_TEMPERATURE));
        sampling.seed = None;
        sampling.top_p.take_if(|top_p| *top_p <= 0.0);
    }
    sampling.temperature = client_temperature(prompt).or(ours);
    sampling.response_format = formats::parameter(dialect, prompt);
    sampling
}

/// Returns the temperature that the client set. For a vote, 0 counts as not set, because it would
/// make every sample the same.
pub(crate) fn client_temperature(prompt: &Prompt) -> Option<f64> {
    prompt.sampling.temperature.filter(|temperature| !prompt.is_vote_sample || *temperature > 0.0)
}

/// Replaces the ids of calls that the node did not make. A new id depends only on the messages
/// before it, so the prompt's prefix stays the same from call to call.
fn rewrite_call_ids(messages: &mut [Message], node: &Origin) {
    // For each id, how often it has been used and its latest replacement.
    let mut replaced: HashMap<String, (usize, String)> = HashMap::new();
    for message in messages {
        let is_own = message.provider_data.origin == *node;
        for call in &mut message.tool_calls {
            let (uses, new) = replaced.entry(call.id.clone()).or_default();
            let is_plain = call.id.len() == CALL_ID_LENGTH
                && call.id.bytes().all(|byte| byte.is_ascii_alphanumeric());
            // `call_` begins the ids that ghostswarm gives to calls that came without one.
            let is_accepted = is_plain || (is_own && !call.id.starts_with("call_"));
            if !is_accepted || *uses > 0 {
                call.id = hex::encode(Sha256::digest(format!("{uses} {}", call.id)));
                call.id.truncate(CALL_ID_LENGTH);
            }
            *uses += 1;
            new.clone_from(&call.id);
        }
        if let Some(id) = &mut message.tool_call_id
            && let Some((_, new)) = replaced.get(id)
        {
            id.clone_from(new);
        }
    }
}

/// Puts the system message at the start of the first user message, since models with no system role
/// also tend to need their roles to alternate.
fn move_system_to_user(messages: &mut Vec<Message>) {
    match &mut messages[..] {
        [system, user, ..] if system.role == Role::System && user.role == Role::User => {
            let text = system.content.text().into_owned();
            match &mut user.content {
                Content::Parts(parts) => parts.insert(0, Part::Text { text }),
                content => *content = Content::Text(format!("{text}\n\n{}", content.text())),
            }
            messages.remove(0);
        }
        [system, ..] if system.role == Role::System => system.role = Role::User,
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::Api;
    use serde_json::json;

    use super::*;
    use crate::dialect::Change;

    fn node(name: &str) -> Origin {
        Origin { api: Api::Chat, model: Some(name.into()) }
    }

    fn tool_turns(turns: usize) -> Prompt {
        let call = json!({"id": "call_0", "function": {"name": "f", "arguments": "{}"}, "sig": 1});
        let turn = [
            json!({"role": "assistant", "tool_calls": [call], "reasoning_content": "hm", "ghost_origin": node("a")}),
            json!({"role": "tool", "tool_call_id": "call_0", "content": "ok"}),
        ];
        let messages: Vec<_> = turn.iter().cycle().take(2 * turns).collect();
        Prompt::of(serde_json::from_value(json!(messages)).unwrap())
    }

    #[test]
    fn what_one_node_added_goes_only_to_that_node() {
        let history = tool_turns(1);
        assert_eq!(*prompt(&history, &node("a"), &Dialect::default()), history);
        let sent = prompt(&history, &node("b"), &Dialect::default());
        assert!(sent.messages[0].provider_data.is_default());
        assert!(sent.messages[0].tool_calls[0].extra.is_empty());
    }

    #[test]
    fn rewritten_ids_are_unique_paired_and_stable() {
        let dialect = Dialect(vec![Change::lasting(PLAIN_CALL_IDS)]);
        let sent = |turns| prompt(&tool_turns(turns), &node("b"), &dialect).into_owned().messages;
        let (short, long) = (sent(1), sent(2));
        assert_eq!(short, long[..2]);
        let ids = [0, 2].map(|at| long[at].tool_calls[0].id.clone());
        assert!(ids[0] != ids[1] && ids.iter().all(|id| id.len() == 9));
        assert_eq!([1, 3].map(|at| long[at].tool_call_id.clone().unwrap()), ids);
    }
}
