//! Workspaces, and running code on them in containers.
