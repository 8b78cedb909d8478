// A run's children as a tree, each with a bar for when it ran.

import { get } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { clipped, cost, duration, elapsed, words } from '../lib/format.js';
import { button } from '../lib/widgets.js';

/** The ids of the runs that are expanded. The set is kept here so that it survives redraws. */
const unfolded = new Set();

/** `children` is a page of the list of runs. */
export function timeline(root, children) {
  const share = (ms) => `${Math.max(0, Math.min(100, (100 * ms) / (elapsed(root) || 1)))}%`;
  const branch = ({ data, next }) => [
    next && h('li.quiet', `Only the last ${data.length} are shown.`),
    data.toSorted((a, b) => a.created_at.localeCompare(b.created_at) || a.id.localeCompare(b.id, 'en', { numeric: true })).map(row),
  ];
  const row = (run, index) => {
    const below = h('ol');
    const unfold = async () => {
      const isOpen = unfolded.has(run.id);
      toggle.ariaExpanded = isOpen;
      const page = isOpen && (await get('/api/runs', { parent: run.id, limit: 200 }));
      show(below, page && (page.data.length ? branch(page) : h('li.quiet', 'It started no others.')));
    };
    const name = run.title ?? `${words(run.kind)} ${index + 1}`;
    const toggle = Object.assign(button('.twisty', '›', () => (unfolded.delete(run.id) || unfolded.add(run.id), unfold())), { ariaLabel: `What ${name} started` });
    unfold().catch(() => {});
    const style = { 'margin-left': share(new Date(run.created_at) - new Date(root.created_at)), width: share(elapsed(run)) };
    return h('li', h('.span', h('.name', toggle, h('a', { href: `#/runs/${run.id}` }, clipped(name, 60))),
      h('.track', { role: 'img', 'aria-label': run.status, title: run.status }, h('.bar', { class: run.status, style })),
      h('small', `${duration(elapsed(run))} · ${cost(run.usage)}`)), below);
  };
  return h('ol.timeline', branch(children));
}
