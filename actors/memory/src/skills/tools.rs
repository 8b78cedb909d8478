//! The skills that are tools of their owner, and the procedures that may become such.

use chrono::Utc;
use ghostswarm_protocol::{Knowhow, MemoryId, Owner, RunError, Script, Skill, SkillStatus};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, items, procedures, procedures::Success, skills},
};

use super::{TOOL_PREFIX, check, identity, learn};
use crate::Memory;

/// Of one owner: each name counts once, whatever its status.
const MOST_TOOLS: u32 = 100;
pub const FAILURES_TO_RETIRE: u32 = 3;

impl Memory {
    /// The active ones, by name.
    pub async fn tools(&self, owner: &Owner) -> Result<Vec<(MemoryId, Script)>, RunError> {
        let active = |db: &Tx, space| skills::active(db, space, TOOL_PREFIX, MOST_TOOLS);
        let script = |Skill { id, knowhow, .. }| match knowhow {
            Knowhow::Tool(script) => Some((id, script)),
            _ => None,
        };
        Ok(self.reading(owner, active).await?.into_iter().filter_map(script).collect())
    }

    /// Why the owner could not keep this tool, whatever its test says.
    pub async fn tool_fault(
        &self,
        owner: &Owner,
        script: &Script,
    ) -> Result<Option<String>, RunError> {
        let knowhow = Knowhow::Tool(script.clone());
        if let Err(error) = check(&knowhow) {
            return Ok(Some(error.message));
        }
        let name = identity(&knowhow);
        let others =
            self.reading(owner, move |db, space| skills::others(db, space, TOOL_PREFIX, &name));
        Ok((others.await? >= MOST_TOOLS).then(|| {
            format!("the user has {MOST_TOOLS} tools, which is the most; forget one first")
        }))
    }

    /// Stores a tool whose test has passed, in place of its earlier version.
    pub async fn add_tool(&self, owner: &Owner, script: Script) -> Result<Skill, RunError> {
        let (space, status) = (self.space_to_write(owner).await?, self.status_of_new_skills());
        let skill = Skill::new(space.first(), Knowhow::Tool(script), status, Utc::now());
        let add = move |db: &Tx| {
            let skill = learn(db, space, skill.clone())?;
            skills::prove(db, skill.id).map(|()| skill)
        };
        Ok(self.means.store.write(add).await.inspect(|_| self.means.nudge())?)
    }

    pub fn status_of_new_skills(&self) -> SkillStatus {
        if self.settings().review_skills { SkillStatus::Candidate } else { SkillStatus::Active }
    }

    /// Whether a tool's test has passed on this server. `None` if it is no longer active.
    pub async fn is_proven(&self, owner: &Owner, tool: MemoryId) -> Result<Option<bool>, RunError> {
        self.reading(owner, move |db, space| skills::is_proven(db, space, tool)).await
    }

    /// Takes the result of an active tool's test. One that failed is retired.
    pub async fn note_test(
        &self,
        owner: &Owner,
        tool: MemoryId,
        passed: bool,
    ) -> Result<(), RunError> {
        let space = self.space_to_write(owner).await?;
        let note = move |db: &Tx| {
            if passed { skills::prove(db, tool) } else { retire(db, space, tool) }
        };
        Ok(self.means.store.write(note).await?)
    }

    /// Counts a call of a tool. True if that has retired it.
    pub async fn note_call(
        &self,
        owner: &Owner,
        tool: MemoryId,
        success: bool,
    ) -> Result<bool, RunError> {
        let space = self.space_to_write(owner).await?;
        let note = move |db: &Tx| {
            skills::note_use(db, space, tool, success)?;
            let is_broken = skills::extend_streak(db, tool, success)? >= FAILURES_TO_RETIRE;
            if is_broken {
                retire(db, space, tool)?;
            }
            Ok(is_broken)
        };
        Ok(self.means.store.write(note).await?)
    }

    /// Nobody waits for it: it joins the next commit.
    pub fn note_procedure(&self, owner: &Owner, mut success: Success) {
        success.code = crate::secrets::mask(&success.code).into_owned();
        let owner = owner.clone();
        self.means.store.queue(move |db| {
            let space = Space::find_or_make(db, &owner)?;
            match success.skill {
                Some(skill) if skills::get(db, space, skill)?.is_none() => Ok(()),
                _ => procedures::count(db, space, &success),
            }
        });
    }
}

/// In place of the version that was retired before. If it is accepted again, it is tested again.
fn retire(db: &Tx, space: Space, tool: MemoryId) -> store::Result<()> {
    let Some(skill) = skills::get(db, space, tool)? else { return Ok(()) };
    let earlier = skills::named(db, space, &identity(&skill.knowhow), SkillStatus::Retired)?;
    if let Some(earlier) = earlier.filter(|earlier| earlier.id != tool) {
        items::remove(db, space, earlier.id)?;
    }
    skills::disprove(db, tool)?;
    skills::set_status(db, space, tool, SkillStatus::Retired)
}
