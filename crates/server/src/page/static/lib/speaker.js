// Reads a reply aloud, a few sentences at a time, so that a long reply starts playing soon.

import { request } from './api.js';
import { markdown } from './markdown.js';

/** The length of a passage, in characters. A sentence longer than the maximum is split. */
const [MIN_CHARS, MAX_CHARS] = [150, 1000];

let context;
let speaking = new AbortController();

/** Call this from a user gesture: phones play sound only through an audio context that a gesture started. */
export function unlockAudio() {
  context ??= new AudioContext();
  context.resume();
}

export const stopSpeaking = () => speaking.abort();

export async function speak(text) {
  stopSpeaking();
  unlockAudio();
  const { signal } = (speaking = new AbortController());
  let playing;
  for (const input of passages(text)) {
    const response = await request('POST', '/v1/audio/speech', { json: { input }, signal });
    const sound = await context.decodeAudioData(await response.arrayBuffer());
    await playing;
    if (signal.aborted) return;
    playing = play(sound, signal);
  }
}

function play(buffer, signal) {
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(context.destination);
  source.start();
  signal.addEventListener('abort', () => source.stop());
  return new Promise((resolve) => source.addEventListener('ended', resolve));
}

/** Splits a reply into passages to speak, without Markdown syntax or code blocks. */
function passages(text) {
  const prose = markdown(text);
  prose.querySelectorAll('.code').forEach((block) => block.remove());
  prose.querySelectorAll('br').forEach((each) => each.replaceWith('\n'));
  const found = [''];
  for (const sentence of prose.textContent.split(/(?<=[.!?]\s|[。！？\n])/)) {
    for (const piece of sentence.match(new RegExp(`[^]{1,${MAX_CHARS}}`, 'gu')) ?? []) {
      if (found.at(-1).length >= MIN_CHARS) found.push('');
      found[found.length - 1] += piece;
    }
  }
  return found.map((each) => each.trim()).filter((each) => /[\p{L}\p{N}]/u.test(each));
}
