//! When a vote has heard enough. `docs/guides/swarm.md` has the measurements behind the numbers.

use ghostswarm_protocol::Tokens;

use super::{answer::Form, tally::Tally};

/// The lead that decides a vote at first.
const MARGIN: u32 = 3;
/// After this many replies the margin shrinks: a race that stays close is between answers that
/// are about as likely to be right, and more votes buy little.
const SHRINKS_AFTER: u32 = 6;
const SHRINKS_BY: f64 = 0.1;
const LEAST_MARGIN: f64 = 0.5;
/// Before this many replies, weight alone does not decide between answers with equal votes.
const TIES_FROM: u32 = 12;
/// This lead decides whatever the weights, so that one terse reply cannot hold a vote up.
const SURE_LEAD: u32 = 6;
/// Up to this length, a reply's length says nothing of its worth.
const SHORT_REPLY: f64 = 500.0;
const ROUNDING: f64 = 1e-9;

/// Prose is given up after this many replies, unless more than a quarter of them agree.
const PROSE_DRAWS: u32 = 5;
/// A vote is given up after so many phrases, or exact answers, of which no two agree.
const SCATTERED_PHRASES: u32 = 8;
const SCATTERED_EXACT: u32 = 12;
/// It is given up after so many replies without any answer, or sooner if all were cut off or
/// invalid, which is for the user to mend.
const BLANK_DRAWS: u32 = 20;
pub(super) const CUT_OFF_DRAWS: u32 = 8;

/// What a reply of so many tokens counts for in stopping. A model that reasons at length is more
/// often wrong than when it finds the way at once.
pub(super) fn weight(tokens: Tokens) -> f64 {
    let brevity = SHORT_REPLY / (tokens as f64).max(SHORT_REPLY);
    brevity * brevity.sqrt()
}

/// A vote as it stands.
pub(super) struct Standing<'a> {
    pub tally: &'a Tally,
    /// Replies, those without an answer included.
    pub drawn: u32,
    /// Those that were cut off, or invalid.
    pub spoilt: u32,
    /// Samples not yet drawn.
    pub left: u32,
    /// The margin does not shrink.
    pub fixed: bool,
}

impl Standing<'_> {
    pub fn is_decided(&self) -> bool {
        self.is_decided_after(0) || (self.left > 0 && self.tally.lead() > self.left)
    }

    pub fn is_hopeless(&self) -> bool {
        self.drawn >= self.patience()
    }

    /// The fewest further replies of average weight that could end the vote.
    pub fn needed(&self) -> u32 {
        let out_of_reach = self.left.saturating_sub(self.tally.lead()) / 2 + 1;
        let to_decide = (1..MARGIN).find(|more| self.is_decided_after(*more)).unwrap_or(MARGIN);
        to_decide.min(out_of_reach)
    }

    /// The most further replies that the vote would wait for, if no more of them agree.
    pub fn most_wanted(&self) -> u32 {
        self.left.min(self.patience().saturating_sub(self.drawn))
    }

    /// Supposing that so many more votes go to the leader.
    fn is_decided_after(&self, more: u32) -> bool {
        let late = if self.fixed { 0 } else { (self.drawn + more).saturating_sub(SHRINKS_AFTER) };
        let margin = (f64::from(MARGIN) - SHRINKS_BY * f64::from(late)).max(LEAST_MARGIN);
        let is_ahead = self.tally.lead() + more > 0 || self.drawn >= TIES_FROM;
        self.tally.lead() + more >= SURE_LEAD
            || (is_ahead && self.tally.weighted_lead() + f64::from(more) + ROUNDING >= margin)
    }

    fn patience(&self) -> u32 {
        // Replies without an answer say nothing about whether answers would match.
        let blank = self.drawn - self.tally.votes;
        match self.tally.count(0) {
            0 if self.spoilt == self.drawn => CUT_OFF_DRAWS,
            0 => BLANK_DRAWS,
            most if self.tally.is_mostly(Form::Prose) => PROSE_DRAWS.max(most * 4),
            1 if self.tally.is_mostly(Form::Exact) => SCATTERED_EXACT + blank,
            1 => SCATTERED_PHRASES + blank,
            _ => u32::MAX,
        }
    }
}
