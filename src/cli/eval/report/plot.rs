//! Plots accuracy against tokens, as SVG.

use ghostswarm_agents::eval::Metrics;

use super::text::label;

const WIDTH: f64 = 860.0;
const HEIGHT: f64 = 400.0;
/// The edges of the plotted area. The right margin is room for a name.
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 100.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = HEIGHT - 56.0;
const TICKS: f64 = 5.0;
/// The width and height that an arm's label takes.
const NAME: (f64, f64) = (90.0, 15.0);

/// Draws the plot. `arms` has the single-answer baseline first.
pub fn svg(arms: &[Metrics], tasks: usize) -> String {
    let cost = |arm: &Metrics| arm.tokens as f64 / tasks as f64;
    let max_cost = arms.iter().map(cost).fold(1.0, f64::max);
    let step = round_step(max_cost / TICKS);
    let steps = (max_cost / step).ceil();
    let x = |tokens: f64| LEFT + (RIGHT - LEFT) * tokens / (steps * step);
    let y = |share: f64| BOTTOM - (BOTTOM - TOP) * share;

    let mut svg = format!(
        r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Accuracy against tokens; the table below has the figures">"#
    );
    for percent in (0..=100).step_by(20) {
        let at = y(f64::from(percent) / 100.0);
        svg += &line("grid", (LEFT, at), (RIGHT, at));
        svg += &text("end", (LEFT - 8.0, at + 4.0), &format!("{percent}%"));
    }
    for tokens in (0..=steps as u32).map(|tick| f64::from(tick) * step) {
        svg += &line("grid", (x(tokens), TOP), (x(tokens), BOTTOM));
        svg += &text("middle", (x(tokens), BOTTOM + 20.0), &tokens.to_string());
    }
    svg += &text("middle", ((LEFT + RIGHT) / 2.0, HEIGHT - 12.0), "tokens for a task");
    let side = text("middle", (-(TOP + BOTTOM) / 2.0, 16.0), "accuracy");
    svg += &format!(r#"<g transform="rotate(-90)">{side}</g>"#);
    svg.extend(
        arms.first().map(|one| line("level", (LEFT, y(one.accuracy)), (RIGHT, y(one.accuracy)))),
    );

    let mut names: Vec<(f64, f64)> = Vec::new();
    for arm in arms {
        let (across, up) = (x(cost(arm)), y(arm.accuracy));
        let [low, high] = arm.interval.map(y);
        // A name that would overlap moves towards the middle, with a line to its point.
        let (mut name, away) = ((across + 10.0, up - 4.0), NAME.1.copysign(arm.accuracy - 0.5));
        while names.iter().any(|other| {
            (other.0 - name.0).abs() < NAME.0 && (other.1 - name.1).abs() < NAME.1 - 1.0
        }) {
            name.1 += away;
        }
        names.push(name);
        if (name.1 - up).abs() > NAME.1 / 2.0 {
            svg += &line("level", (across, up), (name.0, name.1 - 4.0));
        }
        svg += &format!(
            r#"<g class="arm"><path d="M{across:.1} {low:.1}V{high:.1}m-4 0h8M{across:.1} {low:.1}m-4 0h8"/><circle cx="{across:.1}" cy="{up:.1}" r="5"/>{}</g>"#,
            text("start", name, label(&arm.name))
        );
    }
    svg + "</svg>"
}

/// Returns the smallest of 1, 2, 5, 10, 20 and so on that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor().max(0.0));
    [1.0, 2.0, 5.0]
        .map(|by| by * power)
        .into_iter()
        .find(|step| *step >= least)
        .unwrap_or(10.0 * power)
}

fn line(class: &str, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> String {
    format!(r#"<line class="{class}" x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}"/>"#)
}

/// Makes a text element. `words` are not escaped, so they must never come from the user.
fn text(anchor: &str, (x, y): (f64, f64), words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}
