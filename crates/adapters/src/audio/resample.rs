//! Changing the rate of samples that arrive in pieces of any size.

use rubato::{Fft, FixedSync, Resampler as _, audioadapter_buffers::direct::InterleavedSlice};

pub(super) struct Resampler {
    filter: Fft<f32>,
    /// Less than a block.
    waiting: Vec<f32>,
    /// The silence that the filter gives before the first sample.
    delay: usize,
    taken: usize,
    given: usize,
}

impl Resampler {
    pub fn new(from: u32, to: u32) -> Self {
        let block = from as usize / 20;
        let filter = Fft::new(from as usize, to as usize, block, 1, FixedSync::Both)
            .expect("both rates are at least 1000");
        Self { delay: filter.output_delay(), filter, waiting: Vec::new(), taken: 0, given: 0 }
    }

    pub fn push(&mut self, piece: &[f32], output: &mut Vec<f32>) {
        self.taken += piece.len();
        self.waiting.extend_from_slice(piece);
        while self.waiting.len() >= self.filter.input_frames_next() {
            self.convert_block(output, usize::MAX);
        }
    }

    /// Gives what is still in the filter, so that the output lasts as long as the input did.
    pub fn finish(&mut self, output: &mut Vec<f32>) {
        let due = (self.taken as f64 * self.filter.resample_ratio()).round() as usize;
        while self.given < due {
            self.waiting.resize(self.filter.input_frames_next(), 0.0);
            self.convert_block(output, due - self.given);
        }
    }

    fn convert_block(&mut self, output: &mut Vec<f32>, most: usize) {
        let size = self.filter.input_frames_next();
        let block = InterleavedSlice::new(&self.waiting, 1, size).expect("a block is waiting");
        let converted = self.filter.process(&block, None).expect("it is a whole block").take_data();
        self.waiting.drain(..size);
        let skipped = self.delay.min(converted.len());
        let kept = (converted.len() - skipped).min(most);
        output.extend_from_slice(&converted[skipped..][..kept]);
        (self.delay, self.given) = (self.delay - skipped, self.given + kept);
    }
}
