// The list of runs, and the pending approvals.

import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { clipped, cost, duration, elapsed, when, words } from '../lib/format.js';
import { badge, card, empty, header, live, select, table } from '../lib/widgets.js';
import { run, titleOf } from './run.js';
import { approval } from './steps.js';

const KINDS = ['chat', 'swarm', 'batch', 'fit', 'goal', 'project', 'sleep', 'tool', 'speech', 'image', 'memory'];
const STATUSES = ['queued', 'running', 'waiting', 'done', 'failed', 'cancelled'];

/** Returns the polling interval for a list of runs, which is shorter while any run is unfinished. */
export const whileUnfinished = ({ data }) => (data.some((each) => !each.ended_at) ? 1500 : 10_000);

export function runs({ id, query, signal }) {
  if (id) return run(id, signal);
  const filters = Object.fromEntries(query);
  const link = (changes) => `#/runs?${new URLSearchParams(Object.entries({ ...filters, cursor: '', ...changes }).filter(([, value]) => value))}`;
  const filter = (name, any, values) => {
    const onchange = (event) => {
      Object.assign(filters, { [name]: event.target.value, cursor: '' });
      history.replaceState(null, '', link({}));
      list.refresh();
    };
    return select({ 'aria-label': words(name), onchange }, Object.fromEntries([['', any], ...values.map((value) => [value, words(value)])]), filters[name]);
  };
  const draw = ({ data, next }) => [
    data.length ? rows(data) : empty('No runs here', 'Every chat turn, job, goal and sleep is a run. Start one, or change the filters.'),
    h('.row.end', filters.cursor && h('a.button', { href: link({}) }, 'Newest'), next && h('a.button', { href: link({ cursor: next }) }, 'Older')),
  ];
  const list = live(signal, () => get('/api/runs', { ...filters, limit: 50 }), draw, whileUnfinished);
  // Reuse each approval's card, so that a note being typed survives when other approvals come and
  // go.
  let cards = new Map();
  const waiting = ({ data }, refresh) => {
    const made = (each) => card(null, approval(each, refresh), h('a', { href: `#/runs/${each.run_id}` }, 'See the run that asks'));
    cards = new Map(data.map((each) => [each.id, cards.get(each.id) ?? made(each)]));
    return [...cards.values()];
  };
  return [
    header(filters.schedule_id ? 'Runs of a schedule' : 'Runs', filter('kind', 'All kinds', KINDS), filter('status', 'Any status', STATUSES)),
    live(signal, () => get('/api/approvals'), waiting, () => 5000),
    card(null, list),
  ];
}

const rows = (data) => table(data, {
  Run: (each) => h('a', { href: `#/runs/${each.id}` }, clipped(titleOf(each), 90)),
  Kind: (each) => words(each.kind),
  Status: (each) => badge(each.status),
  User: (each) => each.user,
  Cost: (each) => cost(each.usage),
  Took: (each) => each.ended_at && duration(elapsed(each)),
  Started: (each) => when(each.created_at),
});
