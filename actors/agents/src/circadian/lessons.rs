//! Reflecting on a setback to propose a lesson, and taking back what a sleep did to one.

use ghostswarm_memory::{secrets::mask, skills};
use ghostswarm_protocol::{
    Change, ChangeKind, ErrorCode, Event, Knowhow, MemoryId, Message, Prompt, Role, RunError,
    Setback, SkillStatus, abridged, excerpt, quoted,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx, memory as tables,
    memory::{Space, items, trials},
    sleeps,
    sleeps::Undo,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Deserializer, Value, json};

use super::{exams, sleep::SleepContext, trial};

const REFLECT: &str = include_str!("../../../prompts/reflect.md");
const SETBACK_CHARS: usize = 2500;
const LONGEST_FIELD: usize = 400;
/// With so many candidates that await a trial, no more are paid for.
const MOST_CANDIDATES: u32 = 40;

#[derive(Deserialize)]
struct Proposed {
    task: String,
    mistake: String,
    fix: String,
}

/// What a sleep did to a lesson. Without a status before, it made it.
#[derive(Serialize, Deserialize)]
pub(super) struct Moved {
    pub lesson: MemoryId,
    pub from: Option<SkillStatus>,
    pub to: SkillStatus,
}

impl Moved {
    pub fn undo(&self) -> Undo {
        Undo::Lesson(json!(self))
    }
}

pub(super) fn bounded(Setback { task, outcome }: Setback) -> Setback {
    Setback {
        task: excerpt(&mask(task.trim()), SETBACK_CHARS),
        outcome: abridged(&mask(&outcome), SETBACK_CHARS),
    }
}

/// The JSON object that a reply begins with, after any prose or fence.
pub(super) fn object_in<T: DeserializeOwned>(reply: &str) -> Option<T> {
    Deserializer::from_str(&reply[reply.find('{')?..]).into_iter().next()?.ok()
}

/// Reflects on the oldest setback, once, whatever comes of it.
pub(super) async fn reflect(night: SleepContext<'_>) -> Result<bool, RunError> {
    let SleepContext { run, services, space, now } = night;
    let read =
        move |db: &Tx| Ok((trials::oldest_setback(db, space)?, trials::count_trials(db, space)?));
    let (Some((id, source, Setback { task, outcome })), candidates) =
        services.store.read(read).await?
    else {
        return Ok(false);
    };
    let (origin, shown) =
        (exams::digest(&task), quoted("task", &task) + &quoted("outcome", &outcome));
    let prompt = Prompt::of(vec![
        Message::new(Role::System, REFLECT.trim_end()),
        Message::new(Role::User, shown),
    ]);
    let reply = if candidates < MOST_CANDIDATES {
        let reply = night.ask(&format!("reflect/{source}/{origin}"), &prompt).await;
        if reply.as_ref().is_err_and(|error| error.code == ErrorCode::UpstreamError) {
            services.store.write(move |db| trials::fail_setback(db, id)).await?;
        }
        reply?
    } else {
        let message =
            format!("a setback is passed over, since {MOST_CANDIDATES} lessons await a trial");
        run.emit(Event::Warning { message });
        None
    };
    let episodes = services.store.peek(move |db| trials::quoted_by(db, space, id)).await?;
    let (lesson, run) = (reply.and_then(|reply| read_lesson(&reply.text)), run.id().clone());
    let write = move |db: &Tx| {
        // Its message was forgotten meanwhile.
        if !trials::remove_setback(db, space, id)? {
            return Ok(());
        }
        let sources: Vec<_> =
            episodes.iter().map(ToString::to_string).chain([source.to_string()]).collect();
        let proposed = lesson.clone().map(|lesson| {
            skills::propose(db, space, lesson, SkillStatus::Candidate, &sources, now)
        });
        let Some(skill) = proposed.transpose()?.flatten() else { return Ok(()) };
        trial::open(db, space, skill.id, &origin)?;
        let text =
            items::get(db, space, skill.id)?.map(|stored| stored.item.text).unwrap_or_default();
        let change = Change { sources, ..Change::new(ChangeKind::Added, Some(skill.id), text) };
        sleeps::log(
            db,
            &run,
            &change,
            &Moved { lesson: skill.id, from: None, to: skill.status }.undo(),
        )
    };
    Ok(services.store.write(write).await.map(|()| true)?)
}

/// A lesson is advice, and has no need of an address.
fn read_lesson(reply: &str) -> Option<Knowhow> {
    let Proposed { task, mistake, fix } = object_in(reply)?;
    let is_echo = |text: &str| REFLECT.contains(&format!("{text:?}"));
    let is_fit =
        |text: &String| text.len() <= LONGEST_FIELD && !text.contains("://") && !is_echo(text);
    let fits = [&task, &mistake, &fix].into_iter().all(is_fit);
    Some(Knowhow::Lesson { task, mistake, fix })
        .filter(|lesson| fits && skills::check(lesson).is_ok())
}

/// Leaves a lesson alone that a person or a later sleep has moved since.
pub(super) fn undo(db: &Tx, space: Space, how: &Value) -> store::Result<()> {
    let Ok(Moved { lesson, from, to }) = Moved::deserialize(how) else { return Ok(()) };
    if tables::skills::get(db, space, lesson)?.is_none_or(|skill| skill.status != to) {
        return Ok(());
    }
    // Or the next sleep would do the same again.
    trials::end_trial(db, lesson)?;
    match from {
        Some(from) => skills::move_status(db, space, lesson, to, from).map(drop),
        None => items::remove(db, space, lesson).map(drop),
    }
}
