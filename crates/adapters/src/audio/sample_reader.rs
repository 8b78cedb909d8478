//! Decodes an audio file to mono samples, a chunk at a time.

use std::sync::Arc;

use symphonia::core::{
    codecs::audio::{AudioDecoder, AudioDecoderOptions, well_known::CODEC_ID_OPUS},
    errors::Error,
};

use super::{
    container::{Container, audio_error},
    error::AudioError,
    resample::Resampler,
};

/// An MP3 cut from a longer one starts with a few frames that cannot be decoded.
const MAX_BAD_PACKETS: u32 = 20;

pub struct SampleReader {
    container: Container,
    decoder: Box<dyn AudioDecoder>,
    resampler: Option<Resampler>,
    bad_packets: u32,
    has_decoded: bool,
    has_ended: bool,
    /// The sample rate of the output.
    pub rate: u32,
}

impl SampleReader {
    /// Opens a file for decoding at `rate`, or at its own rate if none is given.
    pub fn open(bytes: Arc<[u8]>, rate: Option<u32>) -> Result<Self, AudioError> {
        let container = Container::open(bytes)?;
        // Turn gapless trimming off. It goes by an MP3's first tag, and would drop all audio that
        // was appended to the file.
        let options = AudioDecoderOptions::default().gapless(false);
        let decoder = symphonia::default::get_codecs()
            .make_audio_decoder(&container.codec, &options)
            .map_err(|error| match container.codec.codec {
                CODEC_ID_OPUS => AudioError::Unsupported("Opus".into()),
                _ => audio_error(error),
            })?;
        let rate = rate.unwrap_or(container.rate);
        let resampler = (rate != container.rate).then(|| Resampler::new(container.rate, rate));
        Ok(Self {
            container,
            decoder,
            resampler,
            bad_packets: 0,
            has_decoded: false,
            has_ended: false,
            rate,
        })
    }

    /// Appends to `samples` until they number at least `wanted`, or the file ends.
    pub fn fill(&mut self, samples: &mut Vec<f32>, wanted: usize) -> Result<(), AudioError> {
        while samples.len() < wanted && !self.has_ended {
            let chunk = self.next_chunk()?;
            self.has_ended = chunk.is_none();
            match (&mut self.resampler, chunk) {
                (Some(resampler), Some(chunk)) => resampler.push(&chunk, samples),
                (Some(resampler), None) => resampler.finish(samples),
                (None, chunk) => samples.extend(chunk.unwrap_or_default()),
            }
        }
        Ok(())
    }

    fn next_chunk(&mut self) -> Result<Option<Vec<f32>>, AudioError> {
        while let Some(packet) = self.container.next_packet()? {
            let decoded = match self.decoder.decode(&packet) {
                Err(Error::DecodeError(_) | Error::IoError(_))
                    if self.bad_packets < MAX_BAD_PACKETS =>
                {
                    self.bad_packets += 1;
                    continue;
                }
                decoded => decoded.map_err(audio_error)?,
            };
            self.has_decoded = true;
            let (channels, mut frames) = (decoded.num_planes().max(1), Vec::<f32>::new());
            decoded.copy_to_vec_interleaved(&mut frames);
            let mix = |frame: &[f32]| match frame.iter().sum::<f32>() / channels as f32 {
                mean if mean.is_finite() => mean.clamp(-1.0, 1.0),
                _ => 0.0,
            };
            return Ok(Some(frames.chunks_exact(channels).map(mix).collect()));
        }
        if self.bad_packets > 0 && !self.has_decoded {
            return Err(AudioError::Damaged("none of its audio can be decoded".into()));
        }
        Ok(None)
    }
}
