//! The log-mel spectrogram that Whisper's encoder reads.

use std::f64::consts::TAU;

use candle_core::{Device, Result, Tensor};
use candle_transformers::models::whisper::{HOP_LENGTH, N_FFT, N_FRAMES, N_SAMPLES, SAMPLE_RATE};

const BINS: usize = N_FFT / 2 + 1;

/// Frames are so short that their Fourier transform is quickest as one matrix product.
pub(super) struct Spectrum {
    /// The cosine of each bin and then the sine of each, under a Hann window.
    waves: Tensor,
    bands: Tensor,
}

impl Spectrum {
    pub fn new(bands: usize) -> Result<Self> {
        let wave = |index: usize| {
            let (row, turn) = (index / N_FFT, TAU * (index % N_FFT) as f64 / N_FFT as f64);
            let angle = turn * (row % BINS) as f64;
            ((1.0 - turn.cos()) / 2.0 * if row < BINS { angle.cos() } else { angle.sin() }) as f32
        };
        let waves = (0..2 * BINS * N_FFT).map(wave).collect();
        Ok(Self {
            waves: Tensor::from_vec(waves, (2 * BINS, N_FFT), &Device::Cpu)?,
            bands: Tensor::from_vec(triangles(bands), (bands, BINS), &Device::Cpu)?,
        })
    }

    /// Computes the spectrogram of up to 30 s of samples, padded with silence.
    pub fn of(&self, samples: &[f32]) -> Result<Tensor> {
        // A frame is centred on its time, so the start is padded by reflection.
        let before = (1..=N_FFT / 2).rev().map(|at| samples.get(at).copied().unwrap_or_default());
        let mut padded: Vec<_> = before.collect();
        padded.extend_from_slice(samples);
        padded.resize(N_SAMPLES + N_FFT, 0.0);
        let frames: Vec<_> = padded.windows(N_FFT).step_by(HOP_LENGTH).take(N_FRAMES).collect();
        let frames = Tensor::from_vec(frames.concat(), (N_FRAMES, N_FFT), &Device::Cpu)?;
        let squares = self.waves.matmul(&frames.t()?)?.sqr()?;
        let power = (squares.narrow(0, 0, BINS)? + squares.narrow(0, BINS, BINS)?)?;
        let bels = (self.bands.matmul(&power)?.maximum(1e-10)?.log()? / 10f64.ln())?;
        let floor = bels.max_all()?.to_scalar::<f32>()? - 8.0;
        bels.maximum(floor)?.affine(0.25, 1.0)?.unsqueeze(0)
    }
}

/// Filters of equal area, evenly spaced on Slaney's mel scale: linear to 1 kHz, then logarithmic.
fn triangles(bands: usize) -> Vec<f32> {
    let (step, nyquist) = (6.4f64.ln() / 27.0, SAMPLE_RATE as f64 / 2.0);
    let highest = 15.0 + (nyquist / 1000.0).ln() / step;
    let edge = |index: usize| match highest * index as f64 / (bands + 1) as f64 {
        mel if mel < 15.0 => mel * 1000.0 / 15.0,
        mel => 1000.0 * ((mel - 15.0) * step).exp(),
    };
    let triangle = |band: usize| {
        let (low, peak, high) = (edge(band), edge(band + 1), edge(band + 2));
        (0..BINS).map(move |bin| {
            let hertz = nyquist * bin as f64 / (BINS - 1) as f64;
            let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
            (height.max(0.0) * 2.0 / (high - low)) as f32
        })
    };
    (0..bands).flat_map(triangle).collect()
}
