//! The HTML and SVG that the reports of `eval` and `fit` share.

pub const HEAD: &str = include_str!("eval/report/head.html");

const WIDTH: f64 = 860.0;
const HEIGHT: f64 = 400.0;
/// The edges of the plotted area. The right margin is room for a name.
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 100.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = HEIGHT - 56.0;
/// The width and height that a point's name takes.
const NAME: (f64, f64) = (90.0, 15.0);

pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Makes a table's row.
pub fn cells(tag: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let cells = texts.into_iter().map(|text| format!("<{tag}>{}</{tag}>", escaped(text.as_ref())));
    format!("<tr>{}</tr>\n", cells.collect::<String>())
}

/// A plot of shares with their intervals. Positions along the horizontal axis go from 0 to 1.
pub struct Chart<'a> {
    /// The titles of the horizontal and the vertical axis.
    pub titles: [&'a str; 2],
    pub ticks: Vec<(f64, String)>,
    /// The shares at which a dashed line starts and ends.
    pub level: Option<[f64; 2]>,
    pub points: Vec<Point<'a>>,
}

pub struct Point<'a> {
    pub across: f64,
    pub share: f64,
    pub interval: [f64; 2],
    pub name: &'a str,
}

impl Chart<'_> {
    pub fn svg(&self) -> String {
        let x = |across: f64| LEFT + (RIGHT - LEFT) * across;
        let y = |share: f64| BOTTOM - (BOTTOM - TOP) * share;
        let [bottom, side] = self.titles;
        let mut svg = format!(
            r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{side} against {bottom}; the table below has the figures">"#
        );
        for percent in (0..=100).step_by(20) {
            let at = y(f64::from(percent) / 100.0);
            svg += &line("grid", (LEFT, at), (RIGHT, at));
            svg += &text("end", (LEFT - 8.0, at + 4.0), &format!("{percent}%"));
        }
        for (across, label) in &self.ticks {
            svg += &line("grid", (x(*across), TOP), (x(*across), BOTTOM));
            svg += &text("middle", (x(*across), BOTTOM + 20.0), label);
        }
        svg += &text("middle", ((LEFT + RIGHT) / 2.0, HEIGHT - 12.0), bottom);
        let side = text("middle", (-(TOP + BOTTOM) / 2.0, 16.0), side);
        svg += &format!(r#"<g transform="rotate(-90)">{side}</g>"#);
        svg.extend(self.level.map(|[from, to]| line("level", (LEFT, y(from)), (RIGHT, y(to)))));

        let mut names: Vec<(f64, f64)> = Vec::new();
        for point in &self.points {
            let (across, up) = (x(point.across), y(point.share));
            let [low, high] = point.interval.map(y);
            let mut label = String::new();
            if !point.name.is_empty() {
                // A name that would overlap moves towards the middle, with a line to its point.
                let (mut name, away) =
                    ((across + 10.0, up - 4.0), NAME.1.copysign(point.share - 0.5));
                while names.iter().any(|other| {
                    (other.0 - name.0).abs() < NAME.0 && (other.1 - name.1).abs() < NAME.1 - 1.0
                }) {
                    name.1 += away;
                }
                names.push(name);
                if (name.1 - up).abs() > NAME.1 / 2.0 {
                    svg += &line("level", (across, up), (name.0, name.1 - 4.0));
                }
                label = text("start", name, point.name);
            }
            svg += &format!(
                r#"<g class="arm"><path d="M{across:.1} {low:.1}V{high:.1}m-4 0h8M{across:.1} {low:.1}m-4 0h8"/><circle cx="{across:.1}" cy="{up:.1}" r="5"/>{label}</g>"#
            );
        }
        svg + "</svg>"
    }
}

fn line(class: &str, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> String {
    format!(r#"<line class="{class}" x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}"/>"#)
}

fn text(anchor: &str, (x, y): (f64, f64), words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escaped(words))
}
