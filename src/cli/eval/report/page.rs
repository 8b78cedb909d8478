//! The report as one HTML file, which loads nothing and runs nothing.

use ghostswarm_protocol::excerpt;

use super::{
    plot,
    text::{HEADINGS, label, row, scope},
};
use crate::cli::eval::summary::{Cell, Row, Summary};

const HEAD: &str = include_str!("head.html");
const MAX_ROWS: usize = 1000;
const TASK_CHARS: usize = 600;
const ANSWER_CHARS: usize = 120;

pub fn html(summary: &Summary<'_>) -> String {
    let file = escaped(&summary.file);
    let stopped = summary
        .stopped
        .as_ref()
        .map(|why| format!("<p class=wrong>Not finished: {}.</p>", escaped(why)));
    let metrics = summary.strategies.iter().map(|arm| cells("td", row(arm, summary.compared)));
    let names =
        ["line", "task", "expected"].into_iter().chain(summary.strategies.iter().map(label));

    // The tasks on which the arms differ are the ones worth reading.
    let mut rows: Vec<_> = summary.results.iter().collect();
    rows.sort_by_key(|row| {
        let has = |right| row.answers.iter().any(|cell| cell.right == right);
        (has(None), !has(Some(false)), !has(Some(true)))
    });
    let left_out = (rows.len() > MAX_ROWS).then(|| {
        format!(" These are {MAX_ROWS} of {}; <code>--json</code> gives all.", rows.len())
    });

    format!(
        "{HEAD}<title>Evaluation of {file}</title>
<h1>Evaluation of {file}</h1>
<p class=advice>{advice}</p>
<p>{scope}</p>{stopped}
<h2>Accuracy against tokens</h2>
{plot}
<div class=wide><table class=figures>{headings}{metrics}</table></div>
<p class=note>Bars are 95% intervals. <i>Won/lost</i> counts the tasks that only the strategy, or only
one answer, got right. The recommendation rests on these, so it can be firm where bars overlap.</p>
<h2>Tasks</h2>
<p class=note>First those where the results differ, then those that all got wrong.{left_out}</p>
<div class=wide><table class=tasks>{names}{tasks}</table></div>
</html>
",
        advice = escaped(&summary.recommendation.text),
        scope = escaped(&scope(summary)),
        stopped = stopped.unwrap_or_default(),
        plot = plot::svg(&summary.strategies, summary.compared),
        headings = cells("th", HEADINGS),
        metrics = metrics.collect::<String>(),
        left_out = left_out.unwrap_or_default(),
        names = cells("th", names),
        tasks = rows.into_iter().take(MAX_ROWS).map(task).collect::<String>(),
    )
}

fn cells(tag: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let cells = texts.into_iter().map(|text| format!("<{tag}>{}</{tag}>", escaped(text.as_ref())));
    format!("<tr>{}</tr>\n", cells.collect::<String>())
}

fn task(row: &Row<'_>) -> String {
    format!(
        "<tr><td>{}</td><td dir=auto>{}</td><td dir=auto>{}</td>{}</tr>\n",
        row.line,
        escaped(&excerpt(row.task, TASK_CHARS)),
        escaped(&excerpt(&row.expected.join(" or "), ANSWER_CHARS)),
        row.answers.iter().map(answer).collect::<String>()
    )
}

fn answer(cell: &Cell<'_>) -> String {
    let given = cell.answer.as_deref().unwrap_or("(no answer)");
    let (class, text) = match (cell.right, &cell.error) {
        (Some(true), _) => ("right", format!("✓ {given}")),
        (Some(false), _) => ("wrong", format!("✗ {given}")),
        (None, Some(error)) => ("note", format!("failed: {error}")),
        (None, None) => ("note", "to do".into()),
    };
    format!("<td class={class}>{}</td>", escaped(&excerpt(&text, ANSWER_CHARS)))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
