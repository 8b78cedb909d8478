// The box to type a message in, with the files that go with it.

import { filePath, get, request, settings } from '../lib/api.js';
import { h, icon, show } from '../lib/dom.js';
import { chooser } from '../lib/files.js';
import { button, iconButton } from '../lib/widgets.js';

/** Says whether the user let it go ahead. A chat works in the folder of the active project, if there is one. */
async function upload(files) {
  const projects = await get('/api/projects', { archived: 'false', limit: 1000 });
  const project = projects.data.find(({ active, user }) => active && (user ?? '') === settings.user.get())?.id;
  const there = (await get('/api/files', { project })).data.filter(({ path }) => files.has(path));
  if (there.length && !confirm(`Replace ${there.map(({ path }) => path).join(', ')} in the workspace?`)) return false;
  for (const [name, body] of files) await request('PUT', filePath(name), { query: { project }, body });
  return true;
}

/** `say` gets each message. Files are uploaded when it is sent. */
export function composer(conversation, say) {
  const input = h('textarea', { rows: 1, placeholder: 'Message', 'aria-label': 'Message', oninput: () => settings.draft.set(input.value) }, settings.draft.get());
  const [chips, attached] = [h('.row'), new Map()];
  const chip = (name) => Object.assign(button('.chip', [name, icon('close')], () => (attached.delete(name), attach([]), input.focus())), { ariaLabel: `Remove ${name}` });
  const attach = (files) => {
    for (const file of files) attached.set(file.name, file);
    show(chips, [...attached.keys()].map(chip));
  };
  const type = (text) => settings.draft.set((input.value = text));
  const submit = async () => {
    const files = new Map(attached);
    if (conversation.isBusy || !(input.value.trim() || files.size)) return;
    if (files.size && !(await upload(files))) return;
    const text = [input.value.trim(), files.size && `(Uploaded to the workspace: ${[...files.keys()].join(', ')})`].filter(Boolean).join('\n\n');
    type('');
    files.forEach((_, name) => attached.delete(name));
    attach([]);
    say(text);
  };
  const [send, stop] = [iconButton('send', 'Send', submit), iconButton('stop', 'Stop', () => conversation.stop())];
  [send, stop].forEach((each) => each.classList.add('primary'));
  input.addEventListener('keydown', (event) => {
    if (event.key === 'Escape') conversation.stop();
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send.click();
  });
  const ondrop = (event) => event.dataTransfer.files.length && (event.preventDefault(), attach(event.dataTransfer.files));
  const element = h('.composer', { ondrop, ondragover: (event) => event.preventDefault() }, chips,
    h('.line', chooser(iconButton('plus', 'Upload files', () => {}), attach), input, send, stop));
  if (matchMedia('(pointer: fine)').matches) queueMicrotask(() => input.focus());
  return Object.assign(element, {
    fill(text) {
      type(text);
      input.focus();
    },
    update() {
      if ([send, stop].includes(document.activeElement)) input.focus();
      [send.hidden, stop.hidden] = [conversation.isBusy, !conversation.isBusy];
    },
  });
}
