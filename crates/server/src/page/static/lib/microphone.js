// Records speech as WAV. Each browser records in its own codec, which the server cannot decode.

const RATE = 16_000;
const DENIED = {
  NotAllowedError: 'The browser does not allow this page to use the microphone.',
  NotFoundError: 'There is no microphone.',
  NotReadableError: 'Another program holds the microphone.',
};

/**
 * Starts recording. Returns a function that releases the microphone and resolves to a WAV file, or to null if there was
 * no sound.
 */
export async function record() {
  if (!navigator.mediaDevices) throw new Error('The browser allows the microphone only over HTTPS, or on localhost.');
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => Promise.reject(new Error(DENIED[error.name] ?? error.message)));
  const [recorder, chunks] = [new MediaRecorder(stream), []];
  recorder.addEventListener('dataavailable', ({ data }) => chunks.push(data));
  const stopped = new Promise((resolve) => recorder.addEventListener('stop', resolve));
  recorder.start();
  return async () => {
    recorder.stop();
    stream.getTracks().forEach((track) => track.stop());
    await stopped;
    // Decoding converts to the context's rate. It fails on a recording of a few milliseconds.
    return new OfflineAudioContext(1, 1, RATE).decodeAudioData(await new Blob(chunks).arrayBuffer()).then(wav, () => null);
  };
}

function wav(sound) {
  const channels = Array.from({ length: sound.numberOfChannels }, (_, index) => sound.getChannelData(index));
  const mixed = (_, at) => channels.reduce((sum, channel) => sum + channel[at], 0) / channels.length;
  const samples = Int16Array.from(channels[0].map(mixed), (sample) => 32767 * Math.max(-1, Math.min(1, sample)));
  const [long, short] = [Uint32Array, Uint16Array].map((type) => (...values) => type.from(values));
  const format = [short(1, 1), long(RATE, 2 * RATE), short(2, 16)];
  return new Blob(['RIFF', long(36 + samples.byteLength), 'WAVEfmt ', long(16), ...format, 'data', long(samples.byteLength), samples], { type: 'audio/wav' });
}
