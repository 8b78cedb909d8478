//! Writes samples as 16-bit PCM and as WAV.

/// Appends samples as 16 bits each, low byte first.
pub fn write_pcm(samples: &[f32], bytes: &mut Vec<u8>) {
    bytes.extend(samples.iter().flat_map(|sample| ((sample * 32768.0) as i16).to_le_bytes()));
}

/// Makes a mono WAV file from what `write_pcm` wrote.
pub fn wav(rate: u32, pcm: &[u8]) -> Vec<u8> {
    let length = pcm.len() as u32;
    let (plain_mono, frame_and_bits) = ([1, 0, 1, 0], [2, 0, 16, 0]);
    let parts: [&[u8]; 11] = [
        b"RIFF",
        &(length + 36).to_le_bytes(),
        b"WAVEfmt ",
        &16u32.to_le_bytes(),
        &plain_mono,
        &rate.to_le_bytes(),
        &(rate * 2).to_le_bytes(),
        &frame_and_bits,
        b"data",
        &length.to_le_bytes(),
        pcm,
    ];
    parts.concat()
}
