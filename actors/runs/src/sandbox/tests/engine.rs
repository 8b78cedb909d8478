//! A scripted container engine. Its runner prints the container's name, and interprets the code: a
//! number is the seconds to run, `die` exits, `hang` never responds, and `lie` reports a false
//! size.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::FutureExt;
use ghostswarm_protocol::{
    lock,
    ports::{ContainerEngine, ContainerSpec, EngineError, EngineReply, Pipes},
};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinHandle, time::sleep};

use crate::sandbox::DEFAULT_IMAGE;

const LATENCY: Duration = Duration::from_millis(100);
const PULL_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct EngineState {
    pub unreachable: bool,
    pub lacks_image: bool,
    pub refuses_pulls: bool,
    /// Whether the default image is missing, even if its base is there.
    pub lacks_default_image: bool,
    pub refuses_builds: bool,
    pub refuses_starts: bool,
    pub out_of_memory: bool,
    /// The number of containers that will exit on their next request.
    pub failing: usize,
    /// Each container's instance and runner task, by container name.
    pub containers: BTreeMap<String, (String, JoinHandle<()>)>,
    pub max_at_once: usize,
    pub requests: usize,
    pub received: Vec<Value>,
}

#[derive(Clone, Default)]
pub struct Engine(Arc<Mutex<EngineState>>);

impl Engine {
    pub fn engine_state(&self) -> MutexGuard<'_, EngineState> {
        lock(&self.0)
    }

    pub fn disconnect(&self) {
        let mut engine_state = self.engine_state();
        engine_state.unreachable = true;
        engine_state.containers.values().for_each(|(_, runner)| runner.abort());
    }

    fn reply<'a, T>(
        &'a self,
        act: impl FnOnce(&mut EngineState) -> Result<T, &'static str> + 'a,
    ) -> EngineReply<'a, T> {
        async move {
            sleep(LATENCY).await;
            let mut engine_state = self.engine_state();
            engine_state.requests += 1;
            if engine_state.unreachable {
                return Err(EngineError::Unreachable("no engine".into()));
            }
            act(&mut engine_state).map_err(|why| EngineError::Refused(why.into()))
        }
        .boxed_local()
    }

    async fn run(
        self,
        name: String,
        mut received: mpsc::Receiver<Vec<u8>>,
        answers: mpsc::Sender<Vec<u8>>,
    ) {
        let respond = async |text: String| drop(answers.send(text.into_bytes()).await);
        respond("\"ready\"\n".into()).await;
        let mut code = String::new();
        while let Some(request) = received.recv().await {
            let Ok(request) = serde_json::from_slice::<Value>(&request) else {
                continue;
            };
            {
                let mut engine_state = self.engine_state();
                if engine_state.failing > 0 {
                    engine_state.failing -= 1;
                    return;
                }
                engine_state.received.push(request.clone());
            }
            if request["order"] == "load" {
                code = request["code"].as_str().unwrap().into();
                respond("\"ready\"\n".into()).await;
            } else if request["order"] == "run" {
                let head = match code.as_str() {
                    "die" => return,
                    "hang" => std::future::pending().await,
                    "lie" => usize::MAX,
                    seconds => {
                        sleep(Duration::from_secs(seconds.parse().unwrap())).await;
                        name.len()
                    }
                };
                let response = json!({
                    "exit_code": 0, "out_of_memory": false, "out_of_processes": false,
                    "head": head, "tail": 0, "total": head,
                });
                let changes = json!({"removed": [], "added": {}, "unfit": []});
                respond(format!("{response}\n{name}{changes}\n")).await;
            }
        }
    }
}

impl ContainerEngine for Engine {
    fn has_image<'a>(&'a self, image: &'a str) -> EngineReply<'a, bool> {
        self.reply(move |engine_state| {
            let is_unbuilt = engine_state.lacks_default_image && image == DEFAULT_IMAGE;
            Ok(!engine_state.lacks_image && !is_unbuilt)
        })
    }

    fn build<'a>(
        &'a self,
        _: &'a str,
        _: &'a str,
        progress: &'a dyn Fn(&str),
    ) -> EngineReply<'a, ()> {
        let built = self.reply(|engine_state| {
            engine_state.lacks_default_image = engine_state.refuses_builds;
            if engine_state.refuses_builds { Err("no route to PyPI") } else { Ok(()) }
        });
        progress("Collecting pandas");
        sleep(PULL_TIME).then(|()| built).boxed_local()
    }

    fn pull<'a>(&'a self, _: &'a str, progress: &'a dyn Fn(u64, u64)) -> EngineReply<'a, ()> {
        let pulled = self.reply(|engine_state| {
            engine_state.lacks_image = engine_state.refuses_pulls;
            if engine_state.refuses_pulls { Err("access denied") } else { Ok(()) }
        });
        progress(12_000_000, 40_000_000);
        sleep(PULL_TIME).then(|()| pulled).boxed_local()
    }

    fn start<'a>(&'a self, name: &'a str, spec: &'a ContainerSpec) -> EngineReply<'a, Pipes> {
        self.reply(move |engine_state| {
            if engine_state.refuses_starts || engine_state.lacks_image {
                return Err("cannot start");
            }
            let ((input, received), (answers, output)) = (mpsc::channel(4), mpsc::channel(4));
            let runner = actix::spawn(self.clone().run(name.into(), received, answers));
            engine_state.containers.insert(name.into(), (spec.instance.clone(), runner));
            engine_state.max_at_once = engine_state.max_at_once.max(engine_state.containers.len());
            Ok(Pipes { input, output })
        })
    }

    fn ran_out_of_memory<'a>(&'a self, _: &'a str) -> EngineReply<'a, bool> {
        self.reply(|engine_state| Ok(engine_state.out_of_memory))
    }

    fn remove<'a>(&'a self, name: &'a str) -> EngineReply<'a, ()> {
        self.reply(move |engine_state| {
            if let Some((_, runner)) = engine_state.containers.remove(name) {
                runner.abort();
            }
            Ok(())
        })
    }

    fn list<'a>(&'a self, instance: &'a str) -> EngineReply<'a, Vec<String>> {
        self.reply(move |engine_state| {
            let own = engine_state.containers.iter().filter(|(_, (of, _))| of == instance);
            Ok(own.map(|(name, _)| name.clone()).collect())
        })
    }
}
