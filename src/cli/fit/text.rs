//! The report on a cascade in words and tables, which the terminal and the HTML page share.

use console::{Alignment, measure_text_width, pad_str};
use ghostswarm_protocol::{Cascade, CascadeReport, FitEstimate, Performance, Share};

/// A table's title, and its rows. The first row holds the headings.
pub type Table = (&'static str, Vec<Vec<String>>);

pub fn projection(FitEstimate { nodes, calls, kept, tokens, usd }: &FitEstimate) -> String {
    let usd = usd.map(|usd| format!(", or {}", dollars(usd.into()))).unwrap_or_default();
    let kept =
        if *kept > 0 { format!(" {kept} answers are already paid for.") } else { String::new() };
    format!(
        "Projected cost: {calls} calls to {}; about {tokens} tokens{usd}.{kept}",
        nodes.join(", ")
    )
}

pub fn report(cascade: &Cascade) -> String {
    let tables =
        tables(&cascade.report).map(|(title, rows)| format!("{title}\n{}", aligned(&rows)));
    let notes = cascade.report.notes.iter().map(|note| format!("{note}\n")).collect::<String>();
    let mut paragraphs = Vec::from(tables);
    paragraphs.push(format!("{}\n{}\n{notes}", plan(cascade), headline(cascade)));
    paragraphs.join("\n")
}

pub fn headline(Cascade { report, .. }: &Cascade) -> String {
    let precision = report.precision.map(|it| format!(", and was right on {} of those", share(it)));
    format!(
        "On {} tasks that the fit did not see, it answered {}{}, in {:.1} calls a task.",
        report.tasks,
        share(report.answered),
        precision.unwrap_or_default(),
        report.calls_per_task
    )
}

pub fn plan(Cascade { name, steps, stop_at, abstain_below, .. }: &Cascade) -> String {
    let nodes: Vec<_> = steps.iter().map(|step| &*step.node).collect();
    let mut text = match nodes[..] {
        [first, second, ..] if first == second => {
            format!("Cascade `{name}` asks {first} up to {} times.", nodes.len())
        }
        _ => format!("Cascade `{name}` asks {}.", nodes.join(", then ")),
    };
    if *stop_at < 1.0 {
        text += &format!(" It stops at a confidence of {stop_at}.");
    }
    if *abstain_below > 0.0 {
        text += &format!(" It abstains below {abstain_below}.");
    }
    text
}

pub fn tables(report: &CascadeReport) -> [Table; 3] {
    let with = |headings: &[&str], rows: Vec<Vec<String>>| -> Vec<Vec<String>> {
        [headings.iter().map(|it| (*it).to_owned()).collect()].into_iter().chain(rows).collect()
    };
    let costs = performances(report).map(|(name, it)| {
        let usd = it.usd_per_task.map_or("-".into(), dollars);
        vec![name.to_owned(), share(it.accuracy), it.tokens_per_task.to_string(), usd]
    });
    let coverage = report.coverage.iter().map(|it| vec![percent(it.answered), share(it.precision)]);
    let bins = report.calibration.iter();
    let bins =
        bins.map(|it| vec![percent(it.confidence), it.tasks.to_string(), share(it.accuracy)]);
    [
        (
            "Accuracy against cost",
            with(&["", "accuracy", "tokens a task", "dollars a task"], costs.collect()),
        ),
        (
            "Share answered against precision",
            with(&["most confident", "precision"], coverage.collect()),
        ),
        ("Calibration", with(&["confidence", "tasks", "right"], bins.collect())),
    ]
}

/// Lists the cascade, and then each model alone.
pub fn performances(report: &CascadeReport) -> impl Iterator<Item = (&str, &Performance)> {
    let models = report.models.iter().map(|model| (&*model.node, &model.performance));
    [("the cascade", &report.overall)].into_iter().chain(models)
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn share(Share { value, interval: [low, high] }: Share) -> String {
    format!("{} ({:.1} to {:.1})", percent(value), 100.0 * low, 100.0 * high)
}

/// Shows cents, or two significant digits of a smaller amount.
pub fn dollars(amount: f64) -> String {
    let decimals = if amount > 0.0 { (1.0 - amount.log10().floor()).max(2.0) as usize } else { 0 };
    format!("${amount:.decimals$}")
}

fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let side = if column == 0 { Alignment::Left } else { Alignment::Right };
            pad_str(cell, width(column).unwrap_or_default(), side, None).into_owned()
        });
        format!("  {}\n", cells.collect::<Vec<_>>().join("  "))
    };
    rows.iter().map(line).collect()
}
