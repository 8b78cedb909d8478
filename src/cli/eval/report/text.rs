//! The report as text for the terminal. The HTML page reuses its table and its sentences.

use ghostswarm_protocol::{Usage, Usd};

use crate::cli::eval::{metrics::Metrics, plan::SINGLE, summary::Summary};

pub(super) const HEADINGS: [&str; 8] = [
    "strategy",
    "right",
    "accuracy",
    "95% interval",
    "won/lost",
    "tokens/task",
    "$/task",
    "s/task",
];

pub fn text(summary: &Summary<'_>) -> String {
    let mut text = String::new();
    if summary.compared > 0 {
        let metrics = summary.strategies.iter().map(|arm| row(arm, summary.compared));
        let rows: Vec<_> = [HEADINGS.map(String::from)].into_iter().chain(metrics).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in &rows {
            text += &format!("{:<1$}", row[0], width(0));
            text.extend(
                (1..row.len()).map(|column| format!("  {:>1$}", row[column], width(column))),
            );
            text += "\n";
        }
        text += &format!("\n{}\n\n", summary.recommendation.text);
    }
    text += &format!("{}\n", scope(summary));
    text.extend(summary.report.as_ref().map(|path| format!("Report: {path}\n")));
    text
}

pub(super) fn label(arm: &Metrics) -> &str {
    if arm.name == SINGLE { "one answer" } else { &arm.name }
}

pub(super) fn row(arm: &Metrics, tasks: usize) -> [String; HEADINGS.len()] {
    let [low, high] = arm.interval.map(|bound| bound * 100.0);
    let each = |total: f64| total / tasks as f64;
    [
        label(arm).into(),
        format!("{}/{tasks}", arm.right),
        format!("{:.1}%", arm.accuracy * 100.0),
        format!("{low:.1} to {high:.1}"),
        arm.against_single
            .map_or("-".into(), |paired| format!("{}/{}", paired.wins, paired.losses)),
        format!("{:.0}", each(arm.tokens as f64)),
        if arm.usd == Usd::default() { "-".into() } else { money(each(arm.usd.into())) },
        format!("{:.1}", each(arm.seconds)),
    ]
}

/// Formats an amount with three significant digits, however small it is.
fn money(dollars: f64) -> String {
    let decimals = (2.0 - dollars.log10().floor()).clamp(2.0, 9.0) as usize;
    format!("{dollars:.decimals$}")
}

/// Says how many tasks the results cover, and what they cost.
pub(super) fn scope(summary: &Summary<'_>) -> String {
    let Usage { total_tokens, calls, usd, estimated, .. } = summary.spent;
    let mut models: Vec<_> = summary.models.values().map(String::as_str).collect();
    models.sort_unstable();
    models.dedup();
    let on = if models.is_empty() { String::new() } else { format!(", on {}", models.join(", ")) };
    let about = if estimated { "about " } else { "" };
    let paid =
        if usd == Usd::default() { String::new() } else { format!(", ${}", money(usd.into())) };
    let held = crate::cli::reply::held(summary.spent).map(|held| format!("; {held}"));
    format!(
        "Compared {} of {} tasks{on}. Spent in all: {about}{total_tokens} tokens in {calls} calls{paid}{}.",
        summary.compared,
        summary.tasks,
        held.unwrap_or_default()
    )
}
