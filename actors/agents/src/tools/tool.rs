//! The traits that a tool implements, and the context in which it is called.

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{Owner, RunError, ToolDeclaration, ToolResult};
use ghostswarm_runs::{run::Run, sandbox::Workspace};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    safety::{Safety, UserData},
    signal::is_goal_control,
};
use crate::services::Services;

/// The most bytes of any tool's output; the registry shortens a longer one. The limit lies above
/// the sandbox's own, so that a full sandbox output still fits with the lines that are added to it.
pub(super) const MAX_OUTPUT_BYTES: usize = 36_000;

/// Whether a call of a tool may be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The call has no side effect of its own, though it may start child runs. Such calls run
    /// concurrently, may be made again after a crash, and are listed as `read_only` by the API.
    Repeatable,
    /// The call changes something. Such calls run in order, and never twice.
    AtMostOnce,
}

/// What the registry knows about a tool. [`Typed`] documents the fields that it sets.
#[derive(Clone, Debug)]
pub struct Spec {
    pub declaration: ToolDeclaration,
    pub aliases: Vec<String>,
    pub uses: &'static [&'static str],
    pub access: Access,
    pub offered_by_default: bool,
    pub safety: Safety,
    pub runs_on_remote_worker: bool,
}

impl Spec {
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    pub fn uses_memory(&self) -> bool {
        self.safety.user_data == UserData::Memory
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name() == name || self.aliases.iter().any(|alias| alias == name)
    }
}

/// Everything that one tool call can use.
pub struct Context<'a> {
    pub run: &'a Run,
    /// The key of the call's step in the run's journal, which is not a file path. A tool that
    /// records steps of its own starts their keys with this one.
    pub path: &'a str,
    pub workspace: &'a Workspace,
    pub services: &'a Services,
    pub tools: &'a dyn ToolLookup,
    /// The tools that the run is limited to, or `None` if it may use all.
    pub only: Option<&'a [String]>,
    /// Whether the run may use the memory tools.
    pub memory: bool,
    /// The node that the run chose.
    pub node: Option<&'a str>,
}

impl Context<'_> {
    pub fn allows(&self, tool: &dyn Tool) -> bool {
        is_allowed(tool, self.only, self.memory)
            && !self.tools.is_denied_to_anonymous(self.run, tool.spec().name())
    }

    /// Fails unless the run is a root run. Tools that create projects, schedules or sleeps call
    /// this, because one request can start many workers and tasks, and each could create more.
    pub(super) fn require_root_run(&self) -> Result<(), Failure> {
        let why = "a worker or a task may only look; say in your result what should change";
        self.run.id().is_root().then_some(()).ok_or(Failure(why.into()))
    }
}

pub(crate) fn is_allowed(tool: &dyn Tool, only: Option<&[String]>, memory: bool) -> bool {
    only.is_none_or(|only| is_named(tool, only))
        && !is_goal_control(tool.spec().name())
        && (memory || !tool.spec().uses_memory())
}

/// Whether one of `names` stands for the tool. `server__*` names every tool of an MCP server.
pub(crate) fn is_named(tool: &dyn Tool, names: &[String]) -> bool {
    let spec = tool.spec();
    names.iter().any(|name| {
        spec.answers_to(name)
            || name.strip_suffix('*').is_some_and(|start| spec.name().starts_with(start))
    })
}

/// The part of `ToolRegistry` that tools use to look up other tools. The methods are documented
/// there. Tools cannot import the registry itself, because the registry imports them.
pub trait ToolLookup {
    fn all(&self) -> Vec<Arc<dyn Tool>>;
    fn find(&self, name: &str) -> Option<Arc<dyn Tool>>;
    fn unavailable(&self, tool: &dyn Tool) -> Option<String>;
    fn is_disabled(&self, tool: &dyn Tool) -> bool;
    fn needs_approval(&self, tool: &dyn Tool) -> bool;
    fn is_denied_to_anonymous(&self, run: &Run, name: &str) -> bool;

    fn scripts_of<'a>(
        &'a self,
        owner: &'a Owner,
    ) -> LocalBoxFuture<'a, Result<Vec<Arc<dyn Tool>>, RunError>>;

    fn require_available<'a>(
        &'a self,
        names: &'a [String],
        owner: Option<&'a Owner>,
    ) -> LocalBoxFuture<'a, Result<(), RunError>>;
}

/// Why a call failed, in words that a model can act on. Any error converts to it with `?`.
pub struct Failure(pub String);

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

pub trait Tool: Send + Sync {
    fn spec(&self) -> &Spec;

    /// Returns the reason why the tool cannot work now, or `None` if it can.
    fn unavailable(&self, services: &Services) -> Option<String>;

    /// Whether this is a remote worker's proxy for a tool that the server executes and counts.
    fn runs_on_server(&self) -> bool {
        false
    }

    /// Validates the arguments before the call, so that nobody is asked to approve a call that
    /// cannot run.
    fn validate_arguments(&self, arguments: &Value) -> Result<(), String>;

    fn call<'a>(
        &'a self,
        context: &'a Context<'a>,
        arguments: Value,
    ) -> LocalBoxFuture<'a, ToolResult>;
}

/// A built-in tool. Implement this for the struct that holds the tool's arguments.
///
/// The doc comments of that struct and its fields become the description that the model reads. Keep
/// them short, because they cost tokens in every prompt that offers the tool.
pub trait Typed: DeserializeOwned + JsonSchema + 'static {
    /// The name by which models, requests and the config refer to the tool.
    const NAME: &str;
    /// Other names that are accepted for the tool.
    const ALIASES: &[&str] = &[];
    /// The tools whose work this one does, such as `execute_code` if it runs code. If one of them
    /// is disabled or needs approval, so does this one.
    const USES: &[&str] = &[];
    /// Whether a call may be repeated after a crash.
    const ACCESS: Access;
    /// Whether the model is offered the tool from the start. It finds the others through
    /// `find_tools`.
    const OFFERED_BY_DEFAULT: bool;
    /// Where the tool's text comes from, which URLs it opens, which stored data it reaches, and
    /// whether it changes later runs. Taint, approvals and anonymous chats depend on these facts.
    const SAFETY: Safety;
    /// Whether a remote worker executes the tool itself, which suits a tool that needs only the
    /// workspace and a sandbox. By default the worker sends the call to the server.
    const RUNS_ON_REMOTE_WORKER: bool = false;

    /// Returns the reason why the tool cannot work now, or `None` if it can.
    fn unavailable(_: &Services) -> Option<String> {
        None
    }

    /// Executes one call. The model reads the result, or the text of the failure.
    fn run(self, context: &Context<'_>) -> impl Future<Output = Result<ToolResult, Failure>>;
}

pub(super) struct TypedTool<T> {
    spec: Spec,
    arguments: std::marker::PhantomData<fn() -> T>,
}

impl<T: Typed> TypedTool<T> {
    pub fn new() -> Self {
        let (description, parameters) = describe::<T>();
        let declaration = ToolDeclaration::server_tool(T::NAME, &description, &parameters);
        let aliases = T::ALIASES.iter().map(|alias| (*alias).into()).collect();
        Self {
            spec: Spec {
                declaration,
                aliases,
                uses: T::USES,
                access: T::ACCESS,
                offered_by_default: T::OFFERED_BY_DEFAULT,
                safety: T::SAFETY,
                runs_on_remote_worker: T::RUNS_ON_REMOTE_WORKER,
            },
            arguments: std::marker::PhantomData,
        }
    }

    fn parse(arguments: &Value) -> Result<T, String> {
        serde_path_to_error::deserialize(arguments)
            .map_err(|error| ghostswarm_protocol::excerpt(&error.to_string(), 400))
    }
}

/// Returns the description and the argument schema of a tool whose arguments are a `T`.
pub fn describe<T: JsonSchema>() -> (String, Value) {
    let settings = SchemaSettings::draft07()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    let description = schema
        .remove("description")
        .and_then(|text| text.as_str().map(|text| text.replace('\n', " ")));
    schema.remove("title");
    schema.remove("additionalProperties");
    let properties =
        schema.ensure_object().entry("properties").or_insert_with(|| serde_json::Map::new().into());
    properties
        .as_object_mut()
        .into_iter()
        .flat_map(|all| all.values_mut())
        .for_each(simplify_schema);
    (description.unwrap_or_default(), schema.to_value())
}

/// Removes from a schema what costs tokens or what some servers refuse: lists of types, and Rust's
/// number formats.
fn simplify_schema(property: &mut Value) {
    let Some(property) = property.as_object_mut() else { return };
    property.retain(|keyword, _| !["format", "minimum", "default"].contains(&keyword.as_str()));
    if let Some(first) = property.get("type").and_then(|types| types.get(0)).cloned() {
        property.insert("type".into(), first);
    }
    if let Some(Value::Array(choices)) = property.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    let fields =
        property.get_mut("items").and_then(|item| item.get_mut("properties")?.as_object_mut());
    fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(simplify_schema);
}

impl<T: Typed> Tool for TypedTool<T> {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, services: &Services) -> Option<String> {
        T::unavailable(services)
    }

    fn validate_arguments(&self, arguments: &Value) -> Result<(), String> {
        Self::parse(arguments).map(drop)
    }

    fn call<'a>(
        &'a self,
        context: &'a Context<'a>,
        arguments: Value,
    ) -> LocalBoxFuture<'a, ToolResult> {
        let call = async move { Self::parse(&arguments).map_err(Failure)?.run(context).await };
        call.map(|result| result.unwrap_or_else(|Failure(why)| ToolResult::failure(why)))
            .boxed_local()
    }
}
