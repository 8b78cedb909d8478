//! What a tool is.

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{Declaration, ToolResult};
use ghostswarm_runs::{run::Run, sandbox::Workspace};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Toolbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Such calls run side by side, and may be made again after a crash.
    Reads,
    /// Such calls run in order, and never twice.
    Writes,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub declaration: Declaration,
    pub aliases: Vec<String>,
    /// Tools that it does the work of, and whose approval and disabling apply to it.
    pub uses: &'static [&'static str],
    pub access: Access,
    /// Offered from the start. Others are found through `find_tools`.
    pub common: bool,
}

impl Spec {
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name() == name || self.aliases.iter().any(|alias| alias == name)
    }
}

/// What a call can reach.
pub struct Context<'a> {
    pub run: &'a Run,
    /// The call's step. Steps of its own lie below it.
    pub path: &'a str,
    pub workspace: &'a Workspace,
    pub toolbox: &'a Toolbox,
    /// The tools that the run is limited to, if it is.
    pub only: Option<&'a [String]>,
    /// Whether the run may use the tools of memory.
    pub memory: bool,
    /// The node that the run chose.
    pub node: Option<&'a str>,
}

impl Context<'_> {
    pub fn allows(&self, tool: &dyn Tool) -> bool {
        is_allowed(tool, self.only, self.memory)
            && !self.toolbox.withholds(self.run, tool.spec().name())
    }

    /// Workers and tasks are many, so what lasts beyond their run could grow without bound.
    pub(super) fn check_is_root(&self) -> Result<(), Failure> {
        let why = "a worker or a task may only look; say in your result what should change";
        self.run.id().is_root().then_some(()).ok_or(Failure(why.into()))
    }
}

pub(crate) fn is_allowed(tool: &dyn Tool, only: Option<&[String]>, memory: bool) -> bool {
    only.is_none_or(|only| super::is_named(tool, only))
        && !super::is_steering(tool.spec().name())
        && (memory || !ghostswarm_memory::is_tool(tool.spec().name()))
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

    /// Why it cannot work now.
    fn unavailable(&self, toolbox: &Toolbox) -> Option<String>;

    /// Whether another process does its work, and counts the call.
    fn is_elsewhere(&self) -> bool {
        false
    }

    /// Whether it belongs to an MCP server, whose results are outside text.
    fn is_mcp(&self) -> bool {
        false
    }

    /// Whether the arguments are of the right shape, so that nobody approves a call in vain.
    fn check(&self, arguments: &Value) -> Result<(), String>;

    fn call<'a>(
        &'a self,
        context: &'a Context<'a>,
        arguments: Value,
    ) -> LocalBoxFuture<'a, ToolResult>;
}

/// A tool, as the type of its arguments. Its doc comments are what the model reads, so keep
/// them short: they are paid for in every prompt.
pub trait Typed: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const ALIASES: &[&str] = &[];
    const USES: &[&str] = &[];
    const ACCESS: Access;
    const COMMON: bool;

    fn unavailable(_: &Toolbox) -> Option<String> {
        None
    }

    fn run(self, context: &Context<'_>) -> impl Future<Output = Result<ToolResult, Failure>>;
}

pub(super) struct Declared<T> {
    spec: Spec,
    arguments: std::marker::PhantomData<fn() -> T>,
}

impl<T: Typed> Declared<T> {
    pub fn new() -> Self {
        let (description, parameters) = describe::<T>();
        let declaration = Declaration::ours(T::NAME, &description, &parameters);
        let aliases = T::ALIASES.iter().map(|alias| (*alias).into()).collect();
        Self {
            spec: Spec {
                declaration,
                aliases,
                uses: T::USES,
                access: T::ACCESS,
                common: T::COMMON,
            },
            arguments: std::marker::PhantomData,
        }
    }

    fn parse(arguments: &Value) -> Result<T, String> {
        serde_path_to_error::deserialize(arguments)
            .map_err(|error| ghostswarm_protocol::excerpt(&error.to_string(), 400))
    }
}

/// What a model is told of a tool whose arguments are a `T`: its description, and their schema.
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
    properties.as_object_mut().into_iter().flat_map(|all| all.values_mut()).for_each(plain);
    (description.unwrap_or_default(), schema.to_value())
}

/// Without what costs tokens and what some servers refuse: a list of types, and Rust's formats.
fn plain(property: &mut Value) {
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
    fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(plain);
}

impl<T: Typed> Tool for Declared<T> {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, toolbox: &Toolbox) -> Option<String> {
        T::unavailable(toolbox)
    }

    fn check(&self, arguments: &Value) -> Result<(), String> {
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
