//! The report as one HTML file, which loads nothing and runs nothing.

use ghostswarm_agents::eval::{Cell, Preference, Row};
use ghostswarm_protocol::excerpt;

use super::{
    plot,
    text::{label, scope, table},
};
use crate::cli::{
    eval::summary::Summary,
    markup::{HEAD, cells, escaped},
};

const MAX_ROWS: usize = 1000;
const TASK_CHARS: usize = 600;
const ANSWER_CHARS: usize = 120;
const REPLY_CHARS: usize = 2000;
const SCORED_NOTE: &str = "Bars are 95% intervals. <i>Won/lost</i> counts the tasks that only the strategy, \
or only one answer, got right. The recommendation rests on these, so it can be firm where bars overlap.";
const JUDGED_NOTE: &str = "A model judged each reply beside one answer. In the <i>win rate</i> a tie counts \
as half a win, so a strategy that is no better has 50%. Read some of the replies to see whether you agree.";

pub fn html(summary: &Summary) -> String {
    let file = escaped(&summary.file);
    let stopped = summary
        .stopped
        .as_ref()
        .map(|why| format!("<p class=wrong>Not finished: {}.</p>", escaped(why)));
    let summary = &summary.figures;
    let is_judged = summary.judge.is_some();
    let metrics = table(summary).into_iter().enumerate();
    let metrics = metrics.map(|(index, row)| cells(if index == 0 { "th" } else { "td" }, row));
    let arms = summary.results.iter().take(1).flat_map(|row| &row.answers);
    let names = ["line", "task", "expected"].into_iter().take(if is_judged { 2 } else { 3 });
    let names = names.chain(arms.map(|cell| label(&cell.strategy)));
    let (heading, plot, note) = match is_judged {
        true => ("Against one answer", String::new(), JUDGED_NOTE),
        false => {
            let plot = plot::svg(&summary.strategies, summary.compared);
            ("Accuracy against tokens", plot, SCORED_NOTE)
        }
    };

    // The tasks on which the arms differ are the ones worth reading.
    let mut rows: Vec<_> = summary.results.iter().collect();
    rows.sort_by_key(|row| {
        let has = |right| row.answers.iter().any(|cell| cell.right == right);
        let are_tied = row.answers.iter().all(|cell| cell.verdict == Some(Preference::Tie));
        (!row.is_compared(), are_tied, !has(Some(false)), !has(Some(true)))
    });
    let left_out = (rows.len() > MAX_ROWS).then(|| {
        format!(" These are {MAX_ROWS} of {}; <code>--json</code> gives all.", rows.len())
    });

    format!(
        "{HEAD}<title>Evaluation of {file}</title>
<h1>Evaluation of {file}</h1>
<p class=advice>{advice}</p>
<p>{scope}</p>{stopped}
<h2>{heading}</h2>
{plot}
<div class=wide><table class=figures>{metrics}</table></div>
<p class=note>{note}</p>
<h2>Tasks</h2>
<p class=note>First those where the results differ.{left_out}</p>
<div class=wide><table class=tasks>{names}{tasks}</table></div>
</html>
",
        advice = escaped(&summary.recommendation.text),
        scope = escaped(&scope(summary)),
        stopped = stopped.unwrap_or_default(),
        metrics = metrics.collect::<String>(),
        left_out = left_out.unwrap_or_default(),
        names = cells("th", names),
        tasks = rows.into_iter().take(MAX_ROWS).map(task).collect::<String>(),
    )
}

fn task(row: &Row) -> String {
    let expected = (!row.expected.is_empty()).then(|| {
        format!("<td dir=auto>{}</td>", escaped(&excerpt(&row.expected.join(" or "), ANSWER_CHARS)))
    });
    let max_chars = if expected.is_some() { ANSWER_CHARS } else { REPLY_CHARS };
    format!(
        "<tr><td>{}</td><td dir=auto>{}</td>{}{}</tr>\n",
        row.line,
        escaped(&excerpt(&row.task, TASK_CHARS)),
        expected.unwrap_or_default(),
        row.answers.iter().map(|cell| answer(cell, max_chars)).collect::<String>()
    )
}

fn answer(cell: &Cell, max_chars: usize) -> String {
    let given = cell.answer.as_deref().unwrap_or("(no answer)");
    let score = cell.score.map(|score| format!("{score}/10 ")).unwrap_or_default();
    let (class, text) = match (cell.right, cell.verdict, &cell.error) {
        (Some(true), ..) | (_, Some(Preference::Win), _) => ("right", format!("✓ {score}{given}")),
        (Some(false), ..) | (_, Some(Preference::Loss), _) => {
            ("wrong", format!("✗ {score}{given}"))
        }
        (_, Some(Preference::Tie), _) => ("tie", format!("{score}{given}")),
        (.., Some(error)) => ("note", format!("failed: {error}")),
        _ if cell.answer.is_some() => ("note", format!("not judged: {given}")),
        _ => ("note", "to do".into()),
    };
    format!("<td class={class} dir=auto>{}</td>", escaped(&excerpt(&text, max_chars)))
}
