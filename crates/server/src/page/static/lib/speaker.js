// Reading a reply aloud, a few sentences at a time, so that a long one starts soon.

import { request } from './api.js';
import { markdown } from './markdown.js';

/** In characters. A sentence that is longer than the most is cut. */
const [ENOUGH, MOST] = [150, 1000];

let context;
let speaking = new AbortController();

/** A phone plays sound only through a context that was started by a press. */
export function wake() {
  context ??= new AudioContext();
  context.resume();
}

export const hush = () => speaking.abort();

export async function speak(text) {
  hush();
  wake();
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

/** Without Markdown's marks, and without blocks of code. */
function passages(text) {
  const prose = markdown(text);
  prose.querySelectorAll('.code').forEach((block) => block.remove());
  prose.querySelectorAll('br').forEach((each) => each.replaceWith('\n'));
  const found = [''];
  for (const sentence of prose.textContent.split(/(?<=[.!?]\s|[。！？\n])/)) {
    for (const piece of sentence.match(new RegExp(`[^]{1,${MOST}}`, 'gu')) ?? []) {
      if (found.at(-1).length >= ENOUGH) found.push('');
      found[found.length - 1] += piece;
    }
  }
  return found.map((each) => each.trim()).filter((each) => /[\p{L}\p{N}]/u.test(each));
}
