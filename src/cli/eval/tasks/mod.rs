//! Reads the user's tasks and their expected answers from a file.

mod columns;
mod decimals;
mod options;
mod task;

use ghostswarm_agents::swarm::final_answer;
use serde_json::value::RawValue;

use self::columns::Columns;
pub use self::{options::TaskFileOptions, task::Task};
use crate::cli::{
    sheet,
    sheet::{Cell, Row, Sheet},
};

impl Task {
    fn of(row: &Row, options: &TaskFileOptions) -> Result<Self, String> {
        let (line, names) = (row.line, row.names());
        let found = Columns::among(&names, options).map_err(|why| format!("line {line}: {why}"))?;
        let text = match row.cells.get(found.task) {
            Some(Cell::Json(json)) if !json.get().starts_with('"') && json.get() != "null" => {
                return Err(format!("line {line}: `{}` must be text", names[found.task]));
            }
            cell => cell.map(|cell| cell.text().trim().to_owned()).unwrap_or_default(),
        };
        let answer = found.answer.and_then(|at| Some(answers(names[at], row.cells.get(at)?)));
        let answers = answer.unwrap_or_default();
        let expected: Vec<_> = answers.iter().filter_map(|answer| final_answer(answer)).collect();
        let missing = match (text.is_empty(), expected.is_empty() && !options.is_judged) {
            (true, _) => "task",
            (_, true) => "expected answer",
            _ => return Ok(Self { line, text, expected }),
        };
        Err(format!("line {line} has no {missing}; fill it in, or remove the row"))
    }
}

/// Returns the accepted answers in a cell. A JSON list under the name `answers` holds several, and
/// any other list is itself the answer.
fn answers(name: &str, cell: &Cell) -> Vec<String> {
    if let Cell::Json(json) = cell
        && columns::plain(name) == "answers"
        && let Ok(list) = serde_json::from_str::<Vec<Box<RawValue>>>(json.get())
    {
        return list.into_iter().map(|answer| Cell::Json(answer).text().into()).collect();
    }
    vec![cell.text().trim().into()]
}

/// Returns the tasks, and a note for the user on which columns were used.
pub async fn read(bytes: &[u8], options: &TaskFileOptions) -> Result<(Vec<Task>, String), String> {
    let Sheet { rows, separator } = sheet::read(bytes, &options.sheet_options, options).await?;
    let mut tasks: Vec<_> =
        rows.iter().map(|row| Task::of(row, options)).collect::<Result<_, _>>()?;
    if let Some(separator) = separator.filter(|_| !options.is_judged) {
        decimals::normalize(&mut tasks, options.decimal, separator == b';')?;
    }
    let names = rows[0].names();
    let columns = Columns::among(&names, options)?.describe(&names);
    Ok((tasks, columns))
}

/// Reads the rows of a batch's output in which a person has filled the column `expected`. The
/// column `answer` is never used, because it holds the cascade's own answers.
pub async fn read_corrected(bytes: &[u8], of_tasks: &TaskFileOptions) -> Result<Vec<Task>, String> {
    const COLUMN: &str = "expected";
    let (task_column, answer_column) = (of_tasks.task_column.clone(), Some(COLUMN.into()));
    let options = TaskFileOptions { task_column, answer_column, ..TaskFileOptions::default() };
    let Sheet { mut rows, separator } =
        sheet::read(bytes, &options.sheet_options, &options).await?;
    rows.retain(|row| {
        let mut cells = row.fields().filter(|(name, _)| columns::plain(name) == COLUMN);
        cells.any(|(_, cell)| cell.is_some_and(|cell| !cell.text().trim().is_empty()))
    });
    let mut tasks: Vec<_> =
        rows.iter().map(|row| Task::of(row, &options)).collect::<Result<_, _>>()?;
    if let Some(separator) = separator {
        decimals::normalize(&mut tasks, of_tasks.decimal, separator == b';')?;
    }
    match tasks.is_empty() {
        true => Err(format!("no row has a right answer in the column `{COLUMN}`")),
        false => Ok(tasks),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::{decimals::Decimal, *};

    fn pairs(bytes: &[u8], options: &TaskFileOptions) -> Result<Vec<String>, String> {
        let (tasks, _) = read(bytes, options).now_or_never().unwrap()?;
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
            "task;answer\rCafé, 1+1?;2\rB;x\r".as_bytes(),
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
            let read = pairs(file, &TaskFileOptions::default());
            assert_eq!(read, expected, "{}", String::from_utf8_lossy(file));
        }
    }

    #[test]
    fn what_cannot_be_read_is_refused_with_its_line_and_cause() {
        for (file, cause) in [
            (" \n", "empty"),
            ("task,answer\n", "no tasks"),
            ("PAR1", "save it as CSV"),
            (
                "{\"task\": \"a\", \"answer\": 1}\n{\"task\": \"b\", \"answer\": NaN}",
                "line 2 has NaN",
            ),
            ("{\"task\": \"a\", \"answer\": -Infinity}", "line 1 has Infinity"),
            ("\n{\"task\": \"a \\ud83d\", \"answer\": 1}", "line 2 has half of a surrogate"),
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
            let error = pairs(file.as_bytes(), &TaskFileOptions::default()).unwrap_err();
            assert!(error.contains(cause), "{file}: {error}");
        }
    }

    #[test]
    fn a_file_in_another_encoding_is_read_once_that_is_named() {
        let (file, mut options) = (b"task;answer\nCaf\xe9;2", TaskFileOptions::default());
        let error = pairs(file, &options).unwrap_err();
        assert!(error.contains("line 2") && error.contains("--encoding"), "{error}");
        options.sheet_options.encoding.encoding = Some("windows-1252".into());
        assert_eq!(pairs(file, &options).unwrap(), ["Café=2"]);
    }

    #[test]
    fn numbers_keep_their_value() {
        let plain = |file: &str| pairs(file.as_bytes(), &TaskFileOptions::default()).unwrap();
        assert_eq!(plain("task;answer\na;3,5\nb;1.234"), ["a=3.5|3,5", "b=1234"]);
        assert_eq!(plain("task,answer\na,\"1,234\"\nb,1.234"), ["a=1,234", "b=1.234"]);
        let long = "123456789012345678901234567890";
        assert_eq!(plain(&format!(r#"{{"task": "a", "answer": {long}}}"#)), [format!("a={long}")]);
        let comma = TaskFileOptions { decimal: Some(Decimal::Comma), ..TaskFileOptions::default() };
        assert_eq!(pairs(b"task;answer\na;1,234", &comma).unwrap(), ["a=1.234"]);
    }
}
