//! A client's tools. Each is declared to the model as a plain function, which every node can call,
//! and its calls return to the client in the form that the client declared.

use std::{
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

use ghostswarm_protocol::{Extra, ToolCall, ToolDeclaration, excerpt};
use serde_json::{Value, json};

use super::{
    json::{LONGEST_NAME, hashed_name, list, pick},
    output::Body,
};

/// The functions that stand for tools whose schema OpenAI's models know without being told.
static BUILT_IN: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("built_in_tools.json")).expect("the file is JSON")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Function,
    /// A tool whose input is free text.
    Custom,
    ApplyPatch,
    Shell,
    ToolSearch,
}

/// A tool's namespace, if it has one, and its name.
type Path = (Option<String>, String);

#[derive(Debug, Default)]
pub struct ClientTools {
    pub declarations: Vec<ToolDeclaration>,
    /// The types of the tools that the client expects its provider to run, such as `web_search`.
    pub hosted: BTreeSet<String>,
    /// The name that the model sees for each tool.
    names: HashMap<Path, String>,
    tools: HashMap<String, (Path, Kind)>,
}

impl ClientTools {
    /// Adds one entry of `tools`. An error is the rest of a sentence about that entry.
    pub fn add(&mut self, tool: &Value) -> Result<(), String> {
        if tool["type"] != "namespace" {
            return self.add_in(None, tool);
        }
        if name_of(tool)?.len() > 4 * LONGEST_NAME {
            return Err(format!("has a `name` of more than {} bytes", 4 * LONGEST_NAME));
        }
        let members = tool["tools"].as_array().ok_or("needs a list of `tools`")?;
        members.iter().try_for_each(|member| self.add_in(Some(tool), member))
    }

    /// Adds the tools that an item of the input brings, as a search's result does.
    pub fn add_loaded(&mut self, item: &Value) -> Result<(), String> {
        if item["type"] != "tool_search_output" && item["type"] != "additional_tools" {
            return Ok(());
        }
        let added = list(&item["tools"]).iter().try_for_each(|tool| self.add(tool));
        added.map_err(|why| format!("has a tool that {why}"))
    }

    fn add_in(&mut self, namespace: Option<&Value>, tool: &Value) -> Result<(), String> {
        let type_name = tool["type"].as_str().ok_or("needs a `type`")?;
        let is_local = tool["environment"].is_null() || tool["environment"]["type"] == "local";
        let (kind, name) = match type_name {
            "function" => (Kind::Function, name_of(tool)?),
            "custom" => (Kind::Custom, name_of(tool)?),
            "apply_patch" => (Kind::ApplyPatch, type_name),
            "shell" if is_local => (Kind::Shell, type_name),
            "tool_search" if tool["execution"] == "client" => (Kind::ToolSearch, type_name),
            // Deferred tools are offered from the start, so there is nothing left to search for.
            "tool_search" => return Ok(()),
            _ => {
                self.hosted.insert(excerpt(type_name, 40));
                return Ok(());
            }
        };
        let path = (namespace.and_then(|it| it["name"].as_str()).map(Into::into), name.to_owned());
        if self.names.contains_key(&path) {
            return Ok(());
        }
        let mut name = flat_name(&path);
        if self.tools.contains_key(&name) {
            name = hashed_name(&name, &path);
        }
        let mut function = Extra::from_iter([("name".to_owned(), json!(name))]);
        function.extend(pick(&BUILT_IN[type_name], &["description", "parameters"]));
        function.extend(pick(tool, &["description", "parameters", "strict"]));
        let mut description = Vec::new();
        // A namespace's description would be repeated for each member, so only its start is kept.
        description
            .extend(namespace.and_then(|it| it["description"].as_str()).map(|it| excerpt(it, 200)));
        description.extend(function.get("description").and_then(Value::as_str).map(str::to_owned));
        description.extend(grammar(&tool["format"]));
        description.retain(|paragraph| !paragraph.is_empty());
        if !description.is_empty() {
            function.insert("description".into(), description.join("\n\n").into());
        }
        let declaration = json!({"type": "function", "function": function});
        self.declarations.push(ToolDeclaration::of_client(&name, &declaration));
        self.names.insert(path.clone(), name.clone());
        self.tools.insert(name, (path, kind));
        Ok(())
    }

    /// Returns the name by which the model knows a tool. The tool need not be offered any more.
    pub(super) fn model_name(&self, namespace: Option<&str>, name: &str) -> String {
        let namespace = namespace.filter(|namespace| !namespace.is_empty());
        let path = (namespace.map(Into::into), name.to_owned());
        // OpenAI gives a deferred tool a namespace of its own name.
        let deferred = || self.names.get(&(None, name.into())).filter(|_| namespace == Some(name));
        self.names.get(&path).or_else(deferred).cloned().unwrap_or_else(|| flat_name(&path))
    }

    /// Returns the model's name for the tool that a `tool_choice` names, if the client declared it.
    pub(super) fn chosen(&self, choice: &Value) -> Option<String> {
        let name = choice["name"].as_str().or(choice["type"].as_str())?;
        let exact = self.model_name(choice["namespace"].as_str(), name);
        self.tools.contains_key(&exact).then_some(exact)
    }

    /// Converts a call to the item that the client expects for its tool.
    pub fn item(&self, call: ToolCall) -> Body {
        let (call_id, arguments) = (call.id, call.function.arguments);
        let ((namespace, name), kind) = match self.tools.get(&call.function.name) {
            Some(tool) => tool.clone(),
            None => ((None, call.function.name), Kind::Function),
        };
        let parsed = || serde_json::from_str::<Value>(&arguments).unwrap_or_default();
        match kind {
            Kind::Function => Body::FunctionCall { call_id, namespace, name, arguments },
            Kind::Custom => {
                let input = match parsed() {
                    Value::String(input) => input,
                    // A model that ignores the schema has written the input itself.
                    parsed => parsed["input"].as_str().unwrap_or(&arguments).to_owned(),
                };
                Body::CustomToolCall { call_id, namespace, name, input }
            }
            Kind::ApplyPatch => Body::ApplyPatchCall { call_id, operation: parsed() },
            Kind::Shell => Body::ShellCall { call_id, action: parsed() },
            Kind::ToolSearch => {
                Body::ToolSearchCall { call_id, execution: "client", arguments: parsed() }
            }
        }
    }
}

fn name_of(tool: &Value) -> Result<&str, &'static str> {
    tool["name"].as_str().filter(|name| !name.is_empty()).ok_or("needs a `name` beside its `type`")
}

/// Joins a namespace and a name into a name that every provider accepts.
fn flat_name(path: &Path) -> String {
    let (Some(namespace), name) = path else { return path.1.clone() };
    let namespace = namespace.trim_end_matches('_');
    let is_allowed = |char: char| char.is_ascii_alphanumeric() || char == '-';
    let flat = format!("{namespace}__{name}").replace(|char| !is_allowed(char), "_");
    if flat.len() > LONGEST_NAME { hashed_name(&flat, path) } else { flat }
}

fn grammar(format: &Value) -> Option<String> {
    let (syntax, definition) = (format["syntax"].as_str()?, format["definition"].as_str()?);
    Some(format!("{} ({syntax}):\n{definition}", BUILT_IN["custom"]["grammar"].as_str()?))
}
