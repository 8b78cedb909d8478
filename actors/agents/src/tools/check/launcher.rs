//! The program that runs a check's command in the sandbox. `launcher.py` is its other half.

use std::collections::{BTreeMap, BTreeSet};

use ghostswarm_protocol::to_json;
use ghostswarm_runs::sandbox::{Execution, Language};
use serde::Serialize;
use serde_json::json;

const LAUNCHER: &str = include_str!("launcher.py");

#[derive(Default, Serialize)]
pub(super) struct Launch<'a> {
    pub command: &'a str,
    /// The programs that may end a test. All other code in the workspace is under test.
    pub tests: BTreeSet<String>,
    /// The tests that the agent or the worker wrote.
    pub added: BTreeSet<String>,
    pub answer: Vec<String>,
    /// The module name of each new file, by path. The launcher removes those that would hide a
    /// module of the sandbox image.
    pub modules: BTreeMap<String, String>,
}

impl Launch<'_> {
    pub fn execution(&self) -> Execution {
        let mut arguments = json!(self);
        arguments["guards"] = json!({
            "python": include_str!("guard.py"),
            "shim": include_str!("python_shim.py"),
            "bash": include_str!("guard.bash"),
            "sh": include_str!("guard.sh"),
        });
        // A JSON string is also a Python string, and its one line cannot end the here-document.
        let arguments = to_json(&arguments.to_string());
        // With `-I`, no file of the workspace can be imported into the launcher.
        let code = format!("exec python3 -I - <<'END'\n{LAUNCHER}\nlaunch({arguments})\nEND\n");
        Execution { language: Language::Bash, code, timeout: None }
    }
}

/// Removes the launcher's own first line from the output, and returns the files that the launcher
/// deleted.
pub(super) fn take_removed(output: &mut String) -> Vec<String> {
    let end = output.find('\n').map_or(0, |at| at + 1);
    let Ok(removed) = serde_json::from_str(&output[..end]) else { return Vec::new() };
    output.drain(..end);
    removed
}

/// Rewrites a `/bin/sh` script to look its shell up in `PATH`, where the guarded shell is. Returns
/// `None` for any other script.
pub(super) fn with_guarded_shell(script: &str) -> Option<String> {
    let rest = script.strip_prefix("#!/bin/sh").or_else(|| script.strip_prefix("#!/usr/bin/sh"))?;
    let split = if rest.starts_with('\n') { "" } else { "-S " };
    Some(format!("#!/usr/bin/env {split}sh{rest}"))
}
