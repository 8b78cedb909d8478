//! Reads the audio packets of a file, and explains why a file has none.

use std::{
    io::{Cursor, ErrorKind},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use symphonia::core::{
    codecs::audio::AudioCodecParameters,
    errors::Error,
    formats::{FormatReader, TrackType, probe::Hint},
    io::MediaSourceStream,
    packet::Packet,
};

use super::error::AudioError;

const RATES: RangeInclusive<u32> = 1000..=768_000;
/// A WAV header written to a pipe promises about 2 GB. No upload has this many real samples.
const STREAMING_FRAME_COUNT: u64 = 1 << 27;
/// A file with no audio that is larger than this holds more than its header.
const MAX_HEADER_BYTES: usize = 16 << 10;

pub(super) struct Container {
    reader: Box<dyn FormatReader>,
    track: u32,
    pub codec: AudioCodecParameters,
    pub rate: u32,
    /// The frames that the header promises, in a format where that can be trusted.
    declared_frames: Option<u64>,
}

impl Container {
    pub fn open(bytes: Arc<[u8]>) -> Result<Self, AudioError> {
        check_signature(&bytes)?;
        let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
        let reader = symphonia::default::get_probe()
            .probe(&Hint::new(), stream, Default::default(), Default::default())
            .map_err(audio_error)?;
        let no_audio = || AudioError::Unsupported("a file with no audio track".into());
        let track = reader.default_track(TrackType::Audio).ok_or_else(no_audio)?;
        let codec = track.codec_params.as_ref().and_then(|codec| codec.audio());
        let codec = codec.ok_or_else(no_audio)?.clone();
        let rate = codec.sample_rate.unwrap_or_default();
        if !RATES.contains(&rate) {
            return Err(AudioError::Damaged(format!("it claims a sample rate of {rate} Hz")));
        }
        let is_exact = matches!(reader.format_info().short_name, "wave" | "flac");
        let declared_frames =
            track.num_frames.filter(|frames| is_exact && *frames < STREAMING_FRAME_COUNT);
        Ok(Self { track: track.id, codec, rate, declared_frames, reader })
    }

    pub fn next_packet(&mut self) -> Result<Option<Packet>, AudioError> {
        loop {
            return match self.reader.next_packet() {
                Ok(Some(packet)) if packet.track_id != self.track => continue,
                // A file that was written as a stream ends with an empty packet.
                Ok(Some(packet)) if packet.data.is_empty() && packet.dur.get() > 0 => Ok(None),
                Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
                packet => packet.map_err(audio_error),
            };
        }
    }
}

/// Whether the file starts like one that `measure` can read.
pub fn is_measurable(bytes: Arc<[u8]>) -> bool {
    !matches!(Container::open(bytes), Err(AudioError::Unsupported(_) | AudioError::Damaged(_)))
}

/// Returns a file's length in seconds, from its packets. It decodes none, and reads no further than
/// `longest`.
pub fn measure(bytes: Arc<[u8]>, longest: Duration) -> Result<f64, AudioError> {
    let size = bytes.len();
    let (mut container, mut frames) = (Container::open(bytes)?, 0u64);
    let rate = f64::from(container.rate);
    let seconds = |frames: u64| frames as f64 / rate;
    while let Some(packet) = container.next_packet()? {
        frames = frames.saturating_add(packet.block_dur().get());
        if seconds(frames) > longest.as_secs_f64() {
            return Err(AudioError::TooLong(longest));
        }
    }
    match container.declared_frames.map(seconds) {
        Some(declared_frames) if declared_frames - seconds(frames) > 0.25 => {
            Err(AudioError::Damaged(format!(
                "its header promises {declared_frames:.1} s, and only {:.1} s are there",
                seconds(frames)
            )))
        }
        _ if frames == 0 && size > MAX_HEADER_BYTES => {
            Err(AudioError::Damaged("no audio follows its header".into()))
        }
        _ => Ok(seconds(frames)),
    }
}

/// Refuses unknown formats before probing, because the probe would search any bytes for an MP3
/// frame, and find one in most.
fn check_signature(bytes: &[u8]) -> Result<(), AudioError> {
    let is = |at: usize, mark: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(mark));
    // An MP3 may begin with padding.
    let kind = match bytes[bytes.iter().take_while(|byte| **byte == 0).count()..] {
        _ if bytes.is_empty() => return Err(AudioError::Empty),
        _ if is(0, b"RIFF") && is(8, b"WAVE") => return Ok(()),
        _ if is(0, b"fLaC") || is(0, b"OggS") || is(0, b"ID3") => return Ok(()),
        _ if is(4, b"ftyp") => "MP4 or M4A",
        [0xff, second, ..] if second & 0xf6 == 0xf0 => "AAC",
        [0xff, second, ..] if second & 0xe0 == 0xe0 => return Ok(()),
        [0x1a, 0x45, 0xdf, 0xa3, ..] => "WebM or Matroska",
        _ if is(0, b"FORM") => "AIFF",
        _ => "not audio of a known format",
    };
    Err(AudioError::Unsupported(kind.into()))
}

pub(super) fn audio_error(error: Error) -> AudioError {
    match error {
        Error::IoError(_) => AudioError::Damaged("it is cut short".into()),
        Error::Unsupported(why) if why.contains("probe") => {
            AudioError::Damaged("no audio follows its first bytes".into())
        }
        Error::Unsupported(why) => {
            AudioError::Unsupported(format!("of a kind that cannot be read ({why})"))
        }
        Error::ResetRequired => AudioError::Unsupported("a chain of several Ogg streams".into()),
        other => AudioError::Damaged(other.to_string()),
    }
}
