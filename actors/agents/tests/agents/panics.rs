//! A panic fails only its own run.

use ghostswarm_protocol::{ChatTurn, ErrorCode, Job, Output, Stop, StrategySpec, VoteSpec, Work};

use crate::scripted::{new_run, prompt, runtime};

#[actix::test]
async fn the_only_worker_panics_twice_and_the_job_still_gets_all_its_votes() {
    let (runtime, _folder) =
        runtime(1, |call| if call == 1 || call == 2 { panic!("scripted") } else { "42" }).await;
    let job = Job {
        prompt: prompt(),
        strategy: StrategySpec::Vote(VoteSpec::default()),
        samples: 5,
        stop: Stop::Never,
        max_steps: 1,
        ..Job::default()
    };
    let ended = runtime
        .attach(new_run(), Work::Swarm(job), Default::default())
        .await
        .unwrap()
        .ended()
        .await;

    let Ok(Output::Swarm(swarm)) = ended.result else { panic!("{ended:?}") };
    assert_eq!((swarm.votes[0].count, swarm.failed_workers), (5, 2));
    let health = runtime.health().await.unwrap();
    assert_eq!(
        (health.workers.live, health.runs.unfinished, health.runs.calls_in_flight),
        (1, 0, 0)
    );
}

#[actix::test]
async fn an_agent_that_panics_fails_its_turn_and_frees_its_node_for_the_next() {
    let (runtime, _folder) =
        runtime(1, |call| if call == 0 { panic!("scripted") } else { "Hi" }).await;
    let turn = async || {
        let turn = ChatTurn { prompt: prompt(), ..ChatTurn::default() };
        runtime
            .attach(new_run(), Work::Chat(turn), Default::default())
            .await
            .unwrap()
            .ended()
            .await
            .result
    };
    assert_eq!(turn().await.unwrap_err().code, ErrorCode::Internal);
    assert!(matches!(turn().await, Ok(Output::Chat(reply)) if reply.text == "Hi"));
}
