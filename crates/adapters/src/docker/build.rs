//! Building an image from a Dockerfile alone.

use std::{io, time::Duration};

use bollard::{Docker, body_full, errors::Error, query_parameters::BuildImageOptionsBuilder};
use futures_util::StreamExt;
use ghostswarm_protocol::excerpt;
use tokio::time::timeout;

const STALL_TIMEOUT: Duration = Duration::from_secs(600);
const LONGEST_LINE: usize = 300;

/// If a step fails, the error has the last line that it printed, since the engine gives only its
/// exit status.
pub async fn image(
    client: &Docker,
    image: &str,
    dockerfile: &str,
    progress: &dyn Fn(&str),
) -> Result<(), Error> {
    let options = BuildImageOptionsBuilder::new().t(image).rm(true).forcerm(true).build();
    let context = body_full(context(dockerfile)?.into());
    let mut events = client.build_image(options, None, Some(context));
    let mut last_line = String::new();
    let stalled = |_| Error::DockerStreamError { error: "the build stalled".into() };
    while let Some(event) = timeout(STALL_TIMEOUT, events.next()).await.map_err(stalled)? {
        let output = match event {
            Err(Error::DockerStreamError { error }) if last_line.is_empty() => {
                return Err(Error::DockerStreamError { error });
            }
            Err(Error::DockerStreamError { .. }) => {
                return Err(Error::DockerStreamError { error: last_line });
            }
            event => event?.stream.unwrap_or_default(),
        };
        for line in console::strip_ansi_codes(&output).lines().map(str::trim) {
            // Lines with an arrow are the builder's own notes on its layers.
            if !line.is_empty() && !line.starts_with("--->") {
                last_line = excerpt(line, LONGEST_LINE);
                progress(&last_line);
            }
        }
    }
    Ok(())
}

fn context(dockerfile: &str) -> io::Result<Vec<u8>> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(dockerfile.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, "Dockerfile", dockerfile.as_bytes())?;
    archive.into_inner()
}
