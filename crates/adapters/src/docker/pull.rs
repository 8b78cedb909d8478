//! Pulling an image, with its layers' progress added up.

use std::{collections::HashMap, time::Duration};

use bollard::{Docker, errors::Error, query_parameters::CreateImageOptions};
use futures_util::StreamExt;
use tokio::time::timeout;

const STALL_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn image(client: &Docker, image: &str, progress: &dyn Fn(u64, u64)) -> Result<(), Error> {
    let options = CreateImageOptions { from_image: Some(tagged(image)), ..Default::default() };
    let mut events = client.create_image(Some(options), None, None);
    let mut layers = HashMap::<String, (u64, u64)>::new();
    let stalled = |_| Error::DockerStreamError { error: "the download stalled".into() };
    while let Some(event) = timeout(STALL_TIMEOUT, events.next()).await.map_err(stalled)? {
        let event = event?;
        let (received, total) = layers.entry(event.id.unwrap_or_default()).or_default();
        let bytes = |count: Option<i64>| count.unwrap_or(0).max(0).unsigned_abs();
        match (event.status.as_deref(), event.progress_detail) {
            (Some("Downloading"), Some(detail)) => {
                (*received, *total) = (bytes(detail.current), bytes(detail.total));
            }
            (Some("Download complete"), _) => *received = *total,
            _ => continue,
        }
        let layers = layers.values();
        progress(layers.clone().map(|layer| layer.0).sum(), layers.map(|layer| layer.1).sum());
    }
    Ok(())
}

/// Adds `:latest` to a name without a tag, for which the engine would pull every tag there is.
fn tagged(image: &str) -> String {
    let name = image.rsplit('/').next().unwrap_or(image);
    if name.contains([':', '@']) { image.into() } else { format!("{image}:latest") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_without_a_tag_means_the_latest_and_a_port_is_no_tag() {
        assert_eq!(tagged("host:5000/python"), "host:5000/python:latest");
        assert_eq!(tagged("python:3.12-slim"), "python:3.12-slim");
        assert_eq!(tagged("python@sha256:00"), "python@sha256:00");
    }
}
