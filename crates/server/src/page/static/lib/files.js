// Files of a workspace. They need the key, so they are fetched, and not linked to.

import { get, request } from './api.js';
import { h } from './dom.js';
import { bytes } from './format.js';
import { button, report } from './widgets.js';

const IMAGES = { png: 'png', jpg: 'jpeg', jpeg: 'jpeg', gif: 'gif', webp: 'webp', svg: 'svg+xml' };
const LARGEST_SHOWN = 20e6;
const MOST_SHOWN = 12;
const KEPT_MS = 60_000;

async function fetched(path, type) {
  const blob = await (await request('GET', path)).blob();
  return blob.slice(0, blob.size, type);
}

export async function download(path, name) {
  const href = URL.createObjectURL(await fetched(path, 'application/octet-stream'));
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
  h('a', { href, download: name }).click();
}

export function dataUrl(blob) {
  const reader = new FileReader();
  reader.readAsDataURL(blob);
  return new Promise((resolve, reject) => Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) }));
}

/** A `blob:` URL would have the page's origin, so an SVG opened in a tab could read the key. */
function picture({ path, url }, type) {
  const image = h('img', { alt: path });
  fetched(url, `image/${type}`).then(dataUrl).then((src) => (image.src = src), () => image.remove());
  return image;
}

/** Each is `{path, size, url}`. */
export function artifacts(files = []) {
  const typeOf = (file) => file.size <= LARGEST_SHOWN && IMAGES[file.path.split('.').pop().toLowerCase()];
  const pictures = files.filter((file) => typeof typeOf(file) === 'string').slice(0, MOST_SHOWN);
  const chip = ({ path, size, url }) => button('.chip', [path, h('small', bytes(size))], () => download(url, path.split('/').pop()));
  return files.length > 0 && h('.artifacts', pictures.map((file) => picture(file, typeOf(file))), h('.row', files.map(chip)));
}

/** An admin sees the runs of other keys, but the same URL would give a file of its own workspace. */
export function artifactsOf({ key, artifacts: files = [] }) {
  if (files.every(({ url }) => /\?(run|project)=/.test(url))) return artifacts(files);
  const element = h('div');
  const names = h('p.quiet', `In a workspace of the key ${key}: ${files.map(({ path }) => path).join(', ')}`);
  get('/api/status').then((own) => element.append(own.key === key ? artifacts(files) : names), report);
  return element;
}

/** A button that has the user choose files, and gives them to `take`. */
export function chooser(element, take) {
  const input = h('input', { type: 'file', multiple: true, hidden: true });
  input.addEventListener('change', () => {
    take([...input.files]);
    input.value = '';
  });
  element.addEventListener('click', () => input.click());
  return [element, input];
}
