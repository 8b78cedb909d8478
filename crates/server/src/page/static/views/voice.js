// The chat's buttons for dictation and for spoken replies. Each is hidden unless the server
// supports it.

import { request, settings } from '../lib/api.js';
import { h, icon } from '../lib/dom.js';
import { record } from '../lib/microphone.js';
import { stopSpeaking, unlockAudio } from '../lib/speaker.js';
import { iconButton, report, toast } from '../lib/widgets.js';

/** A shorter press counts as a tap, which records until the next tap. */
const HOLD_MS = 500;
/** A recording of this length is 10 MB of WAV. */
const MAX_RECORDING_MS = 5 * 60_000;

/**
 * The user holds this button to talk, or taps it to start and stop. `onText` receives the transcript, and `onStatus` a
 * status line.
 */
export function talkButton({ media, signal, onText, onStatus }) {
  const element = h('button.round.talk-button', { type: 'button', hidden: true, 'aria-label': 'Talk', 'aria-pressed': 'false', title: 'Hold to talk, or tap to start and stop' }, icon('microphone'));
  let recording = null;

  const start = async () => {
    stopSpeaking();
    element.ariaBusy = 'true';
    const finish = await record().catch(report);
    element.ariaBusy = null;
    if (!finish) return;
    recording = { finish, since: performance.now(), timer: setTimeout(stop, MAX_RECORDING_MS) };
    element.ariaPressed = 'true';
    onStatus('Listening…');
    if (signal.aborted) cancel();
  };
  const release = () => {
    const { finish, timer } = recording;
    clearTimeout(timer);
    [recording, element.ariaPressed] = [null, 'false'];
    onStatus('');
    return finish();
  };
  const cancel = () => recording && release();
  const stop = async () => {
    const file = release();
    element.ariaBusy = 'true';
    onStatus('Transcribing…');
    await transcribe(file, signal).then((text) => (text ? onText(text) : toast('Nothing was heard.', 'warn'))).catch(report);
    element.ariaBusy = null;
    onStatus('');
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

/** Returns a toggle button whose `isOn` method says whether replies should be spoken. */
export function aloudButton(media, signal) {
  const isOn = () => !element.hidden && Boolean(settings.aloud.get());
  const element = iconButton('speaker', 'Speak replies', () => {
    settings.aloud.set(isOn() ? '' : 'on');
    element.ariaPressed = isOn();
    (isOn() ? unlockAudio : stopSpeaking)();
  });
  element.classList.add('aloud');
  for (const name of ['pointerup', 'keydown']) addEventListener(name, ({ key }) => (key === 'Escape' ? stopSpeaking() : isOn() && unlockAudio()), { signal });
  signal.addEventListener('abort', stopSpeaking);
  media.then(({ speech }) => {
    element.hidden = !speech;
    element.ariaPressed = isOn();
  });
  return Object.assign(element, { hidden: true, isOn });
}
