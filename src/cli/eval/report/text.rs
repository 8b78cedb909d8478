//! The report as text for the terminal. The HTML page reuses its table and its sentences.

use ghostswarm_agents::eval::{JudgedMetrics, Metrics, Report};
use ghostswarm_protocol::{Eval, Usage, Usd};

use crate::cli::eval::summary::Summary;

const HEADINGS: [&str; 8] = [
    "strategy",
    "right",
    "accuracy",
    "95% interval",
    "won/lost",
    "tokens/task",
    "$/task",
    "s/task",
];

const JUDGED_HEADINGS: [&str; 8] = [
    "strategy",
    "won/tied/lost",
    "win rate",
    "95% interval",
    "score",
    "tokens/task",
    "$/task",
    "s/task",
];

pub fn text(summary: &Summary) -> String {
    let (figures, mut text) = (&summary.figures, String::new());
    if figures.compared > 0 {
        let rows = table(figures);
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in &rows {
            text += &format!("{:<1$}", row[0], width(0));
            text.extend(
                (1..row.len()).map(|column| format!("  {:>1$}", row[column], width(column))),
            );
            text += "\n";
        }
        text += &format!("\n{}\n\n", figures.recommendation.text);
    }
    text += &format!("{}\n", scope(figures));
    text.extend(summary.report.as_ref().map(|path| format!("Report: {path}\n")));
    text
}

pub(super) fn label(arm: &str) -> &str {
    if arm == Eval::SINGLE { "one answer" } else { arm }
}

/// Returns the headings, and then a row for each strategy.
pub(super) fn table(figures: &Report) -> Vec<Vec<String>> {
    let headings = if figures.judge.is_some() { JUDGED_HEADINGS } else { HEADINGS };
    let judged = figures.judge.iter().flat_map(|judge| &judge.strategies);
    [headings.map(String::from).into()]
        .into_iter()
        .chain(figures.strategies.iter().map(|arm| row(arm, figures.compared)))
        .chain(judged.map(|arm| judged_row(arm, figures.compared)))
        .collect()
}

fn row(arm: &Metrics, tasks: usize) -> Vec<String> {
    let split = arm.against_single.map(|paired| format!("{}/{}", paired.wins, paired.losses));
    let mut row = vec![label(&arm.name).into(), format!("{}/{tasks}", arm.right)];
    row.extend(share(arm.accuracy, arm.interval));
    row.push(split.unwrap_or("-".into()));
    row.extend(costs(arm.tokens, arm.usd, arm.seconds, tasks));
    row
}

fn judged_row(arm: &JudgedMetrics, tasks: usize) -> Vec<String> {
    let mut row = vec![label(&arm.name).to_owned()];
    if arm.name == Eval::SINGLE {
        row.extend(["-"; 3].map(String::from));
    } else {
        row.push(format!("{}/{}/{}", arm.wins, arm.ties, arm.losses));
        row.extend(share(arm.win_rate, arm.interval));
    }
    row.push(arm.score.map_or("-".into(), |score| format!("{score:.1}")));
    row.extend(costs(arm.tokens, arm.usd, arm.seconds, tasks));
    row
}

fn share(share: f64, interval: [f64; 2]) -> [String; 2] {
    let [low, high] = interval.map(|bound| bound * 100.0);
    [format!("{:.1}%", share * 100.0), format!("{low:.1} to {high:.1}")]
}

fn costs(tokens: u64, usd: Usd, seconds: f64, tasks: usize) -> [String; 3] {
    let each = |total: f64| total / tasks as f64;
    [
        format!("{:.0}", each(tokens as f64)),
        if usd == Usd::default() { "-".into() } else { money(each(usd.into())) },
        format!("{:.1}", each(seconds)),
    ]
}

/// Formats an amount with three significant digits, however small it is.
fn money(dollars: f64) -> String {
    let decimals = (2.0 - dollars.log10().floor()).clamp(2.0, 9.0) as usize;
    format!("{dollars:.decimals$}")
}

/// Says how many tasks the results cover, and what they cost.
pub(super) fn scope(summary: &Report) -> String {
    let Usage { total_tokens, calls, usd, estimated, .. } = summary.spent;
    let mut models: Vec<_> = summary.models.values().map(String::as_str).collect();
    models.sort_unstable();
    models.dedup();
    let on = if models.is_empty() { String::new() } else { format!(", on {}", models.join(", ")) };
    let about = if estimated { "about " } else { "" };
    let paid =
        if usd == Usd::default() { String::new() } else { format!(", ${}", money(usd.into())) };
    let held = crate::cli::reply::held(summary.spent).map(|held| format!("; {held}"));
    let judge = summary.judge.as_ref().map(|judge| {
        let unreadable = match judge.unreadable {
            0 => String::new(),
            count => format!(", and {count} of its replies hold no verdict"),
        };
        format!(" The judge took {} tokens{unreadable}.", judge.usage.total_tokens)
    });
    format!(
        "Compared {} of {} tasks{on}. Spent in all: {about}{total_tokens} tokens in {calls} calls{paid}{}.{}",
        summary.compared,
        summary.tasks,
        held.unwrap_or_default(),
        judge.unwrap_or_default()
    )
}
