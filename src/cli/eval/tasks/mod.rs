//! The user's tasks, and the answers that they expect.

mod columns;
mod decimals;

use clap::Args;
use serde_json::value::RawValue;

use self::{columns::Columns, decimals::Decimal};
use super::score;
use crate::cli::{
    sheet,
    sheet::{Cell, Row, Sheet, Source},
};

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct Reading {
    #[command(flatten)]
    source: Source,
    /// The column or field that holds the task [default: task, question, prompt, input…]
    #[arg(long, value_name = "NAME")]
    task_column: Option<String>,
    /// The one that holds the expected answer [default: expected, answer, target, output…]
    #[arg(long, value_name = "NAME")]
    answer_column: Option<String>,
    /// The decimal mark of a table's expected answers
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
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
    fn of(row: &Row, reading: &Reading) -> Result<Self, String> {
        let (line, names) = (row.line, row.names());
        let found = Columns::among(&names, reading).map_err(|why| format!("line {line}: {why}"))?;
        let text = match row.cells.get(found.task) {
            Some(Cell::Json(json)) if !json.get().starts_with('"') && json.get() != "null" => {
                return Err(format!("line {line}: `{}` must be text", names[found.task]));
            }
            cell => cell.map(|cell| cell.text().trim().to_owned()).unwrap_or_default(),
        };
        let answer = row.cells.get(found.answer);
        let answers = answer.map(|cell| answers(names[found.answer], cell)).unwrap_or_default();
        let expected: Vec<_> = answers.iter().filter_map(|answer| score::short(answer)).collect();
        let missing = match (text.is_empty(), expected.is_empty()) {
            (true, _) => "task",
            (_, true) => "expected answer",
            _ => return Ok(Self { line, text, expected }),
        };
        Err(format!("line {line} has no {missing}; fill it in, or remove the row"))
    }
}

/// Only in JSON, and under the name `answers`, is a list not itself the answer.
fn answers(name: &str, cell: &Cell) -> Vec<String> {
    if let Cell::Json(json) = cell
        && columns::plain(name) == "answers"
        && let Ok(list) = serde_json::from_str::<Vec<Box<RawValue>>>(json.get())
    {
        return list.into_iter().map(|answer| Cell::Json(answer).text().into()).collect();
    }
    vec![cell.text().trim().into()]
}

/// The tasks, and what the user should know of how they were read.
pub fn read(bytes: &[u8], reading: &Reading) -> Result<(Vec<Task>, Vec<String>), String> {
    let Sheet { rows, separator, note } = sheet::read(bytes, &reading.source, reading)?;
    let mut tasks: Vec<_> =
        rows.iter().map(|row| Task::of(row, reading)).collect::<Result<_, _>>()?;
    if let Some(separator) = separator {
        decimals::settle(&mut tasks, reading.decimal, separator == b';')?;
    }
    let names = rows[0].names();
    let columns = Columns::among(&names, reading)?.describe(&names);
    Ok((tasks, note.into_iter().chain([columns]).collect()))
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
