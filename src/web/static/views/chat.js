// The chat view: past conversations, the one that is open, and the box to type in.

import { filePath, get, request, settings } from '../lib/api.js';
import { h, icon, show } from '../lib/dom.js';
import { chooser } from '../lib/files.js';
import { when } from '../lib/format.js';
import { button, empty, header, iconButton, live, report, select } from '../lib/widgets.js';
import { Conversation } from './conversation.js';

const OPENERS = ['Remember that I prefer metric units.', 'What do you know about me?', 'Plot the first 50 primes.'];
/** Within this of the end, the log follows what is written. */
const NEAR_END_PX = 120;

let open = new Conversation();
let draft = '';

function switchTo(id) {
  open.close();
  const opened = (open = new Conversation());
  if (!id) return;
  opened.id = id;
  const load = ({ data }) => opened.load(id, data.find((each) => each.id === id)?.turns);
  get('/api/conversations').then(load).catch(report);
}

export function chat({ id, signal }) {
  if (id && id !== open.id) switchTo(id === 'new' ? null : id);
  const model = modelPicker();
  const box = composer((content) => {
    open.say(content, () => model.value);
    scroller.scrollTop = scroller.scrollHeight;
  });
  const welcome = h('.welcome', h('h2', 'What shall we work on?'),
    h('p.quiet', 'It remembers what you tell it, and can run code on your files. Pick a swarm above to have several agents vote.'),
    h('.row', OPENERS.map((text) => button('.chip', text, () => box.fill(text)))));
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
  open.onchange = () => {
    update();
    if (!open.isBusy) past.refresh();
  };
  update();
  keepAtEnd(scroller, open.element, signal);
  signal.addEventListener('abort', () => (open.onchange = () => {}));
  return [side, h('.talk', header('Chat', model, toggle), scroller, box)];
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

/** A chat works in the folder of the active project, if there is one. */
async function upload(file) {
  const { data } = await get('/api/projects', { archived: 'false', limit: 1000 });
  const project = data.find(({ active, user }) => active && (user ?? '') === settings.user.get())?.id;
  await request('PUT', filePath(file.name), { query: { project }, body: file });
}

function composer(say) {
  const input = h('textarea', { rows: 1, placeholder: 'Message', 'aria-label': 'Message', oninput: () => (draft = input.value) }, draft);
  const [uploads, attached] = [h('.row'), new Map()];
  const attach = async (files) => {
    for (const file of files) {
      const chip = h('span.chip', { 'aria-busy': 'true' }, file.name);
      uploads.append(chip);
      attached.set(chip, upload(file).then(() => ((chip.ariaBusy = null), file.name), (error) => (chip.remove(), report(error))));
    }
  };
  const submit = async () => {
    const names = (await Promise.all(attached.values())).filter(Boolean);
    const text = [input.value.trim(), names.length && `(Uploaded to the workspace: ${names.join(', ')})`].filter(Boolean).join('\n\n');
    if (!text || open.isBusy) return;
    input.value = draft = '';
    attached.clear();
    show(uploads);
    say(text);
  };
  const [send, stop] = [iconButton('send', 'Send', submit), iconButton('stop', 'Stop', () => open.stop())];
  [send, stop].forEach((each) => each.classList.add('primary'));
  input.addEventListener('keydown', (event) => {
    if (event.key === 'Escape') open.stop();
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  });
  const ondrop = (event) => event.dataTransfer.files.length && (event.preventDefault(), attach(event.dataTransfer.files));
  const element = h('.composer', { ondrop, ondragover: (event) => event.preventDefault() }, uploads,
    h('.line', chooser(iconButton('plus', 'Upload files', () => {}), attach), input, send, stop));
  if (matchMedia('(pointer: fine)').matches) queueMicrotask(() => input.focus());
  return Object.assign(element, {
    fill(text) {
      input.value = draft = text;
      input.focus();
    },
    update() {
      if ([send, stop].includes(document.activeElement)) input.focus();
      [send.hidden, stop.hidden] = [open.isBusy, !open.isBusy];
    },
  });
}
