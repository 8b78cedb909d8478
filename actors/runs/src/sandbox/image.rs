//! The sandbox's default image, which the server builds itself.

/// Raise the tag whenever the Dockerfile changes, so that an upgraded server builds it again.
pub const DEFAULT_IMAGE: &str = "ghostswarm-sandbox:1";
/// The image that the Dockerfile starts from. Code runs in it if the build fails.
pub(super) const BASE_IMAGE: &str = "python:3.12-slim";
pub(super) const DOCKERFILE: &str = include_str!("../../../../deploy/sandbox.Dockerfile");
