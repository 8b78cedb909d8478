//! One running container, and what the server knows to be in it.

use std::sync::Arc;

use ghostswarm_protocol::ports::{ContainerEngine, ContainerSpec, EngineError};

use super::{
    link::{Link, PATIENCE, Ready},
    workspace::{Tree, WorkspaceId},
};

pub(super) struct Container {
    pub name: String,
    pub spec: Arc<ContainerSpec>,
    pub link: Link,
    /// Set at its first lease, and never changed.
    pub serves: Option<WorkspaceId>,
    /// The versions of the stored files that it has copies of.
    pub held: Tree,
}

impl Container {
    pub fn fresh_name() -> String {
        format!("ghostswarm-{}", uuid::Uuid::now_v7().simple())
    }

    /// Returns once the runner has spoken, which proves that the image can run it.
    pub async fn start(
        engine: &dyn ContainerEngine,
        name: &str,
        spec: Arc<ContainerSpec>,
    ) -> Result<Box<Self>, EngineError> {
        let mut link = Link::new(engine.start(name, &spec).await?);
        let greeting = link.answer::<Ready>(PATIENCE).await;
        greeting.map_err(|error| EngineError::Refused(error.to_string()))?;
        Ok(Box::new(Self { name: name.into(), spec, link, serves: None, held: Tree::new() }))
    }
}
