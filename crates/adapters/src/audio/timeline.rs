//! Measures the length of a WebM, Matroska, MP4 or M4A file. Only a model server can decode these,
//! but their packets tell how much it will bill.

use std::{io::Cursor, sync::Arc};

use symphonia::core::{
    codecs::audio::{
        AudioCodecParameters,
        well_known::{CODEC_ID_AAC, CODEC_ID_OPUS},
    },
    errors::Error,
    formats::probe::Hint,
    io::MediaSourceStream,
};

const MATROSKA_SIGNATURE: [u8; 4] = [0x1a, 0x45, 0xdf, 0xa3];
const AAC_SAMPLES_PER_PACKET: f64 = 1024.0;

/// What the packets of one audio track add up to, in seconds.
struct Track {
    id: u32,
    codec: AudioCodecParameters,
    seconds_per_tick: f64,
    last_end: f64,
    decoded: f64,
}

/// The length in seconds of the longest audio track, or `None` if the file is of another format or
/// cannot be read to its end. A browser's recording has no length in its header, and a header can
/// be wrong, so this goes by the packets.
pub fn measure_timeline(bytes: Arc<[u8]>) -> Option<f64> {
    if !bytes.starts_with(&MATROSKA_SIGNATURE) && bytes.get(4..8) != Some(b"ftyp") {
        return None;
    }
    let size = bytes.len();
    let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
    let mut reader = symphonia::default::get_probe()
        .probe(&Hint::new(), stream, Default::default(), Default::default())
        .ok()?;
    let audio = reader.tracks().iter().filter_map(|track| {
        let (codec, base) = (track.codec_params.as_ref()?.audio()?.clone(), track.time_base?);
        let seconds_per_tick = f64::from(base.numer.get()) / f64::from(base.denom.get());
        Some(Track { id: track.id, codec, seconds_per_tick, last_end: 0.0, decoded: 0.0 })
    });
    let (mut tracks, mut unread): (Vec<_>, _) = (audio.collect(), size);
    let is_stream = reader.format_info().short_name == "matroska";
    loop {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            // A recording that was written as a stream just stops.
            Err(Error::IoError(_)) if is_stream => break,
            Err(_) => return None,
        };
        // A forged index can list the same bytes without end.
        unread = unread.checked_sub(packet.data.len().max(1))?;
        if let Some(track) = tracks.iter_mut().find(|track| track.id == packet.track_id) {
            let end = packet.pts.get() as f64 + packet.dur.get() as f64;
            track.last_end = track.last_end.max(end * track.seconds_per_tick);
            track.decoded += decoded_seconds(&track.codec, &packet.data).unwrap_or_default();
        }
    }
    let lengths = tracks.iter().map(|track| track.last_end.max(track.decoded));
    lengths.reduce(f64::max).filter(|seconds| *seconds > 0.0)
}

/// Returns how many seconds a packet decodes to, whatever its timestamp says.
fn decoded_seconds(codec: &AudioCodecParameters, packet: &[u8]) -> Option<f64> {
    match codec.codec {
        CODEC_ID_AAC => codec
            .sample_rate
            .filter(|rate| *rate > 0)
            .map(|rate| AAC_SAMPLES_PER_PACKET / f64::from(rate)),
        CODEC_ID_OPUS => opus_seconds(packet),
        _ => None,
    }
}

/// The first byte of an Opus packet gives the length of its frames, and how to count them.
fn opus_seconds(packet: &[u8]) -> Option<f64> {
    let first = *packet.first()?;
    let configuration = usize::from(first >> 3);
    let frame_millis = match configuration {
        0..12 => [10.0, 20.0, 40.0, 60.0][configuration % 4],
        12..16 => [10.0, 20.0][configuration % 2],
        _ => [2.5, 5.0, 10.0, 20.0][configuration % 4],
    };
    let frames = match first & 0b11 {
        0 => 1,
        1 | 2 => 2,
        _ => packet.get(1)? & 0b11_1111,
    };
    Some(frame_millis * f64::from(frames) / 1000.0)
}
