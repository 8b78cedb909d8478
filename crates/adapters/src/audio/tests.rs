//! Tests of measuring, decoding and resampling audio.

use std::{f32::consts::TAU, sync::Arc, time::Duration};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn tone(hertz: f32, rate: u32, seconds: u32) -> Vec<f32> {
    (0..rate * seconds).map(|at| (TAU * hertz * at as f32 / rate as f32).sin() / 2.0).collect()
}

fn file(samples: &[f32], rate: u32) -> Vec<u8> {
    let mut pcm = Vec::new();
    write_pcm(samples, &mut pcm);
    wav(rate, &pcm)
}

fn at_16k(bytes: Vec<u8>) -> Result<Vec<f32>, AudioError> {
    let mut samples = Vec::new();
    SampleReader::open(bytes.into(), Some(16_000))?.fill(&mut samples, usize::MAX)?;
    Ok(samples)
}

#[test]
fn a_tone_keeps_its_length_pitch_and_timing_at_any_rate() {
    let expected = tone(100.0, 16_000, 1);
    for rate in [8000, 11_025, 16_000, 22_051, 44_100, 96_000] {
        let decoded = at_16k(file(&tone(100.0, rate, 1), rate)).unwrap();
        assert_eq!(decoded.len(), expected.len(), "{rate}");
        let errors = decoded.iter().zip(&expected).map(|(a, b)| (a - b).abs());
        assert!(errors.skip(200).take(15_600).all(|error| error < 0.03), "{rate}");
    }
}

#[test]
fn what_is_too_high_for_the_new_rate_is_removed_not_folded_down() {
    let decoded = at_16k(file(&tone(12_000.0, 48_000, 1), 48_000)).unwrap();
    assert!(decoded[200..15_800].iter().all(|sample| sample.abs() < 0.01));
}

#[test]
fn only_what_is_asked_for_is_decoded() {
    let (bytes, mut samples) = (file(&vec![0.0; 8000 * 60], 8000), Vec::new());
    SampleReader::open(bytes.into(), Some(16_000)).unwrap().fill(&mut samples, 16_000).unwrap();
    assert!((16_000..20_000).contains(&samples.len()), "{}", samples.len());
}

#[test]
fn a_header_written_to_a_pipe_is_no_damage_but_a_file_cut_short_is() {
    let whole = file(&tone(100.0, 16_000, 2), 16_000);
    let measured = |bytes: &[u8], longest| measure(Arc::from(bytes), longest);
    assert_eq!(measured(&whole, HOUR), Ok(2.0));
    let second = Duration::from_secs(1);
    assert_eq!(measured(&whole, second), Err(AudioError::TooLong(second)));
    let cut = measured(&whole[..whole.len() / 2], HOUR).unwrap_err().to_string();
    assert!(cut.contains("promises 2.0 s"), "{cut}");

    for (riff, data) in [(0x7fff_f024, 0x7fff_f000), (u32::MAX, u32::MAX)] {
        let mut piped = whole.clone();
        piped[4..8].copy_from_slice(&riff.to_le_bytes());
        piped[40..44].copy_from_slice(&data.to_le_bytes());
        assert!((2.0..2.1).contains(&measured(&piped, HOUR).unwrap()));
        assert_eq!(at_16k(piped).unwrap().len(), 32_000);
    }
}

#[test]
fn a_header_with_any_byte_corrupted_is_read_or_refused_without_a_panic() {
    let whole = file(&[0.25; 400], 8000);
    let corrupted = (0..44).flat_map(|at| [0, 1, 0x7f, 0xff].map(|byte| (at, byte)));
    let refused = corrupted.filter(|(at, byte)| {
        let mut bytes = whole.clone();
        bytes[*at] = *byte;
        let read =
            |_| SampleReader::open(bytes.clone().into(), None)?.fill(&mut Vec::new(), usize::MAX);
        measure(bytes.clone().into(), HOUR).and_then(read).is_err()
    });
    assert!((80..176).contains(&refused.count()));
}
