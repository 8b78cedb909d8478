//! Reading the user's tasks. A row that cannot be read stops it all, before anything is paid for.

mod columns;
mod decimals;
mod json;
mod table;

use clap::Args;
use encoding_rs::{Encoding, WINDOWS_1252};

use self::decimals::Decimal;
use super::score;
use crate::text;

const MOST_TASKS: usize = 100_000;
/// How the files of Excel, old and new, and Parquet begin.
const BINARY_TABLES: [&[u8]; 3] = [b"PK\x03\x04", b"\xD0\xCF\x11\xE0", b"PAR1"];

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct Reading {
    /// Use only the first N tasks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_TASKS as i64))]
    limit: Option<u32>,
    /// The column or field that holds the task [default: task, question, prompt, input…]
    #[arg(long, value_name = "NAME")]
    task_column: Option<String>,
    /// The one that holds the expected answer [default: expected, answer, target, output…]
    #[arg(long, value_name = "NAME")]
    answer_column: Option<String>,
    /// The file's encoding, like shift_jis [default: UTF-8 or UTF-16, else windows-1252]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// The decimal mark of a table's expected answers
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("write a name like utf-8, windows-1251 or shift_jis")
}

impl Reading {
    /// Without a limit it is one too many, so that a file past the most is noticed.
    fn rows_wanted(&self) -> usize {
        self.limit.map_or(MOST_TASKS + 1, |limit| limit as usize)
    }
}

#[derive(Debug, PartialEq)]
pub struct Task {
    /// Where it starts in the file.
    pub line: usize,
    pub text: String,
    /// Any of these is right.
    pub expected: Vec<String>,
}

impl Task {
    fn new(line: usize, text: &str, answers: &[String]) -> Result<Self, String> {
        let text = text.trim().to_owned();
        let expected: Vec<_> = answers.iter().filter_map(|answer| score::short(answer)).collect();
        let missing = match (text.is_empty(), expected.is_empty()) {
            (true, _) => "task",
            (_, true) => "expected answer",
            _ => return Ok(Self { line, text, expected }),
        };
        Err(format!("line {line} has no {missing}; fill it in, or remove the row"))
    }
}

/// The tasks, and what the user should know of how they were read.
pub fn read(bytes: &[u8], reading: &Reading) -> Result<(Vec<Task>, Vec<String>), String> {
    let mut notes = Vec::new();
    let text = decode(bytes, reading.encoding, &mut notes)?;
    let text = unfenced(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text
    });
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    let (tasks, columns) = match json::without_comments(&text) {
        Some(json) => json::read(&json, reading)?,
        None => table::read(&text, reading)?,
    };
    notes.push(columns);
    if tasks.is_empty() { Err("it holds no tasks".into()) } else { Ok((tasks, notes)) }
}

fn refuse_too_many(rows: usize) -> Result<(), String> {
    if rows > MOST_TASKS {
        return Err(format!("it holds more than {MOST_TASKS} tasks; give --limit"));
    }
    Ok(())
}

/// Without the code fence around a file that was copied from a chat. Lines keep their numbers.
fn unfenced(text: String) -> String {
    let inside = || {
        let (above, rest) = text.split_once("```").filter(|(above, _)| above.trim().is_empty())?;
        Some(above.to_owned() + rest[rest.find('\n')?..].trim_end().strip_suffix("```")?)
    };
    inside().unwrap_or(text)
}

fn decode(
    bytes: &[u8],
    given: Option<&'static Encoding>,
    notes: &mut Vec<String>,
) -> Result<String, String> {
    if BINARY_TABLES.iter().any(|start| bytes.starts_with(start)) {
        return Err("it is a workbook or another binary file; save it as CSV".into());
    }
    match (given, text::decode(bytes)) {
        (Some(encoding), _) => match encoding.decode(bytes) {
            (text, _, false) => Ok(text.into_owned()),
            _ => Err(format!("it is not {} text; give another --encoding", encoding.name())),
        },
        (None, Ok(text)) => Ok(text),
        (None, Err(error)) if bytes.contains(&0) || Encoding::for_bom(bytes).is_some() => {
            Err(format!("it {error}, or give --encoding"))
        }
        (None, Err(error)) => {
            notes.push(format!(
                "Line {} is not UTF-8, so the file is read as windows-1252, which Excel writes. If that is wrong, give --encoding.",
                error.line
            ));
            Ok(WINDOWS_1252.decode(bytes).0.into_owned())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: &[u8], reading: &Reading) -> Result<Vec<String>, String> {
        let (tasks, _) = read(bytes, reading)?;
        Ok(tasks.iter().map(|task| format!("{}={}", task.text, task.expected.join("|"))).collect())
    }

    #[test]
    fn the_same_tasks_are_read_however_they_were_saved() {
        let utf16 = "\u{feff}Prompt\tTarget\r\nCafé, 1+1?\t2\r\nB\tx".encode_utf16();
        let utf16: Vec<_> = utf16.flat_map(u16::to_le_bytes).collect();
        let files: [&[u8]; 11] = [
            "```csv\n[Draft] quiz\ntask,answer\n\"Café, 1+1?\",2\nB,x\n```\n".as_bytes(),
            "// Quiz\n{\"q\": \"Café, 1+1?\", \"a\": 2}\n# More\n{\"q\": \"B\", \"a\": \"x\"}"
                .as_bytes(),
            "question,answer\n\"Café, 1+1?\",2\nB,x\n".as_bytes(),
            "\u{feff}Quiz;;\r\n;;\r\nId; Task ;Expected Answer\r\n1;Café, 1+1?;2\r\n;;\r\n2;B;x"
                .as_bytes(),
            "sep=|\ninput|output\nCafé, 1+1?|2\ninput|output\nB|x".as_bytes(),
            "task, answer\n \"Café, 1+1?\", 2\n\nB, \"x\"".as_bytes(),
            b"task;answer\rCaf\xe9, 1+1?;2\rB;x\r",
            &utf16,
            r#"{"question": "Café, 1+1?", "answer": "1+1=<<1+1=2>>2\n#### 2"}

               {"question": "B", "answer": "x"}"#
                .as_bytes(),
            r#"[{"problem": "Café, 1+1?", "solution": "Add.", "answer": 2},
                {"problem": "B", "solution": "", "answer": "So $\\boxed{x}$."}]"#
                .as_bytes(),
            r#"{"Task": "Café, 1+1?", "answers": ["2"]} {"Task": "B", "answers": ["x"]}"#
                .as_bytes(),
        ];
        for file in files {
            let expected = Ok(vec!["Café, 1+1?=2".to_owned(), "B=x".to_owned()]);
            let read = pairs(file, &Reading::default());
            assert_eq!(read, expected, "{}", String::from_utf8_lossy(file));
        }
    }

    #[test]
    fn what_cannot_be_read_is_refused_with_its_line_and_cause() {
        for (file, cause) in [
            (" \n", "empty"),
            ("task,answer\n", "no tasks"),
            ("PK\x03\x04", "save it as CSV"),
            ("frage,antwort\na,1", "`frage`, `antwort`"),
            ("task,question,answer\na,b,1", "both `task` and `question`"),
            ("task,answer\r\na,1\r\n\r\nb,\r\n", "line 4 has no expected answer"),
            ("task,answer\na, or b,1", "line 2 has more cells"),
            ("task,answer\na,\"1\nb,2\n", "line 2 opens a quote"),
            ("task;answer\na;1,234", "--decimal"),
            ("{\"task\": \"a\", \"answer\": 1}\n{\"task\": \"b\"}", "line 2"),
            ("{\"task\": \"a\", \"answer\": 1}\n{\"task\": \"b\", 2}", "line 2"),
            ("{\"task\": [\"a\"], \"answer\": 1}", "must be text"),
            (
                "[\n{\"task\": \"a\", \"answer\": 1},\n{\"task\": \"b\", \"answer\": null}]",
                "line 3",
            ),
        ] {
            let error = pairs(file.as_bytes(), &Reading::default()).unwrap_err();
            assert!(error.contains(cause), "{file}: {error}");
        }
    }

    #[test]
    fn numbers_keep_their_value() {
        let plain = |file: &str| pairs(file.as_bytes(), &Reading::default()).unwrap();
        assert_eq!(plain("task;answer\na;3,5\nb;1.234"), ["a=3.5|3,5", "b=1234"]);
        assert_eq!(plain("task,answer\na,\"1,234\"\nb,1.234"), ["a=1,234", "b=1.234"]);
        let long = "123456789012345678901234567890";
        assert_eq!(plain(&format!(r#"{{"task": "a", "answer": {long}}}"#)), [format!("a={long}")]);
        let comma = Reading { decimal: Some(Decimal::Comma), ..Reading::default() };
        assert_eq!(pairs(b"task;answer\na;1,234", &comma).unwrap(), ["a=1.234"]);
    }
}
