//! The `Skills` actor, which stores and searches lessons, runnable skills and tools, with counts of
//! their uses and successes.
//!
//! The actor owns no state outside the store, so nothing is lost if it dies. An error fails only
//! the message that caused it.

mod tools;

use actix::{Actor, Context, Handler, Message};
use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    MemoryId, MemoryKind, RunError, Script, Skill, SkillContent, SkillStatus,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, Tx,
    memory::{OwnerIdRange, items, items::Item, origins, skills, words::Corpus},
};

pub use self::tools::FAILURES_TO_RETIRE;
use crate::{
    digest::digest,
    fusion::{DEPTH, TierResult, best},
    keywords, secrets, terms,
    tier::{Reply, Search, search_store, write_store},
    validation::check_text,
};

const MAX_NAME_BYTES: usize = 64;
const MAX_PROSE_BYTES: usize = 2000;
const MAX_CODE_BYTES: usize = 100_000;
/// A tool's schema is kept short, because it costs tokens in every prompt that offers the tool.
const MAX_SCHEMA_BYTES: usize = 4000;
/// This prefix keeps a tool's identity distinct from that of the runnable skill that it came from.
const TOOL_PREFIX: &str = "tool:";

pub struct Skills(pub Store);

impl Actor for Skills {
    type Context = Context<Self>;
}

impl Handler<Search> for Skills {
    type Result = Reply<TierResult>;

    fn handle(&mut self, Search(query): Search, _: &mut Context<Self>) -> Reply<TierResult> {
        search_store(&self.0, query, |db, query| {
            let found = keywords::search(db, query.id_range, Corpus::Skills, &query.terms, DEPTH)?;
            let (mut weighted, mut confident) = (Vec::new(), false);
            for candidate in found {
                if let Some(Skill { status: SkillStatus::Active, uses, successes, .. }) =
                    skills::get(db, query.id_range, candidate.id)?
                {
                    weighted.push((
                        candidate.id,
                        candidate.score() * (f64::from(successes) + 1.0) / (f64::from(uses) + 2.0),
                    ));
                    confident |= candidate.confident;
                }
            }
            Ok(TierResult { hits: best(weighted, DEPTH), confident })
        })
    }
}

pub fn check(skill_content: &SkillContent) -> Result<(), RunError> {
    match skill_content {
        SkillContent::Lesson { task, mistake, fix } => {
            [("task", task), ("mistake", mistake), ("fix", fix)]
                .iter()
                .try_for_each(|(field, text)| check_text(field, text, MAX_PROSE_BYTES))
        }
        SkillContent::Runnable { language, .. } if language != "python" && language != "bash" => {
            Err(RunError::invalid("language", "`language` must be python or bash"))
        }
        SkillContent::Runnable { name, description, code, .. } => {
            check_text("name", name, MAX_NAME_BYTES)?;
            check_text("description", description, MAX_PROSE_BYTES)?;
            check_text("code", code, MAX_CODE_BYTES)
        }
        SkillContent::Tool(script) => check_script(script),
    }
}

fn check_script(
    Script { name, description, parameters, code, test }: &Script,
) -> Result<(), RunError> {
    check_text("name", name, MAX_NAME_BYTES)?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_plain || name.contains("__") {
        let why = "`name` may have only ASCII letters, digits, `-` and `_`, and no `__`, which marks the tools of MCP servers";
        return Err(RunError::invalid("name", why));
    }
    if parameters["type"] != "object" {
        let why = r#"`parameters` must be a JSON Schema with "type": "object""#;
        return Err(RunError::invalid("parameters", why));
    }
    check_text("parameters", &ghostswarm_protocol::to_json(parameters), MAX_SCHEMA_BYTES)?;
    check_text("description", description, MAX_PROSE_BYTES)?;
    check_text("code", code, MAX_CODE_BYTES)?;
    check_text("test", test, MAX_CODE_BYTES)
}

/// Returns the key that all versions of a skill share.
pub fn identity(skill_content: &SkillContent) -> String {
    match skill_content {
        SkillContent::Lesson { task, mistake, .. } => {
            hex::encode(digest([task, mistake].map(|text| terms::words(text).join(" "))))
        }
        SkillContent::Runnable { name, .. } => name.clone(),
        SkillContent::Tool(script) => format!("{TOOL_PREFIX}{}", script.name),
    }
}

/// Stores a skill, replacing its earlier version of the same status. `skill.id` is ignored.
pub fn learn(db: &Tx, id_range: OwnerIdRange, mut skill: Skill) -> store::Result<Skill> {
    skill.skill_content = secrets::mask_fields(skill.skill_content);
    let name = identity(&skill.skill_content);
    match skills::named(db, id_range, &name, skill.status)? {
        Some(same) if same.skill_content == skill.skill_content => return Ok(same),
        Some(earlier) => drop(items::remove(db, id_range, earlier.id)?),
        None => {}
    }
    let (text, about) = match &skill.skill_content {
        SkillContent::Lesson { task, mistake, fix } => (
            format!("Task: {task}\nMistake: {mistake}\nFix: {fix}"),
            format!("{task} {mistake} {fix}"),
        ),
        SkillContent::Runnable { name, description, .. } => (
            format!("{description} (run_skill with the name {name})"),
            format!("{name} {description}"),
        ),
        SkillContent::Tool(Script { name, description, .. }) => (
            format!("{description} (the tool {name}; find_tools shows how to call it)"),
            format!("{name} {description}"),
        ),
    };
    skill.id = items::add(
        db,
        id_range,
        None,
        &Item::new(MemoryKind::Skill, skill.time, text),
        &terms::terms(&about),
    )?;
    skills::add(db, id_range, &name, &skill).map(|()| skill)
}

/// Stores a skill that a sleep derived from `sources`. Returns `None` if the owner already has a
/// version with any status, so that a retired skill does not come back.
pub fn propose(
    db: &Tx,
    id_range: OwnerIdRange,
    skill_content: SkillContent,
    status: SkillStatus,
    sources: &[String],
    time: DateTime<Utc>,
) -> store::Result<Option<Skill>> {
    let skill_content = secrets::mask_fields(skill_content);
    for known in [SkillStatus::Candidate, SkillStatus::Active, SkillStatus::Retired] {
        if skills::named(db, id_range, &identity(&skill_content), known)?.is_some() {
            return Ok(None);
        }
    }
    let skill =
        learn(db, id_range, Skill::new(id_range.lower_bound(), skill_content, status, time))?;
    origins::add(db, skill.id, sources)?;
    skills::get(db, id_range, skill.id)
}

/// Changes a skill's status if it is still `from`, and no other version has the new one.
pub fn move_status(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
    from: SkillStatus,
    to: SkillStatus,
) -> store::Result<bool> {
    let Some(skill) = skills::get(db, id_range, id)?.filter(|skill| skill.status == from) else {
        return Ok(false);
    };
    if skills::named(db, id_range, &identity(&skill.skill_content), to)?.is_some() {
        return Ok(false);
    }
    skills::set_status(db, id_range, id, to).map(|()| true)
}

#[derive(Message)]
#[rtype("Result<Skill, RunError>")]
pub struct Learn(pub OwnerIdRange, pub Skill);

impl Handler<Learn> for Skills {
    type Result = Reply<Skill>;

    fn handle(&mut self, Learn(id_range, skill): Learn, _: &mut Context<Self>) -> Reply<Skill> {
        write_store(&self.0, move |db| learn(db, id_range, skill.clone()))
    }
}

/// Makes a candidate active, in place of its earlier version.
#[derive(Message)]
#[rtype("Result<Option<Skill>, RunError>")]
pub struct Accept(pub OwnerIdRange, pub MemoryId);

impl Handler<Accept> for Skills {
    type Result = Reply<Option<Skill>>;

    fn handle(&mut self, Accept(id_range, id): Accept, _: &mut Context<Self>) -> Self::Result {
        write_store(&self.0, move |db| {
            let Some(skill) = skills::get(db, id_range, id)? else {
                return Ok(None);
            };
            if let Some(earlier) =
                skills::named(db, id_range, &identity(&skill.skill_content), SkillStatus::Active)?
                    .filter(|active| active.id != id)
            {
                items::remove(db, id_range, earlier.id)?;
            }
            skills::set_status(db, id_range, id, SkillStatus::Active)?;
            skills::get(db, id_range, id)
        })
    }
}
