//! Self-play: the model sets itself a challenge with a test, and tries it. It has no tools, and
//! its code runs in an empty workspace.

use ghostswarm_protocol::{
    Change, ChangeKind, Check, Event, Exam, Message, Prompt, Role, RunError, Setback,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, trials},
    sleeps,
    sleeps::Undo,
};
use serde::{Deserialize, Serialize};

use super::{exams, frontier, lessons, sleep::SleepContext};

const CHALLENGE: &str = include_str!("../../../prompts/challenge.md");
const CHALLENGES_A_SLEEP: u32 = 3;

#[derive(Clone, Deserialize, Serialize)]
struct Challenge {
    task: String,
    solution: String,
    test: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// Counts all challenges, and so names their steps.
    made: u32,
    /// What was asked for.
    wish: Option<String>,
    /// The one that awaits its try, and its topic.
    pending: Option<(Challenge, String)>,
}

pub(super) fn plan(db: &Tx, space: Space, wish: Option<String>) -> store::Result<()> {
    let (_, state): (_, State) = trials::practice(db, space)?;
    trials::save_practice(db, space, CHALLENGES_A_SLEEP, &State { wish, ..state })
}

/// Makes a challenge, or tries the one that was made.
pub(super) async fn once(night: SleepContext<'_>, topics: &[String]) -> Result<bool, RunError> {
    let SleepContext { run, services, space, .. } = night;
    let read =
        move |db: &Tx| Ok((trials::practice::<State>(db, space)?, trials::frontier(db, space)?));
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
        let Some(topic) = state.wish.clone().or_else(|| frontier::pick(topics, known)) else {
            return Ok(false);
        };
        state.made += 1;
        let asked = Message::new(
            Role::User,
            format!("Topic: {topic}\nThis is challenge number {}.", state.made),
        );
        let prompt = Prompt::of(vec![Message::new(Role::System, CHALLENGE.trim_end()), asked]);
        let reply = night.ask(&format!("challenge/{}", state.made), &prompt).await?;
        let challenge = reply.and_then(|reply| lessons::object_in(&reply.text));
        state.pending = challenge
            .filter(|challenge| exams::fits(&exam(challenge)))
            .map(|challenge| (challenge, topic.clone()));
        let write = move |db: &Tx| {
            state
                .pending
                .is_none()
                .then(|| trials::count_try(db, space, &topic, None))
                .transpose()?;
            trials::save_practice(db, space, due - u32::from(state.pending.is_none()), &state)
        };
        return Ok(services.store.write(write).await.map(|()| true)?);
    };

    let (exam, test) = (exam(&challenge), check(&challenge));
    let is_fit = night.check(&test, &challenge.solution).await?.passed
        && !night.check(&test, "").await?.passed;
    let sitting = if is_fit {
        Some(night.sit(&format!("practice/{}", state.made), &exam, None).await?)
    } else {
        None
    };
    let run = run.id().clone();
    let write = move |db: &Tx| {
        trials::save_practice(db, space, due - 1, &state)?;
        trials::count_try(db, space, &topic, sitting.as_ref().map(|sitting| sitting.passed))?;
        let Some(sitting) = &sitting else { return Ok(()) };
        exams::keep(db, space, &exam)?;
        if !sitting.passed {
            let outcome =
                format!("It wrote:\n{}\nThe test said:\n{}", sitting.answer, sitting.said);
            trials::add_setback(
                db,
                space,
                &run,
                &lessons::bounded(Setback { task: exam.task.clone(), outcome }),
            )?;
        }
        let text = format!(
            "{} ({topic}): {}",
            if sitting.passed { "Passed" } else { "Failed" },
            exam.task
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

fn exam(challenge: &Challenge) -> Exam {
    Exam { task: challenge.task.clone(), check: Some(check(challenge)), ..Exam::default() }
}

fn check(challenge: &Challenge) -> Check {
    Check {
        command: "python3 test.py".into(),
        answer_file: "solution.py".into(),
        files: [("test.py".into(), challenge.test.clone())].into(),
        expect: None,
    }
}
