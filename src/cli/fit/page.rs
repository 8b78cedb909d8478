//! The report on a cascade as one HTML file, which loads nothing and runs nothing.

use ghostswarm_protocol::Cascade;

use super::{charts, text};
use crate::cli::markup::{HEAD, cells, escaped};

pub fn html(cascade: &Cascade) -> String {
    let (name, report) = (escaped(&cascade.name), &cascade.report);
    let notes = report.notes.iter().map(|note| format!("<p>{}</p>\n", escaped(note)));
    let sections = text::tables(report).into_iter().zip(charts::all(cascade));
    let sections = sections.map(|((title, rows), chart)| {
        let tag = |index| if index == 0 { "th" } else { "td" };
        let rows: String = rows.iter().enumerate().map(|(at, row)| cells(tag(at), row)).collect();
        format!(
            "<h2>{title}</h2>\n{chart}\n<div class=wide><table class=figures>{rows}</table></div>\n"
        )
    });
    format!(
        "{HEAD}<title>Cascade {name}</title>
<h1>Cascade {name}</h1>
<p class=advice>{headline}</p>
<p>{plan}</p>
{notes}{sections}<p class=note>The calibration error is {error:.3}. Bars and brackets are 95% intervals.
The whole fit was repeated five times, each time without a fifth of the tasks, and scored on those.</p>
</html>
",
        headline = escaped(&text::headline(cascade)),
        plan = escaped(&text::plan(cascade)),
        notes = notes.collect::<String>(),
        sections = sections.collect::<String>(),
        error = report.calibration_error,
    )
}
