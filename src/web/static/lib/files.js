// Files of a workspace. They need the key, so they are fetched, and not linked to.

import { request } from './api.js';
import { h } from './dom.js';
import { bytes } from './format.js';
import { button } from './widgets.js';

const IMAGES = { png: 'png', jpg: 'jpeg', jpeg: 'jpeg', gif: 'gif', webp: 'webp', svg: 'svg+xml' };
const LARGEST_SHOWN = 10e6;
const MOST_SHOWN = 12;
const KEPT_MS = 60_000;

async function fetched(path, type) {
  const blob = await (await request('GET', path)).blob();
  const url = URL.createObjectURL(blob.slice(0, blob.size, type));
  setTimeout(() => URL.revokeObjectURL(url), KEPT_MS);
  return url;
}

export async function download(path, name) {
  h('a', { href: await fetched(path, 'application/octet-stream'), download: name }).click();
}

function picture({ path, url }, type) {
  const image = h('img', { alt: path });
  fetched(url, `image/${type}`).then((source) => (image.src = source), () => image.remove());
  return image;
}

/** Each is `{path, size, url}`. */
export function artifacts(files = []) {
  const typeOf = (file) => file.size <= LARGEST_SHOWN && IMAGES[file.path.split('.').pop().toLowerCase()];
  const pictures = files.filter((file) => typeof typeOf(file) === 'string').slice(0, MOST_SHOWN);
  const chip = ({ path, size, url }) => button('.chip', [path, h('small', bytes(size))], () => download(url, path.split('/').pop()));
  return files.length > 0 && h('.artifacts', pictures.map((file) => picture(file, typeOf(file))), h('.row', files.map(chip)));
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
