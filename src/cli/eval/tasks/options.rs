//! The flags that say how to read a file of tasks.

use clap::Args;

use super::decimals::Decimal;
use crate::cli::sheet::SheetOptions;

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct TaskFileOptions {
    #[command(flatten)]
    pub(super) sheet_options: SheetOptions,
    /// The column or field that holds the task [default: task, question, prompt, input…]
    #[arg(long, value_name = "NAME")]
    pub(super) task_column: Option<String>,
    /// The column or field that holds the expected answer [default: expected, answer, target,
    /// output…]
    #[arg(long, value_name = "NAME")]
    pub(super) answer_column: Option<String>,
    /// The decimal mark of a table's expected answers
    #[arg(long, value_name = "MARK")]
    pub(super) decimal: Option<Decimal>,
    /// Whether a model judges the replies, so that no expected answers are read.
    #[arg(skip)]
    pub is_judged: bool,
}
