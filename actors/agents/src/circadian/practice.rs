//! Self-play: the model writes a challenge with a test, and then attempts it. The model has no
//! tools, and its code runs in an empty workspace.

use ghostswarm_protocol::{
    Change, ChangeKind, Check, Event, FailureCase, Message, Prompt, Role, RunError, TrialTask,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, trials},
    sleeps,
    sleeps::Undo,
};
use serde::{Deserialize, Serialize};

use super::{context::SleepContext, lessons, topics, trial_tasks};

const CHALLENGE: &str = include_str!("../../../prompts/challenge.md");
const CHALLENGES_PER_SLEEP: u32 = 3;

#[derive(Clone, Deserialize, Serialize)]
struct Challenge {
    task: String,
    solution: String,
    test: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// How many challenges were ever written. The number makes each step path unique.
    made: u32,
    /// The topic that the caller asked for.
    #[serde(rename = "wish")]
    requested_topic: Option<String>,
    /// The challenge that has been written but not yet attempted, and its topic.
    pending: Option<(Challenge, String)>,
}

/// Schedules one sleep's worth of challenges.
pub(super) fn plan(
    db: &Tx,
    id_range: OwnerIdRange,
    requested_topic: Option<String>,
) -> store::Result<()> {
    let (_, state): (_, State) = trials::practice(db, id_range)?;
    trials::save_practice(db, id_range, CHALLENGES_PER_SLEEP, &State { requested_topic, ..state })
}

/// Writes a challenge, or attempts the pending one. Returns false if there is nothing to do.
pub(super) async fn run_step(
    context: SleepContext<'_>,
    topics: &[String],
) -> Result<bool, RunError> {
    let SleepContext { run, services, id_range, .. } = context;
    let read = move |db: &Tx| {
        Ok((trials::practice::<State>(db, id_range)?, trials::frontier(db, id_range)?))
    };
    let ((due, mut state), known) = services.store.read(read).await?;
    if due == 0 {
        return Ok(false);
    }
    services.until_ready().await;
    if let Some(why) = services.sandbox.unavailable() {
        run.emit(Event::Warning { message: format!("self-play needs the sandbox: {why}") });
        return Ok(false);
    }
    let Some((challenge, topic)) = state.pending.take() else {
        let Some(topic) = state.requested_topic.clone().or_else(|| topics::pick(topics, known))
        else {
            return Ok(false);
        };
        state.made += 1;
        let asked = Message::new(
            Role::User,
            format!("Topic: {topic}\nThis is challenge number {}.", state.made),
        );
        let prompt = Prompt::of(vec![Message::new(Role::System, CHALLENGE.trim_end()), asked]);
        let reply = context.complete(&format!("challenge/{}", state.made), &prompt).await?;
        let challenge = reply.and_then(|reply| lessons::first_object(&reply.text));
        state.pending = challenge
            .filter(|challenge| trial_tasks::fits(&trial_task(challenge)))
            .map(|challenge| (challenge, topic.clone()));
        let write = move |db: &Tx| {
            state
                .pending
                .is_none()
                .then(|| trials::count_try(db, id_range, &topic, None))
                .transpose()?;
            trials::save_practice(db, id_range, due - u32::from(state.pending.is_none()), &state)
        };
        return Ok(services.store.write(write).await.map(|()| true)?);
    };

    let (trial_task, test) = (trial_task(&challenge), check(&challenge));
    // A test is valid only if the model's own solution passes it and an empty file does not.
    let is_valid = context.check(&test, &challenge.solution).await?.passed
        && !context.check(&test, "").await?.passed;
    let attempt = if is_valid {
        Some(context.attempt(&format!("practice/{}", state.made), &trial_task, None).await?)
    } else {
        None
    };
    let run = run.id().clone();
    let write = move |db: &Tx| {
        trials::save_practice(db, id_range, due - 1, &state)?;
        trials::count_try(db, id_range, &topic, attempt.as_ref().map(|attempt| attempt.passed))?;
        let Some(attempt) = &attempt else { return Ok(()) };
        trial_tasks::save(db, id_range, &trial_task)?;
        if !attempt.passed {
            let outcome =
                format!("It wrote:\n{}\nThe test said:\n{}", attempt.answer, attempt.check_output);
            trials::add_failure_case(
                db,
                id_range,
                &run,
                &lessons::sanitized(FailureCase { task: trial_task.task.clone(), outcome }),
            )?;
        }
        let text = format!(
            "{} ({topic}): {}",
            if attempt.passed { "Passed" } else { "Failed" },
            trial_task.task
        );
        sleeps::log(
            db,
            &run,
            &Change {
                sources: vec![run.to_string()],
                ..Change::new(ChangeKind::Practised, None, text)
            },
            &Undo::Nothing,
        )
    };
    Ok(services.store.write(write).await.map(|()| true)?)
}

fn trial_task(challenge: &Challenge) -> TrialTask {
    TrialTask {
        task: challenge.task.clone(),
        check: Some(check(challenge)),
        ..TrialTask::default()
    }
}

fn check(challenge: &Challenge) -> Check {
    Check {
        command: "python3 test.py".into(),
        answer_file: "solution.py".into(),
        files: [("test.py".into(), challenge.test.clone())].into(),
        expect: None,
    }
}
