//! The `Skills` actor: lessons, runnable skills and tools, with how often each was used and worked.
//!
//! It keeps nothing outside the store. A failure fails one message.

mod tools;

use actix::{Actor, Context, Handler, Message};
use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Knowhow, MemoryId, MemoryKind, RunError, Script, Skill, SkillStatus};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, Tx,
    memory::{Space, items, items::Item, origins, skills, words::Shelf},
};

pub use self::tools::FAILURES_TO_RETIRE;
use crate::{
    fusion::{DEPTH, Finding, best},
    keywords, secrets, terms,
    tier::{Answer, Search, check_text, digest, searching, writing},
};

const LONGEST_NAME: usize = 64;
const LONGEST_PROSE: usize = 2000;
const LONGEST_CODE: usize = 100_000;
/// A tool's schema is paid for in every prompt that offers it.
const LONGEST_SCHEMA: usize = 4000;
/// Keeps a tool's identity from being that of the runnable skill that it came from.
const TOOL_PREFIX: &str = "tool:";

pub struct Skills(pub Store);

impl Actor for Skills {
    type Context = Context<Self>;
}

impl Handler<Search> for Skills {
    type Result = Answer<Finding>;

    fn handle(&mut self, Search(query): Search, _: &mut Context<Self>) -> Answer<Finding> {
        searching(&self.0, query, |db, query| {
            let found = keywords::search(db, query.space, Shelf::Skills, &query.terms, DEPTH)?;
            let (mut weighed, mut sure) = (Vec::new(), false);
            for seed in found {
                if let Some(Skill { status: SkillStatus::Active, uses, successes, .. }) =
                    skills::get(db, query.space, seed.id)?
                {
                    weighed.push((
                        seed.id,
                        seed.score() * (f64::from(successes) + 1.0) / (f64::from(uses) + 2.0),
                    ));
                    sure |= seed.sure;
                }
            }
            Ok(Finding { hits: best(weighed, DEPTH), sure })
        })
    }
}

pub fn check(knowhow: &Knowhow) -> Result<(), RunError> {
    match knowhow {
        Knowhow::Lesson { task, mistake, fix } => {
            [("task", task), ("mistake", mistake), ("fix", fix)]
                .iter()
                .try_for_each(|(field, text)| check_text(field, text, LONGEST_PROSE))
        }
        Knowhow::Runnable { language, .. } if language != "python" && language != "bash" => {
            Err(RunError::invalid("language", "`language` must be python or bash"))
        }
        Knowhow::Runnable { name, description, code, .. } => {
            check_text("name", name, LONGEST_NAME)?;
            check_text("description", description, LONGEST_PROSE)?;
            check_text("code", code, LONGEST_CODE)
        }
        Knowhow::Tool(script) => check_script(script),
    }
}

fn check_script(
    Script { name, description, parameters, code, test }: &Script,
) -> Result<(), RunError> {
    check_text("name", name, LONGEST_NAME)?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_plain || name.contains("__") {
        let why = "`name` may have only ASCII letters, digits, `-` and `_`, and no `__`, which marks the tools of MCP servers";
        return Err(RunError::invalid("name", why));
    }
    if parameters["type"] != "object" {
        let why = r#"`parameters` must be a JSON Schema with "type": "object""#;
        return Err(RunError::invalid("parameters", why));
    }
    check_text("parameters", &ghostswarm_protocol::to_json(parameters), LONGEST_SCHEMA)?;
    check_text("description", description, LONGEST_PROSE)?;
    check_text("code", code, LONGEST_CODE)?;
    check_text("test", test, LONGEST_CODE)
}

/// What makes two skills versions of one.
pub fn identity(knowhow: &Knowhow) -> String {
    match knowhow {
        Knowhow::Lesson { task, mistake, .. } => {
            hex::encode(&digest([task, mistake].map(|text| terms::words(text).join(" "))))
        }
        Knowhow::Runnable { name, .. } => name.clone(),
        Knowhow::Tool(script) => format!("{TOOL_PREFIX}{}", script.name),
    }
}

/// Stores a skill in place of its earlier version of the same status. Its `id` is not read.
pub fn learn(db: &Tx, space: Space, mut skill: Skill) -> store::Result<Skill> {
    skill.knowhow = secrets::mask_fields(skill.knowhow);
    let name = identity(&skill.knowhow);
    match skills::named(db, space, &name, skill.status)? {
        Some(same) if same.knowhow == skill.knowhow => return Ok(same),
        Some(earlier) => drop(items::remove(db, space, earlier.id)?),
        None => {}
    }
    let (text, about) = match &skill.knowhow {
        Knowhow::Lesson { task, mistake, fix } => (
            format!("Task: {task}\nMistake: {mistake}\nFix: {fix}"),
            format!("{task} {mistake} {fix}"),
        ),
        Knowhow::Runnable { name, description, .. } => (
            format!("{description} (run_skill with the name {name})"),
            format!("{name} {description}"),
        ),
        Knowhow::Tool(Script { name, description, .. }) => (
            format!("{description} (the tool {name}; find_tools shows how to call it)"),
            format!("{name} {description}"),
        ),
    };
    skill.id = items::add(
        db,
        space,
        None,
        &Item::new(MemoryKind::Skill, skill.time, text),
        &terms::terms(&about),
    )?;
    skills::add(db, space, &name, &skill).map(|()| skill)
}

/// Stores what a sleep made from `sources`. `None` if the owner has a version of it already, of any
/// status, so that what was retired does not come back.
pub fn propose(
    db: &Tx,
    space: Space,
    knowhow: Knowhow,
    status: SkillStatus,
    sources: &[String],
    time: DateTime<Utc>,
) -> store::Result<Option<Skill>> {
    let knowhow = secrets::mask_fields(knowhow);
    for known in [SkillStatus::Candidate, SkillStatus::Active, SkillStatus::Retired] {
        if skills::named(db, space, &identity(&knowhow), known)?.is_some() {
            return Ok(None);
        }
    }
    let skill = learn(db, space, Skill::new(space.first(), knowhow, status, time))?;
    origins::add(db, skill.id, sources)?;
    skills::get(db, space, skill.id)
}

/// Changes a skill's status if it is still `from`, and no other version has the new one.
pub fn move_status(
    db: &Tx,
    space: Space,
    id: MemoryId,
    from: SkillStatus,
    to: SkillStatus,
) -> store::Result<bool> {
    let Some(skill) = skills::get(db, space, id)?.filter(|skill| skill.status == from) else {
        return Ok(false);
    };
    if skills::named(db, space, &identity(&skill.knowhow), to)?.is_some() {
        return Ok(false);
    }
    skills::set_status(db, space, id, to).map(|()| true)
}

#[derive(Message)]
#[rtype("Result<Skill, RunError>")]
pub struct Learn(pub Space, pub Skill);

impl Handler<Learn> for Skills {
    type Result = Answer<Skill>;

    fn handle(&mut self, Learn(space, skill): Learn, _: &mut Context<Self>) -> Answer<Skill> {
        writing(&self.0, move |db| learn(db, space, skill.clone()))
    }
}

/// Makes a candidate active, in place of its earlier version.
#[derive(Message)]
#[rtype("Result<Option<Skill>, RunError>")]
pub struct Accept(pub Space, pub MemoryId);

impl Handler<Accept> for Skills {
    type Result = Answer<Option<Skill>>;

    fn handle(&mut self, Accept(space, id): Accept, _: &mut Context<Self>) -> Self::Result {
        writing(&self.0, move |db| {
            let Some(skill) = skills::get(db, space, id)? else { return Ok(None) };
            if let Some(earlier) =
                skills::named(db, space, &identity(&skill.knowhow), SkillStatus::Active)?
                    .filter(|active| active.id != id)
            {
                items::remove(db, space, earlier.id)?;
            }
            skills::set_status(db, space, id, SkillStatus::Active)?;
            skills::get(db, space, id)
        })
    }
}
