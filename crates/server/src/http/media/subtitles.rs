//! Formats a transcript as SubRip or WebVTT subtitles.

use ghostswarm_protocol::Segment;

pub fn srt(segments: &[Segment]) -> String {
    segments
        .iter()
        .zip(1..)
        .map(|(segment, number)| format!("{number}\n{}", cue(segment, ',')))
        .collect()
}

pub fn vtt(segments: &[Segment]) -> String {
    segments.iter().fold("WEBVTT\n\n".to_owned(), |text, segment| text + &cue(segment, '.'))
}

fn cue(Segment { start, end, text, .. }: &Segment, point: char) -> String {
    let time = |seconds: f64| {
        let millis = (seconds * 1000.0).round() as u64;
        let (hours, minutes, seconds) =
            (millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
        format!("{hours:02}:{minutes:02}:{seconds:02}{point}{:03}", millis % 1000)
    };
    // A blank line would end the cue, and an arrow begin another.
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ").replace("-->", "->");
    format!("{} --> {}\n{text}\n\n", time(*start), time(*end))
}
