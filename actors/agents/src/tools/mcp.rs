//! `McpTool`: one tool of an MCP server, as the agent sees it.

use std::{collections::HashMap, sync::Arc};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    ToolDeclaration, ToolResult,
    ports::{RemoteTool, ToolServer},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Access, Context, LastingChange, OpensUrls, Safety, Spec, TextSource, Tool, UserData,
    is_built_in,
};
use crate::services::Services;

/// OpenAI's limit on a tool's name.
const MAX_NAME_CHARS: usize = 64;

pub(super) struct McpTool {
    spec: Spec,
    server: Arc<dyn ToolServer>,
    /// The tool's name on its MCP server.
    name: String,
}

impl McpTool {
    pub fn all_of(servers: &[Arc<dyn ToolServer>]) -> Vec<Arc<dyn Tool>> {
        let listings: Vec<_> = servers.iter().map(|server| (server, server.listing())).collect();
        let tools: Vec<_> = listings
            .iter()
            .flat_map(|(server, listing)| listing.tools.iter().map(move |tool| (*server, tool)))
            .collect();
        let names: Vec<_> =
            tools.iter().map(|(server, tool)| (server.name(), &*tool.name)).collect();
        let named = tools.iter().zip(declared_names(&names));
        named
            .map(|((server, tool), name)| Arc::new(Self::new(Arc::clone(server), tool, &name)) as _)
            .collect()
    }

    fn new(server: Arc<dyn ToolServer>, tool: &RemoteTool, name: &str) -> Self {
        let written = format!("{}__{}", server.name(), tool.name);
        // OpenAI refuses a whole request if one tool's schema has no `properties`.
        let mut parameters = tool.parameters.as_object().cloned().unwrap_or_default();
        parameters.entry("type").or_insert(json!("object"));
        parameters.entry("properties").or_insert(json!({}));
        let spec = Spec {
            declaration: ToolDeclaration::server_tool(name, &tool.description, &parameters.into()),
            // An alias is never a built-in tool's name, or allowing the built-in `write_file` would
            // also allow an MCP server's.
            aliases: [written, tool.name.clone()]
                .into_iter()
                .filter(|alias| !is_built_in(alias))
                .collect(),
            uses: &[],
            access: if tool.read_only { Access::Repeatable } else { Access::AtMostOnce },
            offered_by_default: false,
            safety: Safety {
                text: TextSource::Outside,
                opens: OpensUrls::AnyArgument,
                user_data: UserData::None,
                lasting_change: LastingChange::Never,
            },
            runs_on_remote_worker: false,
        };
        Self { spec, server, name: tool.name.clone() }
    }
}

/// Returns a distinct name that every model API accepts for each pair of a server and a tool. A name
/// that is changed or cut, and would then be shared, ends in a digest of the original.
fn declared_names(tools: &[(&str, &str)]) -> Vec<String> {
    let allowed = |character: char| {
        if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' }
    };
    let written: Vec<_> = tools.iter().map(|(server, tool)| format!("{server}__{tool}")).collect();
    let accepted: Vec<String> = written
        .iter()
        .map(|name| name.chars().map(allowed).take(MAX_NAME_CHARS).collect())
        .collect();
    // A shared name belongs to the first tool that has it unchanged, if there is one.
    let mut owners = HashMap::new();
    for (index, name) in accepted.iter().enumerate() {
        let (sharing, owner): &mut (usize, Option<usize>) = owners.entry(name).or_default();
        *sharing += 1;
        *owner = owner.or((*name == written[index]).then_some(index));
    }
    let declared = |(index, name): (usize, &String)| match owners[name] {
        (sharing, owner) if sharing == 1 || owner == Some(index) => name.clone(),
        _ => {
            let suffix = hex::encode(&Sha256::digest(json!(tools[index]).to_string())[..4]);
            format!("{name:.kept$}_{suffix}", kept = MAX_NAME_CHARS - suffix.len() - 1)
        }
    };
    accepted.iter().enumerate().map(declared).collect()
}

impl Tool for McpTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, _: &Services) -> Option<String> {
        self.server
            .listing()
            .down
            .map(|why| format!("the MCP server `{}` is down: {why}", self.server.name()))
    }

    /// The MCP server validates the arguments against its own schema.
    fn validate_arguments(&self, arguments: &Value) -> Result<(), String> {
        arguments.as_object().map(drop).ok_or_else(|| "expected an object".into())
    }

    fn call<'a>(&'a self, _: &'a Context<'a>, arguments: Value) -> LocalBoxFuture<'a, ToolResult> {
        let arguments =
            if let Value::Object(arguments) = arguments { arguments } else { Default::default() };
        self.server
            .call(&self.name, arguments)
            .map(|result| result.map_or_else(ToolResult::failure, ToolResult::text))
            .boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn tools_whose_names_would_collide_each_get_their_own() {
        let long = ["a", "b"].map(|end| "x".repeat(70) + end);
        let tools = [
            ("db", "get.row"),
            ("db", "get_row"),
            ("db", "put.row"),
            ("db", &*long[0]),
            ("db", &*long[1]),
            ("a", "b__c"),
            ("a__b", "c"),
        ];
        let names = declared_names(&tools);
        assert_eq!(names[1..3], ["db__get_row", "db__put_row"]);
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), tools.len());
        assert!(names.iter().all(|name| name.len() <= MAX_NAME_CHARS));
    }
}
