//! A group of child runs, whose ends arrive in the order of their commits.

use std::collections::BTreeMap;

use ghostswarm_protocol::{Budget, RunError, RunId, Work, lock};
use ghostswarm_store::journal::Saved;
use tokio::sync::mpsc;

use super::{Ended, Run, actor::Command};

/// What a child can be given besides its work.
#[derive(Default)]
pub struct Child {
    /// The config's `[budget]` caps it.
    pub budget: Budget,
    pub title: Option<String>,
    /// Where it was suspended, if its parent keeps track of that.
    pub saved: Option<Saved>,
}

/// A replay sees the recorded ends first, in their recorded order. So code that decides after
/// each single end makes the same decisions again. Children still going when their parent ends
/// are cancelled.
pub struct Children {
    parent: Run,
    replayed: BTreeMap<u32, Ended>,
    report_to: mpsc::UnboundedSender<Box<Ended>>,
    /// Holds at most one message for each child.
    ends: mpsc::UnboundedReceiver<Box<Ended>>,
}

impl Children {
    pub(super) fn of(parent: Run) -> Self {
        let (report_to, ends) = mpsc::unbounded_channel();
        Self { parent, replayed: BTreeMap::new(), report_to, ends }
    }

    /// Starts the child called `name`, or picks it up from an earlier execution. A name is used
    /// once in a run, and has no dot.
    pub fn spawn(&mut self, name: &str, work: Work) -> RunId {
        self.start(name, work, None)
    }

    /// The same, for a child that is a job in its own right.
    pub fn spawn_as(&mut self, name: &str, work: Work, child: Child) -> RunId {
        self.start(name, work, Some(Box::new(child)))
    }

    fn start(&mut self, name: &str, work: Work, child: Option<Box<Child>>) -> RunId {
        let id = self.parent.id().child(name);
        match lock(&self.parent.0.replay).children.remove(&id) {
            Some((place, ended)) => drop(self.replayed.insert(place, ended)),
            None => self.parent.send(Command::Spawn {
                id: id.clone(),
                work: Box::new(work),
                child,
                report_to: self.report_to.clone(),
            }),
        }
        id
    }

    /// Its end still arrives.
    pub fn cancel(&self, child: &RunId) {
        self.parent.send(Command::Cancel(child.clone()));
    }

    /// The next child to end. Fails once the run's time is spent.
    pub async fn next(&mut self) -> Result<Ended, RunError> {
        if let Some((_, ended)) = self.replayed.pop_first() {
            return Ok(ended);
        }
        let ends = &mut self.ends;
        self.parent
            .in_time(async {
                Ok(*ends.recv().await.ok_or_else(|| RunError::internal("a child was lost"))?)
            })
            .await
    }
}
