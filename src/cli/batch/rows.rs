//! From the file's rows to a batch's: an id and a task for each.

use std::collections::HashMap;

use ghostswarm_protocol::{BatchRow, excerpt};

use super::template::Template;
use crate::cli::sheet::{Needs, Row, list, named};

const USUAL_ID: &str = "id";

/// What a batch takes from each row.
pub struct Form<'a> {
    pub template: Template,
    /// Without it, a column `id` serves if there is one, and otherwise the rows are numbered.
    pub id_column: Option<&'a str>,
}

impl Needs for Form<'_> {
    fn check(&self, names: &[&str]) -> Result<(), String> {
        self.columns().try_for_each(|column| find(names, column).map(drop))
    }

    fn knows(&self, name: &str) -> bool {
        self.columns().chain([USUAL_ID]).any(|column| !named(&[name], column).is_empty())
    }
}

impl Form<'_> {
    fn columns(&self) -> impl Iterator<Item = &str> {
        self.template.columns().chain(self.id_column)
    }

    pub fn fill(&self, rows: &[Row]) -> Result<Vec<BatchRow>, String> {
        let has_ids = rows.iter().any(|row| !named(&row.names(), USUAL_ID).is_empty());
        let id_column = self.id_column.or(has_ids.then_some(USUAL_ID));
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
