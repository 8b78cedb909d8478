// The button that deletes one memory, after asking for confirmation.

import { remove } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { clipped } from '../lib/format.js';
import { ask, button } from '../lib/widgets.js';

export function forgetButton(id, text, after) {
  const confirm = () => ask('Forget this?', 'Forget', () => remove(`/api/memory/${id}`).then(after), h('blockquote', clipped(text, 400)), h('p.quiet', 'What was made from it goes too.'));
  return Object.assign(button('.small', 'Forget', confirm), { ariaLabel: `Forget: ${clipped(text, 60)}` });
}
