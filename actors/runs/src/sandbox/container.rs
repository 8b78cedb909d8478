//! One running container, and what the server knows to be in it.

use std::sync::Arc;

use ghostswarm_protocol::ports::{ContainerEngine, ContainerSpec, EngineError};

use super::{
    connection::{Connection, IO_TIMEOUT, Ready},
    workspace::{Tree, WorkspaceId},
};

pub(super) struct Container {
    pub name: String,
    pub spec: Arc<ContainerSpec>,
    pub connection: Connection,
    /// The workspace that the container belongs to. It is set at the first lease, and never
    /// changes.
    pub serves: Option<WorkspaceId>,
    /// The versions of the stored files that the container has copies of.
    pub held: Tree,
}

impl Container {
    pub fn fresh_name() -> String {
        format!("ghostswarm-{}", uuid::Uuid::now_v7().simple())
    }

    /// Starts a container, and waits for the runner's greeting, which proves that the image can run
    /// it.
    pub async fn start(
        engine: &dyn ContainerEngine,
        name: &str,
        spec: Arc<ContainerSpec>,
    ) -> Result<Box<Self>, EngineError> {
        let mut connection = Connection::new(engine.start(name, &spec).await?);
        let greeting = connection.read_response::<Ready>(IO_TIMEOUT).await;
        greeting.map_err(|error| EngineError::Refused(error.to_string()))?;
        Ok(Box::new(Self { name: name.into(), spec, connection, serves: None, held: Tree::new() }))
    }
}
