//! Measures and decodes audio files, and writes WAV. All functions here block.

mod container;
mod encode;
mod error;
mod resample;
mod sample_reader;
#[cfg(test)]
mod tests;
mod timeline;

pub use self::{
    container::{is_measurable, measure},
    encode::{wav, write_pcm},
    error::AudioError,
    sample_reader::SampleReader,
    timeline::measure_timeline,
};
