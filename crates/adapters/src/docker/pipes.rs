//! An attached container's streams, as the channels that the port promises.

use bollard::container::{AttachContainerResults, LogOutput};
use futures_util::StreamExt;
use ghostswarm_protocol::{excerpt, ports::Pipes};
use tokio::{io::AsyncWriteExt, sync::mpsc};

/// Beyond this many chunks on their way, the sender waits.
const CHUNKS_IN_FLIGHT: usize = 4;
const LONGEST_COMPLAINT: usize = 2000;

pub fn of(attached: AttachContainerResults) -> Pipes {
    let AttachContainerResults { input: mut stdin, output: mut streams } = attached;
    let (input, mut to_write) = mpsc::channel::<Vec<u8>>(CHUNKS_IN_FLIGHT);
    let (was_read, output) = mpsc::channel(CHUNKS_IN_FLIGHT);
    actix::spawn(async move {
        let writing = async {
            while let Some(bytes) = to_write.recv().await
                && stdin.write_all(&bytes).await.is_ok()
                && stdin.flush().await.is_ok()
            {}
        };
        let reading = async {
            while let Some(Ok(chunk)) = streams.next().await {
                // Only the runner writes there: the code's errors travel with its output.
                if let LogOutput::StdErr { message } = chunk {
                    let text = excerpt(&String::from_utf8_lossy(&message), LONGEST_COMPLAINT);
                    tracing::warn!(?text, "a sandbox container complains");
                } else if was_read.send(chunk.into_bytes().into()).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            () = writing => {}
            () = reading => {}
            () = was_read.closed() => {}
        }
    });
    Pipes { input, output }
}
