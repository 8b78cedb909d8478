//! A user's own standing corrections, as lessons that need no trial and reach every chat.

use chrono::SecondsFormat;
use ghostswarm_protocol::{ChangeKind, Knowhow, MemoryId, SkillStatus};
use ghostswarm_store::{
    Result, Tx, memory as tables,
    memory::{Space, items, items::Stored, rules, rules::Rule},
};

use super::{
    Dream, Reversal,
    correction::{Correction, corrections},
    names,
};
use crate::skills;

const SHOWN: u32 = 10;
/// How many of the newest rules a correction is compared with.
const COMPARED: u32 = 30;

/// Makes a rule of each correction in what a user `said` in a message.
pub(super) fn learn(dream: &Dream<'_>, message: &Stored, said: &str, review: bool) -> Result<()> {
    let (Dream { db, space, .. }, found) = (*dream, corrections(said));
    // One of several speakers is not the owner, and may be talking to another.
    if found.is_empty() || (message.item.name.is_some() && !items::is_to_assistant(db, message.id)?)
    {
        return Ok(());
    }
    let (time, sources) = (message.item.time, [message.id]);
    for (sentence, correction) in found {
        let review = review || !correction.is_sure;
        let status = if review { SkillStatus::Candidate } else { SkillStatus::Active };
        let known = rules::active(db, space, COMPARED)?.into_iter();
        let (later, earlier): (Vec<_>, Vec<_>) = known
            .filter_map(|rule| Some((Correction::read(&rule.sentence)?, rule)))
            .partition(|(_, rule)| rule.said > time);
        if later.iter().any(|(later, _)| later.replaces(&correction)) {
            continue;
        }
        // With its time in it, what is asked for again is not taken for the rule that was retired.
        let when = time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let lesson = Knowhow::Lesson {
            task: "Any answer".into(),
            mistake: format!("Going against this, of {when}: {sentence}"),
            fix: sentence.into(),
        };
        let Some(rule) = skills::propose(db, space, lesson, status, &names(&sources), time)? else {
            continue;
        };
        rules::add(db, rule.id, time)?;
        let reversal = Reversal::Unlearn { id: rule.id, status };
        dream.report(ChangeKind::Added, Some(rule.id), sentence, &sources, reversal)?;

        let replaced =
            earlier.iter().filter(|(earlier, _)| !review && correction.replaces(earlier));
        for (_, Rule { id, sentence, .. }) in replaced {
            if skills::move_status(db, space, *id, SkillStatus::Active, SkillStatus::Retired)? {
                let reversal = Reversal::Reinstate { id: *id, by: rule.id };
                dream.report(ChangeKind::Retired, Some(*id), sentence, &sources, reversal)?;
            }
        }
    }
    Ok(())
}

/// Lets a retired rule hold again, unless one that holds now replaces it.
pub(super) fn reinstate(db: &Tx, space: Space, id: MemoryId, by: MemoryId) -> Result<()> {
    let own = match tables::skills::get(db, space, id)?.map(|skill| skill.knowhow) {
        Some(Knowhow::Lesson { fix, .. }) => Correction::read(&fix),
        _ => None,
    };
    let others = rules::active(db, space, COMPARED)?;
    // `by`, which retired it, is taken back only after this.
    let newer = others.iter().filter(|rule| rule.id > id && rule.id != by);
    let is_replaced = |own: Correction| {
        newer.filter_map(|rule| Correction::read(&rule.sentence)).any(|other| other.replaces(&own))
    };
    if !own.is_some_and(is_replaced) {
        skills::move_status(db, space, id, SkillStatus::Retired, SkillStatus::Active)?;
    }
    Ok(())
}

/// What every chat is told, newest first. Accepting a candidate retires no rule, so one that a later
/// one replaces is left out here too.
pub fn in_force(db: &Tx, space: Space) -> Result<Vec<String>> {
    let (mut later, mut sentences) = (Vec::<Correction>::new(), Vec::new());
    for Rule { sentence, .. } in rules::active(db, space, SHOWN)? {
        let own = Correction::read(&sentence);
        if own.as_ref().is_none_or(|own| !later.iter().any(|later| later.replaces(own))) {
            sentences.push(sentence);
        }
        later.extend(own);
    }
    Ok(sentences)
}
