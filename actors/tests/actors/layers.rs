//! Imports run downward only.

use std::{fs, path::Path};

/// From the bottom up. A module may import from the rows before its own.
const LAYERS: &[&[&str]] = &[
    &["protocol", "supervise", "arbiters", "lifespan"],
    &["observe"],
    &["ports", "store", "fair", "plan"],
    &["run"],
    &["llm", "sandbox", "structured"],
    &["memory", "projects", "schedules"],
    &["tools"],
    &["agent"],
    &["swarm", "autonomy"],
    &["batch", "circadian", "cluster", "deletion"],
    &["runtime"],
];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

/// The first segment of each path that starts at the crate's root, in braces too.
fn imported(source: &str) -> Vec<String> {
    let name = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut names = Vec::new();
    for path in source.split("crate::").skip(1) {
        names.push(name(path));
        let mut depth = 0;
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => names.push(name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn the_scan_sees_nested_and_inline_paths() {
    let found = imported("use crate::{a::{x, y}, b}; fn f() { crate::c::d(1, e) }");
    assert_eq!(found, ["", "a", "b", "c"]);
}

#[test]
fn no_module_imports_from_its_own_layer_or_above() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        let (own, source) =
            (layer(module).unwrap_or_else(|| panic!("`{module}` is in no layer")), sources(&path));
        assert!(
            !source.contains("super::super"),
            "`{module}` hides an import behind `super::super`"
        );
        for other in imported(&source).iter().filter(|other| *other != module) {
            assert!(layer(other).is_none_or(|theirs| theirs < own), "`{module}` imports `{other}`");
        }
    }
}

#[test]
fn the_library_depends_on_no_adapter() {
    let manifest = include_str!("../../Cargo.toml");
    for outer in
        ["actix-web", "reqwest", "clap", "bollard", "candle", "opentelemetry", "prometheus", "nats"]
    {
        assert!(!manifest.contains(outer), "{outer} belongs in the binary");
    }
}
