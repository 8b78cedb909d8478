//! Connects an attached container's streams to the channels of `Pipes`.

use bollard::container::{AttachContainerResults, LogOutput};
use futures_util::StreamExt;
use ghostswarm_protocol::{excerpt, ports::Pipes};
use tokio::{io::AsyncWriteExt, sync::mpsc};

/// Beyond this many chunks on their way, the sender waits.
const CHUNKS_IN_FLIGHT: usize = 4;
const MAX_STDERR_CHARS: usize = 2000;

pub fn from_attached(attached: AttachContainerResults) -> Pipes {
    let AttachContainerResults { input: mut stdin, output: mut streams } = attached;
    let (input, mut input_receiver) = mpsc::channel::<Vec<u8>>(CHUNKS_IN_FLIGHT);
    let (output_sender, output) = mpsc::channel(CHUNKS_IN_FLIGHT);
    actix::spawn(async move {
        let writing = async {
            while let Some(bytes) = input_receiver.recv().await
                && stdin.write_all(&bytes).await.is_ok()
                && stdin.flush().await.is_ok()
            {}
        };
        let reading = async {
            while let Some(Ok(chunk)) = streams.next().await {
                // Only the runner writes to standard error. The errors of the user's code arrive
                // with its output.
                if let LogOutput::StdErr { message } = chunk {
                    let text = excerpt(&String::from_utf8_lossy(&message), MAX_STDERR_CHARS);
                    tracing::warn!(?text, "a sandbox container complains");
                } else if output_sender.send(chunk.into_bytes().into()).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            () = writing => {}
            () = reading => {}
            () = output_sender.closed() => {}
        }
    });
    Pipes { input, output }
}
