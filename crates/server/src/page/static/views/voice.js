// The chat's two buttons for voice. Each is hidden unless the server can do its part.

import { request, settings } from '../lib/api.js';
import { h, icon } from '../lib/dom.js';
import { record } from '../lib/microphone.js';
import { hush, wake } from '../lib/speaker.js';
import { iconButton, report, toast } from '../lib/widgets.js';

/** A shorter press is a tap, after which it records until the next. */
const HOLD_MS = 500;
/** That is 10 MB of WAV. */
const LONGEST_MS = 5 * 60_000;

/** Hold it and talk, or tap it to start and to stop. `hear` gets the words, and `tell` what it is doing. */
export function talkButton({ media, signal, hear, tell }) {
  const element = h('button.round.talk-button', { type: 'button', hidden: true, 'aria-label': 'Talk', 'aria-pressed': 'false', title: 'Hold to talk, or tap to start and stop' }, icon('microphone'));
  let recording = null;

  const start = async () => {
    hush();
    element.ariaBusy = 'true';
    const finish = await record().catch(report);
    element.ariaBusy = null;
    if (!finish) return;
    recording = { finish, since: performance.now(), timer: setTimeout(stop, LONGEST_MS) };
    element.ariaPressed = 'true';
    tell('Listening…');
    if (signal.aborted) cancel();
  };
  const release = () => {
    const { finish, timer } = recording;
    clearTimeout(timer);
    [recording, element.ariaPressed] = [null, 'false'];
    tell('');
    return finish();
  };
  const cancel = () => recording && release();
  const stop = async () => {
    const file = release();
    element.ariaBusy = 'true';
    tell('Transcribing…');
    await transcribe(file, signal).then((text) => (text ? hear(text) : toast('Nothing was heard.', 'warn'))).catch(report);
    element.ariaBusy = null;
    tell('');
  };
  const toggle = () => element.ariaBusy || (recording ? stop() : start());

  element.addEventListener('pointerdown', (event) => {
    if (event.button) return;
    element.setPointerCapture(event.pointerId);
    toggle();
  });
  for (const name of ['pointerup', 'pointercancel']) element.addEventListener(name, () => recording && performance.now() - recording.since > HOLD_MS && stop());
  // A keyboard or a screen reader clicks without a pointer.
  element.addEventListener('click', (event) => event.detail || event.pointerType || toggle());
  element.addEventListener('contextmenu', (event) => event.preventDefault());
  addEventListener('keydown', ({ key }) => key === 'Escape' && cancel(), { signal });
  signal.addEventListener('abort', cancel);
  media.then(({ transcription }) => (element.hidden = !transcription));
  return element;
}

async function transcribe(recorded, signal) {
  const [file, body] = [await recorded, new FormData()];
  if (!file) return '';
  body.set('file', file, 'speech.wav');
  return (await (await request('POST', '/v1/audio/transcriptions', { body, signal })).json()).text.trim();
}

/** Its `isOn` says whether replies are to be spoken. */
export function aloudButton(media, signal) {
  const isOn = () => !element.hidden && Boolean(settings.aloud.get());
  const element = iconButton('speaker', 'Speak replies', () => {
    settings.aloud.set(isOn() ? '' : 'on');
    element.ariaPressed = isOn();
    (isOn() ? wake : hush)();
  });
  element.classList.add('aloud');
  for (const name of ['pointerup', 'keydown']) addEventListener(name, ({ key }) => (key === 'Escape' ? hush() : isOn() && wake()), { signal });
  signal.addEventListener('abort', hush);
  media.then(({ speech }) => {
    element.hidden = !speech;
    element.ariaPressed = isOn();
  });
  return Object.assign(element, { hidden: true, isOn });
}
