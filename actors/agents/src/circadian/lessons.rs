//! Reflection: the model reads a failure case and proposes a lesson, which then awaits its trial.

use ghostswarm_memory::{secrets::mask, skills};
use ghostswarm_protocol::{
    Change, ChangeKind, ErrorCode, Event, FailureCase, Message, Prompt, Role, RunError,
    SkillContent, SkillStatus, abridged, excerpt, quoted, structured::finding,
};
use ghostswarm_store::{
    Tx,
    memory::{items, trials},
    sleeps,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{context::SleepContext, lesson_change::LessonChange, trial, trial_tasks};

const REFLECT: &str = include_str!("../../../prompts/reflect.md");
const FAILURE_CASE_CHARS: usize = 2500;
const MAX_FIELD_BYTES: usize = 400;
/// While this many lessons await a trial, no model call is spent on proposing another.
const MAX_CANDIDATES: u32 = 40;

#[derive(Deserialize)]
struct ProposedLesson {
    task: String,
    mistake: String,
    fix: String,
}

/// Masks the secrets in a failure case and shortens it for storage.
pub(super) fn sanitized(FailureCase { task, outcome }: FailureCase) -> FailureCase {
    FailureCase {
        task: excerpt(&mask(task.trim()), FAILURE_CASE_CHARS),
        outcome: abridged(&mask(&outcome), FAILURE_CASE_CHARS),
    }
}

/// Parses the first JSON object in a reply. A model may have wrapped the object in an array.
pub(super) fn first_object<T: DeserializeOwned>(reply: &str) -> Option<T> {
    let values = finding::json_in(reply, false).into_iter().filter_map(|found| found.value.ok());
    let mut values = values.flat_map(|value| match value {
        Value::Array(items) => items,
        value => vec![value],
    });
    serde_json::from_value(values.find(Value::is_object)?).ok()
}

/// Reflects on the oldest failure case and removes it, whether or not a lesson results. Returns
/// false if there is no failure case.
pub(super) async fn reflect(context: SleepContext<'_>) -> Result<bool, RunError> {
    let SleepContext { run, services, id_range, now } = context;
    let read = move |db: &Tx| {
        Ok((trials::oldest_failure_case(db, id_range)?, trials::count_trials(db, id_range)?))
    };
    let (Some((id, source, FailureCase { task, outcome })), candidates) =
        services.store.read(read).await?
    else {
        return Ok(false);
    };
    let (origin, shown) =
        (trial_tasks::digest(&task), quoted("task", &task) + &quoted("outcome", &outcome));
    let prompt = Prompt::of(vec![
        Message::new(Role::System, REFLECT.trim_end()),
        Message::new(Role::User, shown),
    ]);
    let reply = if candidates < MAX_CANDIDATES {
        let reply = context.complete(&format!("reflect/{source}/{origin}"), &prompt).await;
        if reply.as_ref().is_err_and(|error| error.code == ErrorCode::UpstreamError) {
            services.store.write(move |db| trials::defer_failure_case(db, id)).await?;
        }
        reply?
    } else {
        let message =
            format!("a setback is passed over, since {MAX_CANDIDATES} lessons await a trial");
        run.emit(Event::Warning { message });
        None
    };
    let episodes =
        services.store.read_committed(move |db| trials::quoted_by(db, id_range, id)).await?;
    let (lesson, run) = (reply.and_then(|reply| read_lesson(&reply.text)), run.id().clone());
    let write = move |db: &Tx| {
        // The failure case is gone if its message was forgotten during the model call.
        if !trials::remove_failure_case(db, id_range, id)? {
            return Ok(());
        }
        let sources: Vec<_> =
            episodes.iter().map(ToString::to_string).chain([source.to_string()]).collect();
        let proposed = lesson.clone().map(|lesson| {
            skills::propose(db, id_range, lesson, SkillStatus::Candidate, &sources, now)
        });
        let Some(skill) = proposed.transpose()?.flatten() else { return Ok(()) };
        trial::open(db, id_range, skill.id, &origin)?;
        let text =
            items::get(db, id_range, skill.id)?.map(|stored| stored.item.text).unwrap_or_default();
        let change = Change { sources, ..Change::new(ChangeKind::Added, Some(skill.id), text) };
        sleeps::log(
            db,
            &run,
            &change,
            &LessonChange { lesson: skill.id, from: None, to: skill.status }.undo(),
        )
    };
    Ok(services.store.write(write).await.map(|()| true)?)
}

/// Parses a proposed lesson. A lesson is refused if it is too long, repeats the prompt's example,
/// or holds a URL, which advice never needs.
fn read_lesson(reply: &str) -> Option<SkillContent> {
    let ProposedLesson { task, mistake, fix } = first_object(reply)?;
    let is_echo = |text: &str| REFLECT.contains(&format!("{text:?}"));
    let is_valid =
        |text: &String| text.len() <= MAX_FIELD_BYTES && !text.contains("://") && !is_echo(text);
    let fits = [&task, &mistake, &fix].into_iter().all(is_valid);
    Some(SkillContent::Lesson { task, mistake, fix })
        .filter(|lesson| fits && skills::check(lesson).is_ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_object_is_read_from_prose_a_fence_or_an_array() {
        for reply in [r#"See [1]: {"a": 1} {"a": 2}"#, "```json\n{\"a\": 1}\n```", r#"[{"a": 1}]"#]
        {
            assert_eq!(first_object(reply), Some(json!({"a": 1})), "{reply}");
        }
        assert_eq!(first_object::<Value>(r#"["task", "mistake", "fix"]"#), None);
    }
}
