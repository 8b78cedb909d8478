//! Changes the sample rate of audio that arrives in chunks of any size.

use rubato::{Fft, FixedSync, Resampler as _, audioadapter_buffers::direct::InterleavedSlice};

pub(super) struct Resampler {
    filter: Fft<f32>,
    /// The input that does not yet fill a block.
    pending: Vec<f32>,
    /// The number of silent samples that the filter still puts out before the first real one.
    delay: usize,
    input_frames: usize,
    output_frames: usize,
}

impl Resampler {
    pub fn new(from: u32, to: u32) -> Self {
        let block = from as usize / 20;
        let filter = Fft::new(from as usize, to as usize, block, 1, FixedSync::Both)
            .expect("both rates are at least 1000");
        Self {
            delay: filter.output_delay(),
            filter,
            pending: Vec::new(),
            input_frames: 0,
            output_frames: 0,
        }
    }

    pub fn push(&mut self, chunk: &[f32], output: &mut Vec<f32>) {
        self.input_frames += chunk.len();
        self.pending.extend_from_slice(chunk);
        while self.pending.len() >= self.filter.input_frames_next() {
            self.convert_block(output, usize::MAX);
        }
    }

    /// Flushes the filter, so that the output lasts as long as the input did.
    pub fn finish(&mut self, output: &mut Vec<f32>) {
        let due = (self.input_frames as f64 * self.filter.resample_ratio()).round() as usize;
        while self.output_frames < due {
            self.pending.resize(self.filter.input_frames_next(), 0.0);
            self.convert_block(output, due - self.output_frames);
        }
    }

    fn convert_block(&mut self, output: &mut Vec<f32>, most: usize) {
        let size = self.filter.input_frames_next();
        let block = InterleavedSlice::new(&self.pending, 1, size).expect("a block is waiting");
        let converted = self.filter.process(&block, None).expect("it is a whole block").take_data();
        self.pending.drain(..size);
        let skipped = self.delay.min(converted.len());
        let kept = (converted.len() - skipped).min(most);
        output.extend_from_slice(&converted[skipped..][..kept]);
        (self.delay, self.output_frames) = (self.delay - skipped, self.output_frames + kept);
    }
}
