//! Turns each row of the file into a row of the batch, which has an id and a task.

use std::collections::HashMap;

use ghostswarm_protocol::{BatchRow, excerpt};

use super::template::Template;
use crate::cli::sheet::{RequiredColumns, Row, list, named};

const DEFAULT_ID_COLUMN: &str = "id";

/// Says which columns make up a row's id and task.
pub struct RowMapper<'a> {
    pub template: Template,
    /// The column of ids. The default is the column `id` if there is one, and otherwise the rows
    /// are numbered.
    pub id_column: Option<&'a str>,
}

impl RequiredColumns for RowMapper<'_> {
    fn check(&self, names: &[&str]) -> Result<(), String> {
        self.columns().try_for_each(|column| find(names, column).map(drop))
    }

    fn knows(&self, name: &str) -> bool {
        self.columns().chain([DEFAULT_ID_COLUMN]).any(|column| !named(&[name], column).is_empty())
    }
}

impl RowMapper<'_> {
    fn columns(&self) -> impl Iterator<Item = &str> {
        self.template.columns().chain(self.id_column)
    }

    pub fn fill(&self, rows: &[Row]) -> Result<Vec<BatchRow>, String> {
        let has_ids = rows.iter().any(|row| !named(&row.names(), DEFAULT_ID_COLUMN).is_empty());
        let id_column = self.id_column.or(has_ids.then_some(DEFAULT_ID_COLUMN));
        let mut first_lines = HashMap::new();
        let mut fill = |number: usize, row: &Row| {
            let id = id_column.map_or(Ok(number.to_string()), |column| cell(row, column))?;
            BatchRow::check_id(&id)?;
            if let Some(first) = first_lines.insert(id.clone(), row.line) {
                return Err(format!(
                    "the id `{}` is a duplicate of line {first}'s; change one, or give another --id-column",
                    excerpt(&id, 80)
                ));
            }
            Ok(BatchRow { id, task: self.task(row)? })
        };
        (1..)
            .zip(rows)
            .map(|(number, row)| {
                fill(number, row).map_err(|why| format!("line {}: {why}", row.line))
            })
            .collect()
    }

    fn task(&self, row: &Row) -> Result<String, String> {
        let cells: Vec<_> =
            self.template.columns().map(|column| cell(row, column)).collect::<Result<_, _>>()?;
        if cells.iter().all(String::is_empty) {
            let columns = list(&self.template.columns().collect::<Vec<_>>());
            return Err(format!("there is nothing in {columns}; fill it in, or remove the row"));
        }
        Ok(self.template.fill(&cells))
    }
}

fn cell(row: &Row, column: &str) -> Result<String, String> {
    match row.cells.get(find(&row.names(), column)?) {
        Some(cell) => Ok(cell.text().trim().into()),
        None => Err(format!("the row ends before the column `{column}`")),
    }
}

fn find(names: &[&str], column: &str) -> Result<usize, String> {
    match named(names, column)[..] {
        [only] => Ok(only),
        [] => Err(format!("there is no column `{}` among {}", excerpt(column, 80), list(names))),
        _ => Err(format!("two columns are named `{column}`; rename one")),
    }
}
