//! The methods of `Memory` for skills that an owner can call as tools, and for repeated code that
//! may become tools.

use chrono::Utc;
use ghostswarm_protocol::{MemoryId, Owner, RunError, Script, Skill, SkillContent, SkillStatus};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, items, repeated_code, repeated_code::Success, skills},
};

use super::{TOOL_PREFIX, check, identity, learn};
use crate::Memory;

/// The limit of tools for one owner. Each name counts once, whatever its status.
const MAX_TOOLS: u32 = 100;
pub const FAILURES_TO_RETIRE: u32 = 3;

impl Memory {
    /// Lists the owner's active tools, ordered by name.
    pub async fn tools(&self, owner: &Owner) -> Result<Vec<(MemoryId, Script)>, RunError> {
        let active = |db: &Tx, id_range| skills::active(db, id_range, TOOL_PREFIX, MAX_TOOLS);
        let script = |Skill { id, skill_content, .. }| match skill_content {
            SkillContent::Tool(script) => Some((id, script)),
            _ => None,
        };
        Ok(self.read_for_owner(owner, active).await?.into_iter().filter_map(script).collect())
    }

    /// Returns the reason why the owner cannot store this tool even if its test passes, or `None`
    /// if there is none.
    pub async fn tool_rejection(
        &self,
        owner: &Owner,
        script: &Script,
    ) -> Result<Option<String>, RunError> {
        let skill_content = SkillContent::Tool(script.clone());
        if let Err(error) = check(&skill_content) {
            return Ok(Some(error.message));
        }
        let name = identity(&skill_content);
        let others = self.read_for_owner(owner, move |db, id_range| {
            skills::others(db, id_range, TOOL_PREFIX, &name)
        });
        Ok((others.await? >= MAX_TOOLS).then(|| {
            format!("the user has {MAX_TOOLS} tools, which is the most; forget one first")
        }))
    }

    /// Stores a tool whose test has passed, in place of its earlier version.
    pub async fn add_tool(&self, owner: &Owner, script: Script) -> Result<Skill, RunError> {
        let (id_range, status) =
            (self.id_range_to_write(owner).await?, self.status_of_new_skills());
        let skill =
            Skill::new(id_range.lower_bound(), SkillContent::Tool(script), status, Utc::now());
        let add = move |db: &Tx| {
            let skill = learn(db, id_range, skill.clone())?;
            skills::mark_test_passed(db, skill.id).map(|()| skill)
        };
        Ok(self.context.store.write(add).await.inspect(|_| self.context.wake_indexer())?)
    }

    pub fn status_of_new_skills(&self) -> SkillStatus {
        if self.settings().review_skills { SkillStatus::Candidate } else { SkillStatus::Active }
    }

    /// Whether a tool's test has passed on this server. Returns `None` if the tool is no longer
    /// active.
    pub async fn is_proven(&self, owner: &Owner, tool: MemoryId) -> Result<Option<bool>, RunError> {
        self.read_for_owner(owner, move |db, id_range| skills::is_proven(db, id_range, tool)).await
    }

    /// Records the result of an active tool's test. A tool that failed is retired.
    pub async fn note_test(
        &self,
        owner: &Owner,
        tool: MemoryId,
        passed: bool,
    ) -> Result<(), RunError> {
        let id_range = self.id_range_to_write(owner).await?;
        let note = move |db: &Tx| {
            if passed { skills::mark_test_passed(db, tool) } else { retire(db, id_range, tool) }
        };
        Ok(self.context.store.write(note).await?)
    }

    /// Counts a call of a tool, and returns whether repeated failures have now retired it.
    pub async fn note_call(
        &self,
        owner: &Owner,
        tool: MemoryId,
        success: bool,
    ) -> Result<bool, RunError> {
        let id_range = self.id_range_to_write(owner).await?;
        let note = move |db: &Tx| {
            skills::note_use(db, id_range, tool, success)?;
            let is_broken = skills::record_outcome(db, tool, success)? >= FAILURES_TO_RETIRE;
            if is_broken {
                retire(db, id_range, tool)?;
            }
            Ok(is_broken)
        };
        Ok(self.context.store.write(note).await?)
    }

    /// Counts a successful run of some code. The write joins the next commit, and the caller does
    /// not wait for it.
    pub fn note_procedure(&self, owner: &Owner, mut success: Success) {
        success.code = crate::secrets::mask(&success.code).into_owned();
        let owner = owner.clone();
        self.context.store.queue(move |db| {
            let id_range = OwnerIdRange::find_or_make(db, &owner)?;
            match success.skill {
                Some(skill) if skills::get(db, id_range, skill)?.is_none() => Ok(()),
                _ => repeated_code::count(db, id_range, &success),
            }
        });
    }
}

/// Retires a tool, replacing any earlier retired version. If the tool is accepted again, it is
/// tested again.
fn retire(db: &Tx, id_range: OwnerIdRange, tool: MemoryId) -> store::Result<()> {
    let Some(skill) = skills::get(db, id_range, tool)? else {
        return Ok(());
    };
    let earlier =
        skills::named(db, id_range, &identity(&skill.skill_content), SkillStatus::Retired)?;
    if let Some(earlier) = earlier.filter(|earlier| earlier.id != tool) {
        items::remove(db, id_range, earlier.id)?;
    }
    skills::disprove(db, tool)?;
    skills::set_status(db, id_range, tool, SkillStatus::Retired)
}
