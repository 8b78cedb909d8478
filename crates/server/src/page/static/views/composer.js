// The box in which the user types a message and attaches files.

import { filePath, get, request, settings } from '../lib/api.js';
import { h, icon, show } from '../lib/dom.js';
import { chooser, encodingField, filePart } from '../lib/files.js';
import { imagePart } from '../lib/pictures.js';
import { button, iconButton } from '../lib/widgets.js';
import { talkButton } from './voice.js';

/**
 * Uploads files to the chat's workspace, which is the active project's folder if there is one. Returns false if the
 * user declines to overwrite a file.
 */
async function upload(files) {
  const projects = await get('/api/projects', { archived: 'false', limit: 1000 });
  const project = projects.data.find(({ active, user }) => active && (user ?? '') === settings.user.get())?.id;
  const there = (await get('/api/files', { project })).data.filter(({ path }) => files.has(path));
  if (there.length && !confirm(`Replace ${there.map(({ path }) => path).join(', ')} in the workspace?`)) return false;
  for (const [name, body] of files) await request('PUT', filePath(name), { query: { project }, body });
  return true;
}

/**
 * `say` receives each message. Attached files are uploaded on sending. Documents also go into the message, and so do
 * pictures if the server has a vision model.
 */
export function composer(conversation, { media, signal }, say) {
  const input = h('textarea', { rows: 1, placeholder: 'Message', 'aria-label': 'Message', oninput: () => settings.draft.set(input.value) }, settings.draft.get());
  const [chips, attached, encoding] = [h('.row'), new Map(), encodingField()];
  const documentsIn = (files) => [...files].filter(([, file]) => !/^(image|audio|video)\//.test(file.type));
  const chip = (name) => Object.assign(button('.chip', [name, icon('close')], () => (attached.delete(name), attach([]), input.focus())), { ariaLabel: `Remove ${name}` });
  const attach = (files) => {
    for (const file of files) attached.set(file.name, file);
    show(chips, [...attached.keys()].map(chip), documentsIn(attached).length > 0 && encoding);
  };
  const type = (text) => settings.draft.set((input.value = text));
  const submit = async () => {
    const files = new Map(attached);
    if (conversation.isBusy || !(input.value.trim() || files.size)) return;
    if (files.size && !(await upload(files))) return;
    const images = files.size && (await media).vision ? (await Promise.all([...files.values()].map(imagePart))).filter(Boolean) : [];
    const documents = await Promise.all(documentsIn(files).map(([name, file]) => filePart(name, file, encoding.value.trim())));
    const parts = [...images, ...documents];
    const text = [input.value.trim(), files.size && `(Uploaded to the workspace: ${[...files.keys()].join(', ')})`].filter(Boolean).join('\n\n');
    type('');
    encoding.value = '';
    files.forEach((_, name) => attached.delete(name));
    attach([]);
    say(parts.length ? [{ type: 'text', text }, ...parts] : text);
  };
  const [send, stop] = [iconButton('send', 'Send', submit), iconButton('stop', 'Stop', () => conversation.stop())];
  [send, stop].forEach((each) => each.classList.add('primary'));
  input.addEventListener('keydown', (event) => {
    if (event.key === 'Escape') conversation.stop();
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send.click();
  });
  const onText = (words) => {
    // If the user had already typed something, it may be unfinished, so let them review before
    // sending.
    const typed = input.value.trim();
    type(typed ? `${typed} ${words}` : words);
    if (!typed) send.click();
  };
  const talk = talkButton({ media, signal, onText, onStatus: (doing) => (input.placeholder = doing || 'Message') });
  input.addEventListener('paste', (event) => {
    const { files, types } = event.clipboardData;
    if (!files.length || types.includes('text/plain')) return;
    event.preventDefault();
    // Pasted screenshots all have the same name, so make each name unique.
    attach([...files].map((file) => new File([file], file.name.replace(/^image\./, `image-${Date.now()}.`), file)));
  });
  const ondrop = (event) => event.dataTransfer.files.length && (event.preventDefault(), attach(event.dataTransfer.files));
  const element = h('.composer', { ondrop, ondragover: (event) => event.preventDefault() }, chips,
    h('.line', chooser(iconButton('plus', 'Upload files', () => {}), attach), input, talk, send, stop));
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
