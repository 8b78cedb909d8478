//! The programs that call a script and test it. All that varies is in hex, so none of it can be
//! read as their code.

use ghostswarm_protocol::to_json;
use serde_json::Value;

const LAUNCHER: &str = include_str!("launcher.py");
/// As in the launcher.
const CALLS_MARK: &str = "\n#calls ";

pub fn call(code: &str, arguments: &Value) -> String {
    ending_in("call", code, &to_json(arguments))
}

pub fn test(code: &str, test: &str) -> String {
    ending_in("test", code, test)
}

fn ending_in(function: &str, code: &str, input: &str) -> String {
    let [code, input] = [code, input].map(|text| hex::encode(text.as_bytes()));
    format!("{LAUNCHER}\n{function}(unhex('{code}'), unhex('{input}'))\n")
}

/// What a test printed, and the arguments of its first calls that worked.
pub fn read_test(output: &str) -> (String, Vec<Value>) {
    let Some((before, rest)) = output.rsplit_once(CALLS_MARK) else {
        return (output.into(), Vec::new());
    };
    let (calls, after) = rest.split_once('\n').unwrap_or((rest, ""));
    (format!("{before}{after}"), serde_json::from_str(calls).unwrap_or_default())
}
