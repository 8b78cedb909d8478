//! Builds the Python programs that call a script or test it. All variable parts are in hex, so none
//! can be read as the program's own code.

use ghostswarm_protocol::to_json;
use serde_json::Value;

const LAUNCHER: &str = include_str!("launcher.py");
/// The mark that `launcher.py` prints before its list of calls.
const CALLS_MARK: &str = "\n#calls ";

pub fn call(code: &str, arguments: &Value) -> String {
    launcher_calling("call", code, &to_json(arguments))
}

pub fn test(code: &str, test: &str) -> String {
    launcher_calling("test", code, test)
}

fn launcher_calling(function: &str, code: &str, input: &str) -> String {
    let [code, input] = [code, input].map(|text| hex::encode(text.as_bytes()));
    format!("{LAUNCHER}\n{function}(unhex('{code}'), unhex('{input}'))\n")
}

/// Splits a test's output into what it printed, and the arguments of its first successful calls.
pub fn read_test(output: &str) -> (String, Vec<Value>) {
    let Some((before, rest)) = output.rsplit_once(CALLS_MARK) else {
        return (output.into(), Vec::new());
    };
    let (calls, after) = rest.split_once('\n').unwrap_or((rest, ""));
    (format!("{before}{after}"), serde_json::from_str(calls).unwrap_or_default())
}
