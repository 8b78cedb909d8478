//! [`Children`], a group of child runs whose ends arrive in the order in which they were committed.

use std::collections::BTreeMap;

use ghostswarm_protocol::{RunError, RunId, Work, lock};
use tokio::sync::mpsc;

use super::{
    command::{Child, EndSender, RunCommand},
    handle::Run,
    state::Ended,
};

/// A group of children of one run. Children that still run when their parent ends are cancelled.
///
/// A replay sees the recorded ends first, in their recorded order. Code that decides after each
/// single end therefore makes the same decisions again.
pub struct Children {
    parent: Run,
    replayed: BTreeMap<u32, Ended>,
    report_to: EndSender,
    /// This channel is unbounded, but holds at most one message for each child.
    ends: mpsc::UnboundedReceiver<Box<Ended>>,
}

impl Run {
    pub fn children(&self) -> Children {
        let (report_to, ends) = mpsc::unbounded_channel();
        Children { parent: self.clone(), replayed: BTreeMap::new(), report_to, ends }
    }
}

impl Children {
    /// Starts the child called `name`, or resumes it from an earlier execution. A name must be
    /// unique within the parent, and must not contain a dot.
    pub fn spawn(&mut self, name: &str, work: Work) -> RunId {
        self.start(name, work, None)
    }

    /// Starts a child as [`Self::spawn`] does, with a budget and a title of its own.
    pub fn spawn_as(&mut self, name: &str, work: Work, child: Child) -> RunId {
        self.start(name, work, Some(Box::new(child)))
    }

    fn start(&mut self, name: &str, work: Work, child: Option<Box<Child>>) -> RunId {
        let id = self.parent.id().child(name);
        match lock(&self.parent.state.replay).children.remove(&id) {
            Some((position, ended)) => drop(self.replayed.insert(position, ended)),
            None => self.parent.send(RunCommand::Spawn {
                id: id.clone(),
                work: Box::new(work),
                child,
                report_to: self.report_to.clone(),
            }),
        }
        id
    }

    /// Cancels a child. The child's end still arrives through [`Self::next`].
    pub fn cancel(&self, child: &RunId) {
        self.parent.send(RunCommand::Cancel(child.clone()));
    }

    /// Waits for the next child to end. Fails once the parent's time budget is spent.
    pub async fn next(&mut self) -> Result<Ended, RunError> {
        if let Some((_, ended)) = self.replayed.pop_first() {
            return Ok(ended);
        }
        let ends = &mut self.ends;
        self.parent
            .with_deadline(async {
                Ok(*ends.recv().await.ok_or_else(|| RunError::internal("a child was lost"))?)
            })
            .await
    }
}
