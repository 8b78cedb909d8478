// Showing and downloading workspace files. They need the API key, so they are fetched and not
// linked.

import { get, request } from './api.js';
import { h } from './dom.js';
import { bytes } from './format.js';
import { button, report } from './widgets.js';

const IMAGES = { png: 'png', jpg: 'jpeg', jpeg: 'jpeg', gif: 'gif', webp: 'webp', svg: 'svg+xml' };
const MAX_PREVIEW_BYTES = 20e6;
const MAX_SHOWN = 12;
const REVOKE_AFTER_MS = 60_000;

async function fetched(path, type) {
  const blob = await (await request('GET', path)).blob();
  return blob.slice(0, blob.size, type);
}

export async function download(path, name) {
  const href = URL.createObjectURL(await fetched(path, 'application/octet-stream'));
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_AFTER_MS);
  h('a', { href, download: name }).click();
}

export function dataUrl(blob) {
  const reader = new FileReader();
  reader.readAsDataURL(blob);
  return new Promise((resolve, reject) => Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) }));
}

/**
 * Shows an image by a `data:` URL. With a `blob:` URL, an SVG opened in a tab would have the page's origin and could
 * read the key.
 */
function picture({ path, url }, type) {
  const image = h('img', { alt: path });
  fetched(url, `image/${type}`).then(dataUrl).then((src) => (image.src = src), () => image.remove());
  return image;
}

/** Shows download buttons and image previews for files, each of which is `{path, size, url}`. */
export function artifacts(files = []) {
  const typeOf = (file) => file.size <= MAX_PREVIEW_BYTES && IMAGES[file.path.split('.').pop().toLowerCase()];
  const pictures = files.filter((file) => typeof typeOf(file) === 'string').slice(0, MAX_SHOWN);
  const chip = ({ path, size, url }) => button('.chip', [path, h('small', bytes(size))], () => download(url, path.split('/').pop()));
  return files.length > 0 && h('.artifacts', pictures.map((file) => picture(file, typeOf(file))), h('.row', files.map(chip)));
}

/**
 * Shows a run's artifacts. An admin gets only the names of those in another key's workspace, because their URLs would
 * resolve in the admin's own.
 */
export function artifactsOf({ key, artifacts: files = [] }) {
  if (files.every(({ url }) => /\?(run|project)=/.test(url))) return artifacts(files);
  const element = h('div');
  const names = h('p.quiet', `In a workspace of the key ${key}: ${files.map(({ path }) => path).join(', ')}`);
  get('/api/status').then((own) => element.append(own.key === key ? artifacts(files) : names), report);
  return element;
}

/** Makes `element` open a file chooser, and passes the chosen files to `take`. */
export function chooser(element, take) {
  const input = h('input', { type: 'file', multiple: true, hidden: true });
  input.addEventListener('change', () => {
    take([...input.files]);
    input.value = '';
  });
  element.addEventListener('click', () => input.click());
  return [element, input];
}

/** A field for the encoding of the text files that are uploaded next. */
export const encodingField = () => h('input.encoding', { placeholder: 'Text encoding, if not UTF-8', 'aria-label': 'Text encoding', title: 'Such as windows-1251 or shift_jis' });

const ID_PREFIX = 'file-';

/** Returns the message part that attaches a workspace file. Only a `data:` URL can name an encoding. */
export async function filePart(path, file, encoding) {
  if (encoding) {
    const base64 = (await dataUrl(file)).split(',').pop();
    return { type: 'file', file: { filename: path, file_data: `data:application/octet-stream;charset=${encoding};base64,${base64}` } };
  }
  const base64 = btoa(String.fromCharCode(...new TextEncoder().encode(path)));
  return { type: 'file', file: { filename: path, file_id: ID_PREFIX + base64.replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '') } };
}

/** Turns a part of a stored message into the form that a chat request takes. */
export function asRequestPart(part) {
  const { name, source } = part.file ?? {};
  return source ? { type: 'file', file: { filename: name, file_id: source.id, file_data: source.url } } : part;
}
