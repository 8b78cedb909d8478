//! A program that speaks, such as Piper: text to its standard input, audio from its output.

use std::{io::ErrorKind, process::Stdio, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    Audio, MOST_AUDIO_BYTES, Utterance,
    ports::{ChatModel, Fault, ModelError, Profile},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    audio,
    audio::{AudioError, Sound},
    mcp::inherited_variables,
};
const LAST_WORDS_BYTES: usize = 400;
/// The rate of OpenAI's format `pcm`, which has no header to tell it.
const PCM_RATE: u32 = 24_000;

#[derive(PartialEq)]
pub struct Voice {
    pub command: String,
    pub args: Vec<String>,
    pub timeout: Duration,
}

impl Voice {
    async fn say(&self, Utterance { text, options }: &Utterance) -> Result<Audio, ModelError> {
        let refuse = |param: &str, why| {
            Err(ModelError::new(Fault::Rejected { param: Some(param.into()) }, why))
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
            ModelError::new(Fault::TimedOut, why)
        })??;
        let rewritten = spawn_blocking(move || rewrite(output, is_pcm)).await;
        let rewritten = rewritten.unwrap_or_else(|_| Err(AudioError::Damaged("unreadable".into())));
        rewritten.map_err(|why| {
            self.fault(format!("must write audio to standard output, and what it wrote {why}"))
        })
    }

    async fn run(&self, text: &str) -> Result<Vec<u8>, ModelError> {
        let mut command = Command::new(&self.command);
        command.args(&self.args).env_clear().envs(inherited_variables()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => self.fault("was not found; check PATH".into()),
            _ => self.fault(format!("cannot be run: {error}")),
        })?;
        let group = Group(child.id());
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all three are piped")
        };
        let write = async move {
            // One that stops reading is judged by its exit and its output.
            let _ = stdin.write_all(format!("{text}\n").as_bytes()).await;
            Ok(())
        };
        let read = async {
            let mut output = Vec::new();
            match stdout.take(MOST_AUDIO_BYTES as u64 + 1).read_to_end(&mut output).await {
                Ok(..=MOST_AUDIO_BYTES) => Ok(output),
                Ok(_) => Err(self.fault(format!("wrote more than {MOST_AUDIO_BYTES} bytes"))),
                Err(error) => Err(self.fault(format!("cannot be read from: {error}"))),
            }
        };
        let end = async {
            let status = child.wait().await;
            // What it has left running would keep the pipes open.
            drop(group);
            Ok(status)
        };
        let ((), output, said, status) =
            tokio::try_join!(write, read, last_words(stderr).map(Ok), end)?;
        match status {
            Ok(status) if status.success() => Ok(output),
            Ok(status) => Err(self.fault(format!("failed ({status}). It last wrote: {said}"))),
            Err(error) => Err(self.fault(format!("cannot be waited for: {error}"))),
        }
    }

    fn fault(&self, why: String) -> ModelError {
        ModelError::new(Fault::Misconfigured, format!("runs `{}`, which {why}", self.command))
    }
}

impl ChatModel for Voice {
    fn profile(&self) -> LocalBoxFuture<'_, Result<Profile, ModelError>> {
        let name = std::path::Path::new(&self.command).file_name().unwrap_or_default();
        let profile = Profile { model: name.to_string_lossy().into(), ..Profile::default() };
        async { Ok(profile) }.boxed_local()
    }

    fn speak<'a>(
        &'a self,
        utterance: &'a Utterance,
    ) -> LocalBoxFuture<'a, Result<Audio, ModelError>> {
        self.say(utterance).boxed_local()
    }
}

/// Ends all that a program has started. It may be a shell's pipeline.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(leader) = self.0 {
            use nix::{sys::signal, unistd::Pid};
            let _ = signal::killpg(Pid::from_raw(leader as i32), signal::SIGKILL);
        }
    }
}

async fn last_words(mut pipe: impl AsyncRead + Unpin) -> String {
    let mut tail = Vec::with_capacity(4096);
    while let Ok(1..) = pipe.read_buf(&mut tail).await {
        tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
    }
    String::from_utf8_lossy(&tail).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A program that writes to a pipe cannot go back to put the length in its header.
fn rewrite(output: Vec<u8>, is_pcm: bool) -> Result<Audio, AudioError> {
    let mut sound = Sound::open(output.into(), is_pcm.then_some(PCM_RATE))?;
    let (mut pcm, mut samples) = (Vec::new(), Vec::new());
    while pcm.len() < MOST_AUDIO_BYTES {
        sound.fill(&mut samples, sound.rate as usize)?;
        if samples.is_empty() {
            let (content_type, bytes) = if is_pcm {
                ("audio/pcm", pcm)
            } else {
                ("audio/wav", audio::wav(sound.rate, &pcm))
            };
            return Ok(Audio { content_type: content_type.into(), bytes });
        }
        audio::write_pcm(&samples, &mut pcm);
        samples.clear();
    }
    Err(AudioError::Damaged(format!("it unpacks to more than {MOST_AUDIO_BYTES} bytes")))
}
