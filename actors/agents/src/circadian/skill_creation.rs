//! Skill creation: code that an owner's runs have repeated with success (a `RepeatedCode`) becomes
//! one of that owner's tools. The sleep's log calls this change `graduated`.
//!
//! One step of a sleep writes a draft and stores it, and the next step tests the draft.

use chrono::{DateTime, Utc};
use ghostswarm_memory::skills::propose;
use ghostswarm_protocol::{
    Change, ChangeKind, MemoryId, Owner, RunError, RunId, Script, SkillContent, SkillStatus,
};
use ghostswarm_runs::run::Run;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, items, repeated_code, repeated_code::RepeatedCode, skills},
    sleeps,
    sleeps::Undo,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tool_draft::{self, Draft};
use crate::{
    services::Services,
    tools::{can_test_without_approval, validate_script},
};

const MAX_DRAFTS: u32 = 2;

/// The record from which the creation of a skill can be undone.
#[derive(Serialize, Deserialize)]
struct CreatedSkill {
    tool: MemoryId,
    status: SkillStatus,
}

/// Returns the owners who have a procedure that is ready to become a tool.
pub(super) async fn owners(services: &Services) -> Result<Vec<Owner>, RunError> {
    if !can_test_without_approval(&services.tools()) {
        return Ok(Vec::new());
    }
    Ok(services.store.read(repeated_code::owners).await?)
}

/// Drafts or tests one tool, with at most one model call. Returns false if no procedure is ready.
pub(super) async fn run_step(
    run: &Run,
    services: &Services,
    now: DateTime<Utc>,
) -> Result<bool, RunError> {
    let owner = run.owner().clone();
    let next = services.store.read(move |db| {
        let Some(id_range) = OwnerIdRange::find(db, &owner)? else { return Ok(None) };
        Ok(repeated_code::next(db, id_range)?.map(|procedure| (id_range, procedure)))
    });
    let Some((id_range, procedure)) = next.await? else { return Ok(false) };
    // After a restart, a sleep can resume before the container engine has answered.
    services.until_ready().await;
    if !can_test_without_approval(&services.tools()) {
        return Ok(false);
    }

    let step = SkillCreationStep { sleep: run.id().clone(), id_range, procedure };
    let Some(script) = step.procedure.draft.clone() else {
        let draft = tool_draft::write(run, services, &step.procedure).await?;
        return step.commit(services, move |step, db| step.save(db, &draft)).await.map(|()| true);
    };
    let verdict = validate_script(run, services, &services.tools(), &script).await?;
    let status = services.memory.status_of_new_skills();
    let record_verdict = move |step: &SkillCreationStep, db: &Tx| match &verdict {
        Ok(()) => step.create_skill(db, &script, status, now),
        Err(refusal) => step.fail(db, &refusal.why),
    };
    step.commit(services, record_verdict).await.map(|()| true)
}

/// Removes the tool that a sleep created, unless a person has accepted it since. The repeated code
/// stays marked as handled, so no later sleep creates the tool again.
pub(super) fn undo(db: &Tx, id_range: OwnerIdRange, record: &Value) -> store::Result<()> {
    let CreatedSkill { tool, status } =
        CreatedSkill::deserialize(record).map_err(store::invalid)?;
    let was_accepted_since = status == SkillStatus::Candidate
        && skills::get(db, id_range, tool)?.is_some_and(|now| now.status == SkillStatus::Active);
    if !was_accepted_since {
        items::remove(db, id_range, tool)?;
    }
    Ok(())
}

/// The procedure that one step works on. Its methods are the writes that can end the step.
struct SkillCreationStep {
    sleep: RunId,
    id_range: OwnerIdRange,
    procedure: RepeatedCode,
}

impl SkillCreationStep {
    /// Commits `write`, unless the procedure was forgotten during the step.
    async fn commit(
        self,
        services: &Services,
        write: impl Fn(&Self, &Tx) -> store::Result<()> + Send + 'static,
    ) -> Result<(), RunError> {
        let commit = move |db: &Tx| {
            let is_still_ready =
                repeated_code::is_ready(db, self.id_range, &self.procedure.code_fingerprint)?;
            if is_still_ready { write(&self, db) } else { Ok(()) }
        };
        Ok(services.store.write(commit).await?)
    }

    fn save(&self, db: &Tx, draft: &Draft) -> store::Result<()> {
        match draft {
            Draft::Written(script) => {
                let drafted =
                    RepeatedCode { draft: Some(script.clone()), ..self.procedure.clone() };
                repeated_code::update(db, self.id_range, &drafted)
            }
            Draft::Declined => {
                repeated_code::close(db, self.id_range, &self.procedure.code_fingerprint)
            }
            Draft::Unusable(why) => self.fail(db, why),
        }
    }

    fn fail(&self, db: &Tx, why: &str) -> store::Result<()> {
        let tries = self.procedure.tries + 1;
        if tries < MAX_DRAFTS {
            let last_failure = Some(why.into());
            let failed =
                RepeatedCode { tries, last_failure, draft: None, ..self.procedure.clone() };
            return repeated_code::update(db, self.id_range, &failed);
        }
        let text = format!("A procedure did not become a tool in {tries} drafts: {why}");
        self.close(db, Change::new(ChangeKind::Rejected, None, text), &Undo::Nothing)
    }

    fn create_skill(
        &self,
        db: &Tx,
        script: &Script,
        status: SkillStatus,
        now: DateTime<Utc>,
    ) -> store::Result<()> {
        let Self { id_range, procedure: RepeatedCode { sources, .. }, .. } = self;
        let (Script { name, description, .. }, skill_content) =
            (script, SkillContent::Tool(script.clone()));
        let Some(tool) = propose(db, *id_range, skill_content, status, sources, now)? else {
            return self.fail(db, &format!("the user has a tool `{name}`; choose another name"));
        };
        skills::mark_test_passed(db, tool.id)?;
        let change =
            Change::new(ChangeKind::Graduated, Some(tool.id), format!("{name}: {description}"));
        self.close(db, change, &Undo::Graduation(json!(CreatedSkill { tool: tool.id, status })))
    }

    fn close(&self, db: &Tx, mut change: Change, undo: &Undo) -> store::Result<()> {
        change.sources.clone_from(&self.procedure.sources);
        change.sources.dedup();
        repeated_code::close(db, self.id_range, &self.procedure.code_fingerprint)?;
        sleeps::log(db, &self.sleep, &change, undo)
    }
}
