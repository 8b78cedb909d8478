//! Runs a text-to-speech program, such as Piper, which reads text on standard input and writes
//! audio to standard output.

use std::{io::ErrorKind, process::Stdio, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    Audio, MAX_AUDIO_BYTES, SpeechParams,
    ports::{ChatModel, ModelError, ModelErrorKind, ModelInfo},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    audio,
    audio::{AudioError, SampleReader},
    mcp::inherited_variables,
};

const STDERR_TAIL_BYTES: usize = 400;
/// The rate of OpenAI's format `pcm`, which has no header to tell it.
const PCM_RATE: u32 = 24_000;

#[derive(PartialEq)]
pub struct SpeechProgram {
    pub command: String,
    pub args: Vec<String>,
    pub timeout: Duration,
}

impl SpeechProgram {
    async fn synthesize(
        &self,
        SpeechParams { text, options }: &SpeechParams,
    ) -> Result<Audio, ModelError> {
        let refuse = |param: &str, why| {
            Err(ModelError::new(ModelErrorKind::Rejected { param: Some(param.into()) }, why))
        };
        if options.get("speed").is_some_and(|speed| speed.as_f64() != Some(1.0)) {
            return refuse("speed", "has one `speed`, which `speech.args` sets");
        }
        let is_pcm = match options.get("response_format").and_then(|format| format.as_str()) {
            None | Some("wav") => false,
            Some("pcm") => true,
            Some(_) => return refuse("response_format", "gives the formats `wav` and `pcm` only"),
        };
        let output = timeout(self.timeout, self.run(text)).await.map_err(|_| {
            let why = format!("did not finish in {:?} (`speech.timeout`)", self.timeout);
            ModelError::new(ModelErrorKind::TimedOut, why)
        })??;
        let reencoded = spawn_blocking(move || reencode(output, is_pcm)).await;
        let reencoded = reencoded.unwrap_or_else(|_| Err(AudioError::Damaged("unreadable".into())));
        reencoded.map_err(|why| {
            self.error_with(format!("must write audio to standard output, and what it wrote {why}"))
        })
    }

    async fn run(&self, text: &str) -> Result<Vec<u8>, ModelError> {
        let mut command = Command::new(&self.command);
        command.args(&self.args).env_clear().envs(inherited_variables()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => self.error_with("was not found; check PATH".into()),
            _ => self.error_with(format!("cannot be run: {error}")),
        })?;
        let group = ProcessGroup(child.id());
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all three are piped")
        };
        let write = async move {
            // A write error is ignored, because the exit status and the output show whether the
            // program failed.
            let _ = stdin.write_all(format!("{text}\n").as_bytes()).await;
            Ok(())
        };
        let read = async {
            let mut output = Vec::new();
            match stdout.take(MAX_AUDIO_BYTES as u64 + 1).read_to_end(&mut output).await {
                Ok(..=MAX_AUDIO_BYTES) => Ok(output),
                Ok(_) => Err(self.error_with(format!("wrote more than {MAX_AUDIO_BYTES} bytes"))),
                Err(error) => Err(self.error_with(format!("cannot be read from: {error}"))),
            }
        };
        let end = async {
            let status = child.wait().await;
            // Kill what the program has left running, which would keep the pipes open.
            drop(group);
            Ok(status)
        };
        let ((), output, stderr_text, status) =
            tokio::try_join!(write, read, stderr_tail(stderr).map(Ok), end)?;
        match status {
            Ok(status) if status.success() => Ok(output),
            Ok(status) => {
                Err(self.error_with(format!("failed ({status}). It last wrote: {stderr_text}")))
            }
            Err(error) => Err(self.error_with(format!("cannot be waited for: {error}"))),
        }
    }

    fn error_with(&self, why: String) -> ModelError {
        ModelError::new(
            ModelErrorKind::Misconfigured,
            format!("runs `{}`, which {why}", self.command),
        )
    }
}

impl ChatModel for SpeechProgram {
    fn model_info(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        let name = std::path::Path::new(&self.command).file_name().unwrap_or_default();
        let model_info = ModelInfo { model: name.to_string_lossy().into(), ..ModelInfo::default() };
        async { Ok(model_info) }.boxed_local()
    }

    fn speak<'a>(
        &'a self,
        params: &'a SpeechParams,
    ) -> LocalBoxFuture<'a, Result<Audio, ModelError>> {
        self.synthesize(params).boxed_local()
    }
}

/// Kills a program's whole process group on drop, because the program may be a shell pipeline.
struct ProcessGroup(Option<u32>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(leader) = self.0 {
            use nix::{sys::signal, unistd::Pid};
            let _ = signal::killpg(Pid::from_raw(leader as i32), signal::SIGKILL);
        }
    }
}

async fn stderr_tail(mut pipe: impl AsyncRead + Unpin) -> String {
    let mut tail = Vec::with_capacity(4096);
    while let Ok(1..) = pipe.read_buf(&mut tail).await {
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    String::from_utf8_lossy(&tail).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Decodes the program's output and encodes it again. A program that writes to a pipe cannot go
/// back to put the right length in its header.
fn reencode(output: Vec<u8>, is_pcm: bool) -> Result<Audio, AudioError> {
    let mut sample_reader = SampleReader::open(output.into(), is_pcm.then_some(PCM_RATE))?;
    let (mut pcm, mut samples) = (Vec::new(), Vec::new());
    while pcm.len() < MAX_AUDIO_BYTES {
        sample_reader.fill(&mut samples, sample_reader.rate as usize)?;
        if samples.is_empty() {
            let (content_type, bytes) = if is_pcm {
                ("audio/pcm", pcm)
            } else {
                ("audio/wav", audio::wav(sample_reader.rate, &pcm))
            };
            return Ok(Audio { content_type: content_type.into(), bytes });
        }
        audio::write_pcm(&samples, &mut pcm);
        samples.clear();
    }
    Err(AudioError::Damaged(format!("it unpacks to more than {MAX_AUDIO_BYTES} bytes")))
}
