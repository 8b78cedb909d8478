//! Decides when a vote can stop. `docs/internals/performance.md` says how the numbers were chosen.

use ghostswarm_protocol::Tokens;

use super::{answer::Form, tally::Tally};

/// The lead that decides a vote at first.
const MARGIN: u32 = 3;
/// After this many replies the margin shrinks: a race that stays close is between answers that
/// are about as likely to be right, and more votes buy little.
const SHRINKS_AFTER: u32 = 10;
const SHRINKS_BY: f64 = 0.15;
const MIN_MARGIN: f64 = 0.5;
/// Before this many replies, weight alone does not decide between answers with equal votes.
const TIES_FROM: u32 = 12;
/// This lead decides whatever the weights are, so that one short reply cannot delay a vote.
const SURE_LEAD: u32 = 5;
/// Up to this many tokens, a reply's length does not affect its weight.
const SHORT_REPLY: f64 = 500.0;
const ROUNDING: f64 = 1e-9;

/// Prose is given up after this many replies, unless more than a quarter of them agree.
const MAX_PROSE_REPLIES: u32 = 5;
/// A vote is given up after this many phrases, or exact answers, of which no two agree.
const MAX_DISTINCT_PHRASES: u32 = 8;
const MAX_DISTINCT_EXACT: u32 = 12;
/// A vote is given up after this many replies without any answer.
const MAX_BLANK_REPLIES: u32 = 20;
/// A job is given up sooner if every reply was truncated or invalid, which only the user can fix.
pub(super) const MAX_UNUSABLE_REPLIES: u32 = 8;

/// Returns the weight that a reply of this length has in the stop rule. A model that reasons at
/// length is wrong more often than one that answers quickly.
pub(super) fn weight(tokens: Tokens) -> f64 {
    let brevity = SHORT_REPLY / (tokens as f64).max(SHORT_REPLY);
    brevity * brevity.sqrt()
}

/// The stop rule, applied to the current state of a vote.
pub(super) struct StopRule<'a> {
    pub tally: &'a Tally,
    /// The number of replies, including those without an answer.
    pub drawn: u32,
    /// The number of replies that were truncated or invalid.
    pub unusable: u32,
    /// The number of samples that have not been drawn yet.
    pub left: u32,
}

impl StopRule<'_> {
    pub fn is_decided(&self) -> bool {
        self.is_decided_after(0) || (self.left > 0 && self.tally.lead() > self.left)
    }

    pub fn is_hopeless(&self) -> bool {
        self.drawn >= self.give_up_after()
    }

    /// Returns the fewest further replies that could end the vote, if each weighed as much as the
    /// heaviest so far. A call in flight is paid in full, so the vote starts no more than these.
    pub fn needed(&self) -> u32 {
        let out_of_reach = self.left.saturating_sub(self.tally.lead()) / 2 + 1;
        let to_decide = (1..MARGIN).find(|more| self.is_decided_after(*more)).unwrap_or(MARGIN);
        to_decide.min(out_of_reach)
    }

    /// Returns the most further replies that the vote would wait for, if no more of them agree.
    pub fn max_further_replies(&self) -> u32 {
        self.left.min(self.give_up_after().saturating_sub(self.drawn))
    }

    /// Whether the vote would be decided if the leader got `more` further votes.
    fn is_decided_after(&self, more: u32) -> bool {
        let late = (self.drawn + more).saturating_sub(SHRINKS_AFTER);
        let margin = (f64::from(MARGIN) - SHRINKS_BY * f64::from(late)).max(MIN_MARGIN);
        let is_ahead = self.tally.lead() + more > 0 || self.drawn >= TIES_FROM;
        let (leader, rival) = self.tally.leading_weights();
        let lead = leader - rival + f64::from(more) * self.tally.heaviest_vote();
        self.tally.lead() + more >= SURE_LEAD || (is_ahead && lead + ROUNDING >= margin)
    }

    /// Returns the number of replies after which the vote is given up.
    fn give_up_after(&self) -> u32 {
        // Replies without an answer say nothing about whether answers would match.
        let blank = self.drawn - self.tally.votes;
        match self.tally.count(0) {
            0 if self.unusable == self.drawn => MAX_UNUSABLE_REPLIES,
            0 => MAX_BLANK_REPLIES,
            leader_votes if self.tally.is_mostly(Form::Prose) => {
                MAX_PROSE_REPLIES.max(leader_votes * 4)
            }
            1 if self.tally.is_mostly(Form::Exact) => MAX_DISTINCT_EXACT + blank,
            1 => MAX_DISTINCT_PHRASES + blank,
            _ => u32::MAX,
        }
    }
}
