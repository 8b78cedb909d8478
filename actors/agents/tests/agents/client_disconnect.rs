//! A run whose client disconnects is cancelled, and does not count as failed.

use futures_util::FutureExt;
use ghostswarm_protocol::{ChatTurn, Status, Work};
use ghostswarm_store::{
    runs,
    runs::{Filter, Scope},
};

use crate::scripted::{new_run, prompt, runtime};

#[actix::test]
async fn a_chat_whose_client_leaves_between_its_admission_and_its_start_is_cancelled() {
    let (runtime, _folder) = runtime(1, |_| "Hi").await;
    let turn = Work::Chat(ChatTurn { prompt: prompt(), ..ChatTurn::default() });
    let mut attaching = Box::pin(runtime.runs.attach(new_run(), turn, Default::default()));
    assert!(attaching.as_mut().now_or_never().is_none());
    assert_eq!(runtime.runs.counts().await.unwrap().unfinished, 1);

    drop(attaching);
    assert_eq!(runtime.runs.counts().await.unwrap().unfinished, 0);
    let filter = Filter { limit: 1, ..Filter::default() };
    let listed = runtime.store.read(move |db| runs::list(db, &Scope::default(), &filter)).await;
    assert_eq!(listed.unwrap()[0].status, Status::Cancelled);
}
