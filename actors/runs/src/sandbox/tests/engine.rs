//! A scripted engine. Its runner prints its container's name, and takes the code as a script:
//! a number is seconds to work, and `die`, `hang` and `lie` do as they say.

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

const LATENCY: Duration = Duration::from_millis(100);
const PULL_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct World {
    pub away: bool,
    pub lacks_image: bool,
    pub refuses_pulls: bool,
    pub refuses_starts: bool,
    pub out_of_memory: bool,
    /// This many containers die on their next order.
    pub doomed: usize,
    /// By name: the instance, and the runner.
    pub containers: BTreeMap<String, (String, JoinHandle<()>)>,
    pub most_at_once: usize,
    pub requests: usize,
    pub orders: Vec<Value>,
}

#[derive(Clone, Default)]
pub struct Engine(Arc<Mutex<World>>);

impl Engine {
    pub fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.0)
    }

    pub fn go_away(&self) {
        let mut world = self.world();
        world.away = true;
        world.containers.values().for_each(|(_, runner)| runner.abort());
    }

    fn reply<'a, T>(
        &'a self,
        act: impl FnOnce(&mut World) -> Result<T, &'static str> + 'a,
    ) -> EngineReply<'a, T> {
        async move {
            sleep(LATENCY).await;
            let mut world = self.world();
            world.requests += 1;
            if world.away {
                return Err(EngineError::Unreachable("no engine".into()));
            }
            act(&mut world).map_err(|why| EngineError::Refused(why.into()))
        }
        .boxed_local()
    }

    async fn run(
        self,
        name: String,
        mut orders: mpsc::Receiver<Vec<u8>>,
        answers: mpsc::Sender<Vec<u8>>,
    ) {
        let say = async |text: String| drop(answers.send(text.into_bytes()).await);
        say("\"ready\"\n".into()).await;
        let mut code = String::new();
        while let Some(order) = orders.recv().await {
            let Ok(order) = serde_json::from_slice::<Value>(&order) else { continue };
            {
                let mut world = self.world();
                if world.doomed > 0 {
                    world.doomed -= 1;
                    return;
                }
                world.orders.push(order.clone());
            }
            if order["order"] == "load" {
                code = order["code"].as_str().unwrap().into();
                say("\"ready\"\n".into()).await;
            } else if order["order"] == "run" {
                let head = match code.as_str() {
                    "die" => return,
                    "hang" => std::future::pending().await,
                    "lie" => usize::MAX,
                    seconds => {
                        sleep(Duration::from_secs(seconds.parse().unwrap())).await;
                        name.len()
                    }
                };
                let ending = json!({
                    "exit_code": 0, "out_of_memory": false, "out_of_processes": false,
                    "head": head, "tail": 0, "total": head,
                });
                let changes = json!({"removed": [], "added": {}, "unfit": []});
                say(format!("{ending}\n{name}{changes}\n")).await;
            }
        }
    }
}

impl ContainerEngine for Engine {
    fn has_image<'a>(&'a self, _: &'a str) -> EngineReply<'a, bool> {
        self.reply(|world| Ok(!world.lacks_image))
    }

    fn pull<'a>(&'a self, _: &'a str, progress: &'a dyn Fn(u64, u64)) -> EngineReply<'a, ()> {
        let pulled = self.reply(|world| {
            world.lacks_image = world.refuses_pulls;
            if world.refuses_pulls { Err("access denied") } else { Ok(()) }
        });
        progress(12_000_000, 40_000_000);
        sleep(PULL_TIME).then(|()| pulled).boxed_local()
    }

    fn start<'a>(&'a self, name: &'a str, spec: &'a ContainerSpec) -> EngineReply<'a, Pipes> {
        self.reply(move |world| {
            if world.refuses_starts || world.lacks_image {
                return Err("cannot start");
            }
            let ((input, orders), (answers, output)) = (mpsc::channel(4), mpsc::channel(4));
            let runner = actix::spawn(self.clone().run(name.into(), orders, answers));
            world.containers.insert(name.into(), (spec.instance.clone(), runner));
            world.most_at_once = world.most_at_once.max(world.containers.len());
            Ok(Pipes { input, output })
        })
    }

    fn ran_out_of_memory<'a>(&'a self, _: &'a str) -> EngineReply<'a, bool> {
        self.reply(|world| Ok(world.out_of_memory))
    }

    fn remove<'a>(&'a self, name: &'a str) -> EngineReply<'a, ()> {
        self.reply(move |world| {
            if let Some((_, runner)) = world.containers.remove(name) {
                runner.abort();
            }
            Ok(())
        })
    }

    fn list<'a>(&'a self, instance: &'a str) -> EngineReply<'a, Vec<String>> {
        self.reply(move |world| {
            let own = world.containers.iter().filter(|(_, (of, _))| of == instance);
            Ok(own.map(|(name, _)| name.clone()).collect())
        })
    }
}
