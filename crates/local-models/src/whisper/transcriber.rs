//! Transcribing a recording of any length, 30 s at a time. Each window starts where the last whole
//! phrase ended, so that no word is cut in two, and only one window's samples are ever held.

use std::ops::Range;

use candle_transformers::models::whisper::{
    LOGPROB_THRESHOLD, N_SAMPLES, NO_SPEECH_THRESHOLD, SAMPLE_RATE,
};
use ghostswarm_adapters::audio::{AudioError, SampleReader};
use ghostswarm_protocol::{
    Recording, Segment, Timing, Transcript, excerpt,
    ports::{ModelError, ModelErrorKind},
};

use super::{
    model::{EncodedWindow, LazyModel, Model},
    rules::{Phrase, TICK},
};

/// Audio below this mean square (-60 dB) counts as silence, in which Whisper would invent words.
const SILENCE_POWER: f32 = 1e-6;
/// How much of a silence is left before the sound that ends it.
const LEAD_IN: usize = SAMPLE_RATE / 4;
/// Added to the temperature in turn, for as long as the result has low confidence.
const TEMPERATURE_STEPS: [f32; 3] = [0.0, 0.3, 0.6];

pub(super) fn transcribe(
    model: &mut LazyModel,
    recording: &Recording,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Transcript, ModelError> {
    if recording.timing == Timing::Words {
        return Err(rejected("timestamp_granularities", "times segments, not words".into()));
    }
    let unreadable =
        |why: AudioError| rejected("file", format!("cannot read the file, which {why}"));
    let mut sound = SampleReader::open(recording.bytes.clone(), Some(SAMPLE_RATE as u32))
        .map_err(unreadable)?;
    let mut transcriber =
        Transcriber { recording, is_cancelled, language: None, segments: Vec::new() };
    // Only the measured duration is paid for, so any audio that decodes beyond it is ignored.
    let most = (recording.seconds.unwrap_or_default() + 1.0) * SAMPLE_RATE as f64;
    let (mut samples, mut offset) = (Vec::new(), 0);
    while (offset as f64) < most && !is_cancelled() {
        sound.fill(&mut samples, N_SAMPLES + 1).map_err(unreadable)?;
        let window = &samples[..samples.len().min(N_SAMPLES)];
        let done = match first_sound(window) {
            None if samples.len() <= N_SAMPLES => break,
            None => window.len(),
            Some(start) if start > 2 * LEAD_IN => start - LEAD_IN,
            Some(_) => {
                let model = model.get().map_err(|error| {
                    ModelError::new(
                        ModelErrorKind::Misconfigured,
                        format!("cannot load: {error:#}"),
                    )
                })?;
                transcriber.transcribe_window(model, window, offset, samples.len() <= N_SAMPLES)?
            }
        };
        samples.drain(..done);
        offset += done;
    }
    let Transcriber { language, segments, .. } = transcriber;
    let text: String = segments.iter().map(|segment| segment.text.as_str()).collect();
    Ok(Transcript {
        text: text.trim().into(),
        language: language.map(|(_, code)| code),
        duration: recording.seconds,
        segments: Some(segments),
        ..Transcript::default()
    })
}

struct Transcriber<'a> {
    recording: &'a Recording,
    is_cancelled: &'a dyn Fn() -> bool,
    /// The language's token and code. The first window with words sets it for the whole recording.
    language: Option<(u32, String)>,
    segments: Vec<Segment>,
}

impl Transcriber<'_> {
    /// Adds a window's phrases, and returns how many of its samples are consumed.
    fn transcribe_window(
        &mut self,
        model: &mut Model,
        window: &[f32],
        offset: usize,
        is_last: bool,
    ) -> Result<usize, ModelError> {
        let named = self.recording.language.as_deref().map(|code| {
            model.vocabulary.language(code).ok_or_else(|| {
                let code = excerpt(code, 40);
                rejected("language", format!("knows no language `{code}`; give a code like `en`"))
            })
        });
        let known = named.transpose()?.or(self.language.as_ref().map(|(token, _)| *token));
        let encoded = model.encode(window).map_err(failed)?;
        if f64::from(encoded.no_speech) > NO_SPEECH_THRESHOLD && is_steady(window) {
            return Ok(window.len());
        }
        let language = known.unwrap_or(encoded.language);
        let (mut phrases, open, has_ended) =
            self.decode_window(model, &encoded, language).map_err(failed)?;

        // A phrase that runs up to the window's edge may go on beyond it.
        let at_edge = |phrase: &Phrase| phrase.span.end + SAMPLE_RATE / 2 > N_SAMPLES;
        if !is_last && phrases.len() > 1 && phrases.last().is_some_and(at_edge) {
            phrases.pop();
        }
        let done = match phrases.last() {
            Some(last) if !is_last || !has_ended => last.span.end.max(SAMPLE_RATE),
            _ => {
                let rest = |open: Phrase| Phrase { span: open.span.start..window.len(), ..open };
                phrases.extend(open.map(rest));
                window.len()
            }
        };
        let seconds = |at: usize| ((offset + at) / (TICK / 2)) as f64 / 100.0;
        for Phrase { span, words } in phrases {
            let Range { start, end } = span.start.min(window.len())..span.end.min(window.len());
            let text = model.vocabulary.text(&words).map_err(failed)?;
            if first_sound(&window[start..end]).is_some() && text.contains(char::is_alphanumeric) {
                let (id, start, end) = (self.segments.len(), seconds(start), seconds(end));
                self.segments.push(Segment { id, start, end, text, ..Segment::default() });
                self.language = Some((language, model.vocabulary.code_of(language)));
            }
        }
        Ok(done.min(window.len()))
    }

    /// Returns the complete phrases, an unfinished one if any, and whether decoding reached its end
    /// token.
    fn decode_window(
        &self,
        model: &Model,
        encoded: &EncodedWindow,
        language: u32,
    ) -> anyhow::Result<(Vec<Phrase>, Option<Phrase>, bool)> {
        let prompt = self.recording.prompt.as_deref().map(|text| model.vocabulary.prompt(text));
        let prompt = prompt.transpose()?.unwrap_or_default();
        let mut best = (f32::NEG_INFINITY, (Vec::new(), None, true));
        for step in TEMPERATURE_STEPS {
            let temperature = self.recording.temperature.unwrap_or_default() as f32 + step;
            let draft =
                model.decode(encoded, (&prompt, language), temperature, self.is_cancelled)?;
            let (whole, open) = model.grammar().phrases(&draft.tokens);
            let is_stuck = !draft.has_ended && whole.is_empty();
            let is_sure = !is_stuck && f64::from(draft.mean_score) > LOGPROB_THRESHOLD;
            if !is_sure && f64::from(encoded.no_speech) > NO_SPEECH_THRESHOLD {
                break;
            }
            if !is_stuck && draft.mean_score > best.0 {
                best = (draft.mean_score, (whole, open, draft.has_ended));
            }
            if is_sure {
                break;
            }
        }
        Ok(best.1)
    }
}

/// Where the first 20 ms that are loud enough begin.
fn first_sound(samples: &[f32]) -> Option<usize> {
    samples.chunks(TICK).position(|tick| power(tick) > SILENCE_POWER).map(|tick| tick * TICK)
}

/// Whether the sound is a steady hiss or hum, for which Whisper confidently invents words.
fn is_steady(samples: &[f32]) -> bool {
    let mut powers: Vec<_> = samples.chunks_exact(SAMPLE_RATE / 10).map(power).collect();
    powers.sort_by(f32::total_cmp);
    powers.last().is_none_or(|loudest| *loudest < 2.0 * powers[powers.len() / 2])
}

/// The mean square about the mean, since a microphone's constant offset is not sound.
fn power(samples: &[f32]) -> f32 {
    let mean = samples.iter().sum::<f32>() / samples.len() as f32;
    samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f32>() / samples.len() as f32
}

fn rejected(param: &str, why: String) -> ModelError {
    ModelError::new(ModelErrorKind::Rejected { param: Some(param.into()) }, why)
}

fn failed(error: anyhow::Error) -> ModelError {
    ModelError::new(ModelErrorKind::BadReply, format!("failed: {error:#}"))
}
