//! The grammar of what Whisper writes: phrases, each between the times of its start and its end.

use std::ops::Range;

/// Samples from one time token to the next.
pub(super) const TICK: usize = 320;

#[derive(Clone, Copy)]
pub(super) struct Grammar {
    /// The end-of-text token. All word tokens have lower ids.
    pub end: u32,
    pub first_time: u32,
}

#[derive(Debug, PartialEq)]
pub(super) struct Phrase {
    /// The phrase's place in the window, in samples.
    pub span: Range<usize>,
    pub words: Vec<u32>,
}

impl Grammar {
    /// Rules out each token that may not follow `written`.
    pub fn constrain(self, written: &[u32], scores: &mut [f32]) {
        let (end, first_time) = (self.end as usize, self.first_time as usize);
        let mut times = written.iter().map(|token| *token as usize).filter(|at| *at >= first_time);
        let (in_phrase, latest) = (times.clone().count() % 2 == 1, times.next_back());
        let after_time = written.last().is_some_and(|last| *last >= self.first_time);
        let mut forbid = |tokens: Range<usize>| {
            let until = tokens.end.min(scores.len());
            scores[tokens.start..until].fill(f32::NEG_INFINITY);
        };
        forbid(end + 1..first_time);
        // Time never runs backwards, and a phrase ends later than it starts.
        forbid(first_time..latest.map_or(first_time, |latest| latest + usize::from(in_phrase)));
        match (in_phrase, after_time) {
            (false, false) => forbid(0..first_time),
            (false, true) => forbid(0..end),
            (true, true) => forbid(first_time..usize::MAX),
            (true, false) => {}
        }
        // The chance that a phrase ends here is spread over many times.
        let (words, times) = scores.split_at_mut(first_time);
        let any_time = times.iter().map(|score| score.exp()).sum::<f32>().ln();
        if words.iter().all(|score| *score < any_time) {
            words.fill(f32::NEG_INFINITY);
        }
    }

    /// The phrases in `written`, and one that was begun and has no end.
    pub fn phrases(self, written: &[u32]) -> (Vec<Phrase>, Option<Phrase>) {
        let (mut whole, mut open) = (Vec::new(), None::<Phrase>);
        for &token in written {
            let time = token.checked_sub(self.first_time).map(|ticks| ticks as usize * TICK);
            match (time, open.take()) {
                (Some(time), None) => open = Some(Phrase { span: time..time, words: Vec::new() }),
                (Some(time), Some(phrase)) => {
                    whole.push(Phrase { span: phrase.span.start..time, ..phrase })
                }
                (None, phrase) => {
                    open = phrase;
                    open.iter_mut().for_each(|phrase| phrase.words.push(token));
                }
            }
        }
        (whole, open)
    }
}

/// The best token, or above temperature 0 a likely one.
pub(super) fn choose(scores: &[f32], temperature: f32, random: &mut fastrand::Rng) -> u32 {
    let mut best = (0, f32::NEG_INFINITY);
    for (token, score) in scores.iter().enumerate() {
        // With Gumbel noise added, the best is a fair sample.
        let noise = if temperature > 0.0 { -temperature * (-random.f32().ln()).ln() } else { 0.0 };
        if score + noise > best.1 {
            best = (token as u32, score + noise);
        }
    }
    best.0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Words 0 and 1, the end, a mark, and four times.
    const GRAMMAR: Grammar = Grammar { end: 2, first_time: 4 };

    fn allowed(written: &[u32], mut scores: [f32; 8]) -> Vec<usize> {
        GRAMMAR.constrain(written, &mut scores);
        (0..8).filter(|token| scores[*token].is_finite()).collect()
    }

    #[test]
    fn words_stand_only_between_times_that_run_forwards() {
        let wordy = [-1.0, -1.0, -1.0, -1.0, -9.0, -9.0, -9.0, -9.0];
        assert_eq!(allowed(&[], wordy), [4, 5, 6, 7]);
        assert_eq!(allowed(&[5], wordy), [0, 1, 2]);
        assert_eq!(allowed(&[5, 0], wordy), [0, 1, 2, 6, 7]);
        assert_eq!(allowed(&[5, 0, 6], wordy), [2, 6, 7]);
        assert_eq!(allowed(&[7, 0], wordy), [0, 1, 2]);
        assert_eq!(allowed(&[4, 0], [-1.0, -3.0, -3.0, -3.0, -3.0, -1.5, -1.5, -1.5]), [5, 6, 7]);
    }

    #[test]
    fn a_phrase_that_the_window_cut_off_is_told_apart() {
        let (whole, open) = GRAMMAR.phrases(&[4, 0, 1, 6, 6, 1]);
        assert_eq!(whole, [Phrase { span: 0..2 * TICK, words: vec![0, 1] }]);
        assert_eq!(open, Some(Phrase { span: 2 * TICK..2 * TICK, words: vec![1] }));
    }
}
