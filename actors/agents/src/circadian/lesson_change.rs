//! The record of what a sleep did to a lesson, and how to undo it.

use ghostswarm_memory::skills;
use ghostswarm_protocol::{MemoryId, SkillStatus};
use ghostswarm_store::{
    self as store, Tx, memory as tables,
    memory::{OwnerIdRange, items, trials},
    sleeps::Undo,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A change of a lesson's status. If `from` is `None`, the sleep created the lesson.
#[derive(Serialize, Deserialize)]
pub(super) struct LessonChange {
    pub lesson: MemoryId,
    pub from: Option<SkillStatus>,
    pub to: SkillStatus,
}

impl LessonChange {
    pub fn undo(&self) -> Undo {
        Undo::Lesson(json!(self))
    }
}

/// Undoes a change, unless a person or a later sleep has changed the status since.
pub(super) fn undo(db: &Tx, id_range: OwnerIdRange, record: &Value) -> store::Result<()> {
    let Ok(LessonChange { lesson, from, to }) = LessonChange::deserialize(record) else {
        return Ok(());
    };
    if tables::skills::get(db, id_range, lesson)?.is_none_or(|skill| skill.status != to) {
        return Ok(());
    }
    // End the trial, or the next sleep would make the same change again.
    trials::end_trial(db, lesson)?;
    match from {
        Some(from) => skills::move_status(db, id_range, lesson, to, from).map(drop),
        None => items::remove(db, id_range, lesson).map(drop),
    }
}
