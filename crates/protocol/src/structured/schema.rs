//! A JSON Schema that is known to be self-contained, finite and cheap to apply.

use std::collections::{HashMap, HashSet};

use jsonschema::{PatternOptions, ValidationError, Validator};
use percent_encoding::percent_decode_str;
use petgraph::{algo::toposort, graph::DiGraph};
use serde_json::Value;

use crate::excerpt;

/// The deepest nesting of a schema or a reply. Compiling and validating recurse once for each
/// level.
pub(super) const MAX_DEPTH: usize = 48;
const MAX_PATTERNS: usize = 100;
/// Parsing a pattern has no limit of its own, and takes up to 40 KB for each Unicode class.
const MAX_PATTERN_TEXT: usize = 16_000;
const MAX_UNICODE_CLASSES: usize = 200;
/// The memory for all compiled patterns, which is divided equally among their automata.
const PATTERN_BYTES: usize = 16_000_000;
const PATTERN_BACKTRACKS: usize = 100_000;
/// How deep `$ref`, `allOf` and the like may go on one value, and how many schemas they may apply.
const MAX_CHAIN: usize = 16;
const MAX_APPLIED: usize = 5000;
/// Validation errors are listed only if that takes at most this many applications of a schema to a
/// value.
const MAX_STEPS_TO_EXPLAIN: usize = 50_000;
/// These keywords make errors expensive: an error holds a copy of the keyword's value, or there is
/// one error for each entry.
const COPIED: [&str; 6] = ["required", "dependentRequired", "dependencies", "enum", "const", "not"];
const COPIED_BYTES_PER_STEP: usize = 16;
const MAX_ERRORS_LISTED: usize = 5;
const ERROR_CHARS: usize = 300;

/// Keywords whose schemas apply to the same value, to any of its fields, and to any of its items.
const IN_PLACE: &str = "allOf anyOf oneOf not if then else dependentSchemas dependencies";
const ON_FIELDS: &str =
    "patternProperties additionalProperties unevaluatedProperties propertyNames";
const ON_ITEMS: &str = "items prefixItems additionalItems unevaluatedItems contains";
const OTHERS: &str = "properties contentSchema $defs definitions";
/// The keywords whose value is an object of named schemas.
const BY_NAME: &str =
    "properties patternProperties dependentSchemas dependencies $defs definitions";

pub(super) struct Schema {
    root: Value,
    validator: Validator,
}

impl Schema {
    pub fn compile(root: Value) -> Result<Self, String> {
        if !root.is_object() {
            return Err("it must be a JSON object".into());
        }
        if depth(&root) > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
        }
        let graph = SchemaGraph::of(&root)?;
        graph.check()?;
        let patterns = PatternOptions::fancy_regex()
            .backtrack_limit(PATTERN_BACKTRACKS)
            .size_limit(PATTERN_BYTES / graph.automata.max(1));
        let options = jsonschema::options().offline().should_validate_formats(true);
        let validator = options
            .with_pattern_options(patterns)
            .build(&root)
            .map_err(|error| describe_error(&error))?;
        Ok(Self { root, validator })
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.validator.is_valid(value) {
            return Ok(());
        }
        if !self.is_quick_to_explain(value) {
            return Err("it does not meet the schema".into());
        }
        let errors = self.validator.iter_errors(value).take(MAX_ERRORS_LISTED);
        Err(errors.map(|error| describe_error(&error)).collect::<Vec<_>>().join("; "))
    }

    /// Whether listing the errors is cheap. The validator collects the errors of every branch, so
    /// with recursive branches their number can double at each level. This walk is an upper bound
    /// on that work.
    fn is_quick_to_explain(&self, value: &Value) -> bool {
        let (mut pending, mut steps) = (vec![(&self.root, value)], 0);
        while let Some((schema, value)) = pending.pop() {
            let copied = COPIED.iter().filter_map(|keyword| schema.get(keyword));
            steps +=
                copied.map(|held| held.to_string().len() / COPIED_BYTES_PER_STEP).sum::<usize>();
            let same = self.in_place(schema).map(|schema| (schema, value));
            let (on_fields, on_items) =
                (subschemas(schema, ON_FIELDS), subschemas(schema, ON_ITEMS));
            let fields = value.as_object().into_iter().flatten().flat_map(|(name, field)| {
                let own = schema["properties"].get(name);
                on_fields.iter().copied().chain(own).map(move |schema| (schema, field))
            });
            let items = value.as_array().into_iter().flatten();
            let items = items.flat_map(|item| on_items.iter().map(move |schema| (*schema, item)));
            let before = pending.len();
            pending.extend(same.chain(fields).chain(items).take(MAX_STEPS_TO_EXPLAIN + 1));
            steps += pending.len() - before;
            if steps > MAX_STEPS_TO_EXPLAIN {
                return false;
            }
        }
        true
    }

    fn in_place<'a>(&'a self, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
        subschemas(schema, IN_PLACE)
            .into_iter()
            .chain(resolve_ref(schema, &self.root).ok().flatten())
    }

    /// Whether the schema has a property with this name, or at this dotted path.
    pub fn declares(&self, name: &str) -> bool {
        let step = |schemas, name: &str| {
            let named = self.properties(schemas).into_iter().filter(|(each, _)| *each == name);
            named.map(|(_, schema)| schema).collect::<Vec<_>>()
        };
        !step(vec![&self.root], name).is_empty()
            || !name.split('.').take(MAX_DEPTH + 1).fold(vec![&self.root], step).is_empty()
    }

    /// Lists the schema's property names for an error message.
    pub fn property_names(&self) -> String {
        let mut names: Vec<_> =
            self.properties(vec![&self.root]).into_iter().map(|(name, _)| name).collect();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    /// Returns the properties of these schemas, and of all schemas that they apply to the same
    /// value.
    fn properties<'a>(&'a self, mut schemas: Vec<&'a Value>) -> Vec<(&'a str, &'a Value)> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        while let Some(schema) = schemas.pop() {
            if seen.insert(std::ptr::from_ref(schema)) {
                let own = schema["properties"].as_object().into_iter().flatten();
                found.extend(own.map(|(name, schema)| (name.as_str(), schema)));
                schemas.extend(self.in_place(schema));
            }
        }
        found
    }
}

/// Describes an error briefly. Both its path and its message can quote any amount of the value, so
/// both are cut.
fn describe_error(error: &ValidationError<'_>) -> String {
    let (place, what) = (error.instance_path().as_str(), error.to_string());
    let what = crate::abridged(&what, ERROR_CHARS).replace('\n', " ");
    if place.is_empty() { what } else { format!("at {}, {what}", excerpt(place, ERROR_CHARS)) }
}

/// The schemas that these keywords of `schema` hold.
fn subschemas<'a>(schema: &'a Value, keywords: &str) -> Vec<&'a Value> {
    let held = |keyword| match &schema[keyword] {
        Value::Array(schemas) => schemas.iter().collect(),
        Value::Object(named) if BY_NAME.split(' ').any(|each| each == keyword) => {
            named.values().collect()
        }
        one => vec![one],
    };
    keywords.split_whitespace().flat_map(held).filter(|schema| schema.is_object()).collect()
}

fn resolve_ref<'a>(schema: &Value, root: &'a Value) -> Result<Option<&'a Value>, String> {
    if let Some(keyword) = ["$dynamicRef", "$recursiveRef"].iter().find(|k| schema[**k].is_string())
    {
        return Err(format!("`{keyword}` is not supported; use `$ref`"));
    }
    let Some(reference) = schema["$ref"].as_str() else {
        return Ok(None);
    };
    let target = reference
        .strip_prefix('#')
        .and_then(|pointer| root.pointer(&percent_decode_str(pointer).decode_utf8_lossy()));
    target.map(Some).ok_or_else(|| {
        format!(
            "the `$ref` {:?} points to nothing in it. Nothing is fetched: put what it means under `$defs`, and write \"#/$defs/NAME\"",
            excerpt(reference, 200)
        )
    })
}

/// A plain pattern compiles to one automaton. One that needs backtracking, as for a lookahead,
/// compiles to one for each plain stretch in it, and the size limit holds for each by itself.
fn max_automata(pattern: &str) -> usize {
    let backtracks = pattern.as_bytes().windows(3).any(|window| match window {
        [b'(', b'?', kind] => *kind != b':',
        [b'\\', escaped, _] | [_, b'\\', escaped] => {
            escaped.is_ascii_alphanumeric() && !b"dDwWsSpPnrtfvux".contains(escaped)
        }
        [b'(', b'*', _] | [_, b'+' | b'*' | b'?' | b'}', b'+'] => true,
        _ => false,
    });
    1 + if backtracks { pattern.matches(['(', ')', '|', '\\', '+']).count() } else { 0 }
}

/// The graph of a schema's subschemas, as pairs of their numbers, and the size of its patterns.
#[derive(Default)]
struct SchemaGraph {
    /// Pairs in which the second schema applies to the same value as the first.
    in_place: Vec<(u32, u32)>,
    /// Pairs in which a value can meet the first schema only if it, or a part of it, meets the
    /// second.
    demands: Vec<(u32, u32)>,
    patterns: usize,
    pattern_text: usize,
    unicode_classes: usize,
    automata: usize,
    has_refs: bool,
    /// Whether a subschema has its own `$id`, which would change the base of the references in it.
    has_inner_id: bool,
}

impl SchemaGraph {
    fn of(root: &Value) -> Result<Self, String> {
        let (mut graph, mut pending) = (Self::default(), vec![(0, root)]);
        let mut numbers = HashMap::from([(std::ptr::from_ref(root), 0)]);
        while let Some((from, schema)) = pending.pop() {
            let mut edge = |to| {
                let next = numbers.len() as u32;
                let number = numbers.entry(std::ptr::from_ref(to)).or_insert_with(|| {
                    pending.push((next, to));
                    next
                });
                (from, *number)
            };
            let target = resolve_ref(schema, root)?;
            let required = schema["required"].as_array().filter(|_| schema["type"] == "object");
            let required = required.into_iter().flatten();
            let required = required.filter_map(|name| schema["properties"].get(name.as_str()?));
            let demanded = subschemas(schema, "allOf").into_iter().chain(target).chain(required);
            graph.demands.extend(demanded.map(&mut edge));
            graph
                .in_place
                .extend(subschemas(schema, IN_PLACE).into_iter().chain(target).map(&mut edge));
            for part in
                [ON_FIELDS, ON_ITEMS, OTHERS].into_iter().flat_map(|each| subschemas(schema, each))
            {
                edge(part);
            }
            let id = schema["$id"].as_str().or(schema["id"].as_str());
            graph.has_inner_id |= from > 0 && id.is_some_and(|id| !id.starts_with('#'));
            graph.has_refs |= target.is_some();
            let of_names = schema["patternProperties"].as_object().into_iter().flatten();
            for pattern in of_names.map(|(name, _)| name.as_str()).chain(schema["pattern"].as_str())
            {
                graph.patterns += 1;
                graph.pattern_text += pattern.len();
                graph.unicode_classes += pattern.to_ascii_lowercase().matches(r"\p").count();
                graph.automata += max_automata(pattern);
            }
        }
        Ok(graph)
    }

    fn check(&self) -> Result<(), String> {
        if self.patterns > MAX_PATTERNS {
            return Err(format!("it has {} patterns, and may have {MAX_PATTERNS}", self.patterns));
        }
        if self.pattern_text > MAX_PATTERN_TEXT || self.unicode_classes > MAX_UNICODE_CLASSES {
            return Err(format!(
                "its patterns may have {MAX_PATTERN_TEXT} bytes and {MAX_UNICODE_CLASSES} Unicode classes together"
            ));
        }
        if self.has_refs && self.has_inner_id {
            return Err("with `$ref`, only its root may have an `$id`".into());
        }
        let [demands, in_place] =
            [&self.demands, &self.in_place].map(DiGraph::<(), ()>::from_edges);
        let order = toposort(&demands, None).and_then(|_| toposort(&in_place, None));
        let order = order.map_err(|_| {
            "it refers to itself without end; a `$ref` may lead back only through a list or an optional field"
        })?;
        let mut extents = vec![(0, 0); order.len()];
        for schema in order.into_iter().rev() {
            let next = in_place.neighbors(schema).map(|next| extents[next.index()]);
            let (chain, applied) = next.fold((1, 1), |(chain, applied), (theirs, more)| {
                (usize::max(chain, theirs + 1), applied + more)
            });
            if chain > MAX_CHAIN || applied > MAX_APPLIED {
                return Err(format!(
                    "`$ref`, `allOf` and the like may go {MAX_CHAIN} deep on one value, and apply {MAX_APPLIED} schemas to it"
                ));
            }
            extents[schema.index()] = (chain, applied);
        }
        Ok(())
    }
}

pub(super) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
