//! Audio files: how long one is, its samples, and writing WAV. All of it blocks.

mod container;
mod resample;
mod sound;
#[cfg(test)]
mod tests;
mod timeline;

use std::time::Duration;

pub use self::{
    container::{is_measurable, measure},
    sound::Sound,
    timeline::measure_timeline,
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AudioError {
    #[error("is empty")]
    Empty,
    #[error("is {0}; send WAV, MP3, FLAC or Ogg Vorbis")]
    Unsupported(String),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is longer than {} (`speech.max_duration`)", humantime::format_duration(*.0))]
    TooLong(Duration),
}

/// Appends samples as 16 bits each, low byte first.
pub fn write_pcm(samples: &[f32], bytes: &mut Vec<u8>) {
    bytes.extend(samples.iter().flat_map(|sample| ((sample * 32768.0) as i16).to_le_bytes()));
}

/// A WAV file of one channel, from what `write_pcm` wrote.
pub fn wav(rate: u32, pcm: &[u8]) -> Vec<u8> {
    let length = pcm.len() as u32;
    let (plain_mono, frame_and_bits) = ([1, 0, 1, 0], [2, 0, 16, 0]);
    let parts: [&[u8]; 11] = [
        b"RIFF",
        &(length + 36).to_le_bytes(),
        b"WAVEfmt ",
        &16u32.to_le_bytes(),
        &plain_mono,
        &rate.to_le_bytes(),
        &(rate * 2).to_le_bytes(),
        &frame_and_bits,
        b"data",
        &length.to_le_bytes(),
        pcm,
    ];
    parts.concat()
}
