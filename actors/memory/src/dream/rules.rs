//! Rules: a user's standing corrections, stored as lessons that need no trial and are shown in
//! every chat.

use chrono::SecondsFormat;
use ghostswarm_protocol::{ChangeKind, MemoryId, SkillContent, SkillStatus};
use ghostswarm_store::{
    Result, Tx, memory as tables,
    memory::{OwnerIdRange, items, items::Stored, rules, rules::Rule},
};

use super::{
    correction::{Correction, corrections},
    reversal::Reversal,
    transaction::{SleepTx, id_strings},
};
use crate::skills;

const MAX_SHOWN: u32 = 10;
/// How many of the newest rules a correction is compared with.
const MAX_COMPARED: u32 = 30;

/// Stores a rule for each correction in `said`, which is the user's own text of the message.
pub(super) fn learn(tx: &SleepTx<'_>, message: &Stored, said: &str, review: bool) -> Result<()> {
    let (SleepTx { db, id_range, .. }, found) = (*tx, corrections(said));
    // In a conversation of several named speakers, the writer may not be the owner, and may be
    // addressing another speaker.
    if found.is_empty() || (message.item.name.is_some() && !items::is_to_assistant(db, message.id)?)
    {
        return Ok(());
    }
    let (time, sources) = (message.item.time, [message.id]);
    for (sentence, correction) in found {
        let review = review || !correction.is_confident;
        let status = if review { SkillStatus::Candidate } else { SkillStatus::Active };
        let known = rules::active(db, id_range, MAX_COMPARED)?.into_iter();
        let (later, earlier): (Vec<_>, Vec<_>) = known
            .filter_map(|rule| Some((Correction::read(&rule.sentence)?, rule)))
            .partition(|(_, rule)| rule.said > time);
        if later.iter().any(|(later, _)| later.replaces(&correction)) {
            continue;
        }
        // The time is part of the lesson's identity, so a repeated request is not mistaken for the
        // retired rule with the same words.
        let when = time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let lesson = SkillContent::Lesson {
            task: "Any answer".into(),
            mistake: format!("Going against this, of {when}: {sentence}"),
            fix: sentence.into(),
        };
        let Some(rule) =
            skills::propose(db, id_range, lesson, status, &id_strings(&sources), time)?
        else {
            continue;
        };
        rules::add(db, rule.id, time)?;
        let reversal = Reversal::RemoveRule { id: rule.id, status };
        tx.report(ChangeKind::Added, Some(rule.id), sentence, &sources, reversal)?;

        let replaced =
            earlier.iter().filter(|(earlier, _)| !review && correction.replaces(earlier));
        for (_, Rule { id, sentence, .. }) in replaced {
            if skills::move_status(db, id_range, *id, SkillStatus::Active, SkillStatus::Retired)? {
                let reversal = Reversal::ReactivateRule { id: *id, by: rule.id };
                tx.report(ChangeKind::Retired, Some(*id), sentence, &sources, reversal)?;
            }
        }
    }
    Ok(())
}

/// Reactivates a retired rule, unless an active rule replaces it.
pub(super) fn reinstate(db: &Tx, id_range: OwnerIdRange, id: MemoryId, by: MemoryId) -> Result<()> {
    let own = match tables::skills::get(db, id_range, id)?.map(|skill| skill.skill_content) {
        Some(SkillContent::Lesson { fix, .. }) => Correction::read(&fix),
        _ => None,
    };
    let others = rules::active(db, id_range, MAX_COMPARED)?;
    // Ignore the rule `by`, which retired this one, because it is undone next.
    let newer = others.iter().filter(|rule| rule.id > id && rule.id != by);
    let is_replaced = |own: Correction| {
        newer.filter_map(|rule| Correction::read(&rule.sentence)).any(|other| other.replaces(&own))
    };
    if !own.is_some_and(is_replaced) {
        skills::move_status(db, id_range, id, SkillStatus::Retired, SkillStatus::Active)?;
    }
    Ok(())
}

/// Returns the rules that every chat is shown, newest first. Accepting a candidate retires no rule,
/// so rules that a later one replaces are filtered out here too.
pub fn in_force(db: &Tx, id_range: OwnerIdRange) -> Result<Vec<String>> {
    let (mut later, mut sentences) = (Vec::<Correction>::new(), Vec::new());
    for Rule { sentence, .. } in rules::active(db, id_range, MAX_SHOWN)? {
        let own = Correction::read(&sentence);
        if own.as_ref().is_none_or(|own| !later.iter().any(|later| later.replaces(own))) {
            sentences.push(sentence);
        }
        later.extend(own);
    }
    Ok(sentences)
}
