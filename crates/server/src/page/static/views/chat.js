// The chat view: the list of past conversations, the open conversation and the message box.

import { get, settings } from '../lib/api.js';
import { h, icon, show } from '../lib/dom.js';
import { when } from '../lib/format.js';
import { stopSpeaking, speak } from '../lib/speaker.js';
import { button, empty, header, iconButton, live, report, select } from '../lib/widgets.js';
import { composer } from './composer.js';
import { Conversation } from './conversation.js';
import { aloudButton } from './voice.js';

const SUGGESTIONS = ['Remember that I prefer metric units.', 'What do you know about me?', 'Plot the first 50 primes.'];
/** The log scrolls to follow new text while the user is within this distance of its end. */
const NEAR_END_PX = 120;

let open = new Conversation();

addEventListener('beforeunload', (event) => open.isBusy && event.preventDefault());

export function forgetChat() {
  switchTo(null);
  settings.draft.set('');
}

function switchTo(id) {
  open.close();
  const opened = (open = new Conversation());
  if (!id) return;
  opened.id = id;
  const load = ({ data }) => {
    // A link may name an earlier turn of a conversation, so find the conversation that contains it.
    const whole = data.find(({ turns }) => turns.some(({ run_id }) => run_id === id));
    return opened.load(whole?.id ?? id, whole?.turns);
  };
  get('/api/conversations').then(load).catch(report);
}

export function chat({ id, signal }) {
  const mayLeave = () => !open.isBusy || confirm('A reply is being written. Stop it, and leave this conversation?');
  if (id && id !== open.id && mayLeave()) switchTo(id === 'new' ? null : id);
  const model = modelPicker();
  const media = get('/api/status').then((status) => status.media, () => ({}));
  const aloud = aloudButton(media, signal);
  const box = composer(open, { media, signal }, (content) => {
    stopSpeaking();
    open.say(content, () => model.value);
    scroller.scrollTop = scroller.scrollHeight;
  });
  const welcome = h('.welcome', h('h2', 'What shall we work on?'),
    h('p.quiet', 'It remembers what you tell it, and can run code on your files. Pick a swarm above to have several agents vote.'),
    h('.row', SUGGESTIONS.map((text) => button('.chip', text, () => box.fill(text)))));
  const scroller = h('.scroller', welcome, open.element);
  const past = live(signal, async () => [(await get('/api/conversations')).data, open.id], pastList);
  const side = h('nav.past', { 'aria-label': 'Past conversations' }, h('a.button', { href: '#/chat/new' }, icon('plus'), 'New chat'), past);
  const toggle = iconButton('history', 'Past conversations', () => (toggle.ariaExpanded = side.classList.toggle('unfolded')));
  side.addEventListener('click', (event) => event.target.closest('a') && side.classList.remove('unfolded'));

  const update = () => {
    welcome.hidden = Boolean(open.id || open.messages.length);
    box.update();
    history.replaceState(null, '', open.id ? `#/chat/${open.id}` : '#/chat');
  };
  open.onchange = (reply) => {
    update();
    if (reply && aloud.isOn()) speak(reply).catch(report);
    if (!open.isBusy) past.refresh();
  };
  update();
  keepAtEnd(scroller, open.element, signal);
  signal.addEventListener('abort', () => (open.onchange = () => {}));
  return [side, h('.talk', header('Chat', model, aloud, toggle), scroller, box)];
}

function pastList([conversations, current]) {
  const link = ({ id, title, updated_at }) => h('a', { href: `#/chat/${id}`, 'aria-current': id === current && 'page' }, h('span', title || 'Untitled'), h('small', when(updated_at)));
  return conversations.length ? h('.links', conversations.map(link)) : empty('No conversations yet', 'Those of any client show here.');
}

function modelPicker() {
  const picker = select({ 'aria-label': 'Model', onchange: () => settings.model.set(picker.value) }, [settings.model.get() || 'ghost']);
  const fill = ({ data }) => show(picker, data.map(({ id }) => h('option', { selected: id === picker.value }, id)));
  get('/v1/models').then(fill, () => {});
  return picker;
}

function keepAtEnd(scroller, log, signal) {
  let height = 0;
  const observer = new ResizeObserver(() => {
    if (height - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX) scroller.scrollTop = scroller.scrollHeight;
    height = scroller.scrollHeight;
  });
  observer.observe(log);
  signal.addEventListener('abort', () => observer.disconnect());
}
