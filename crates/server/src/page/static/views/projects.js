// The list of projects, and one project's page with its task tree.

import { all, filePath, get, post, remove, send } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { artifacts } from '../lib/files.js';
import { clipped, when, words } from '../lib/format.js';
import { markdown } from '../lib/markdown.js';
import { ask, back, badge, button, card, empty, field, fold, form, header, live, meta, meter, notice, tabs } from '../lib/widgets.js';

const MAX_TASKS = 1000;
const EVENTS_SHOWN = 30;

export const planTabs = (current) => tabs(current, { Projects: '#/projects', Schedules: '#/schedules' });
const progress = ({ total, done, skipped }) => meter('Tasks', done + skipped, total, `${done + skipped} of ${total}`);
const marks = ({ active, archived, run_id, waiting }) => [active && badge('active'), archived && badge('archived'), run_id && badge(waiting ? 'waiting' : 'running')];

function texts({ name, goal, notes } = {}) {
  return [
    field('Name', h('input', { name: 'name', value: name, required: true, maxlength: 100 })),
    field('Goal', h('textarea', { name: 'goal', rows: 2 }, goal)),
    field('Notes', h('textarea', { name: 'notes', rows: 3 }, notes), 'Every task is shown the goal and the notes.'),
  ];
}

export function projects({ id, signal }) {
  if (id) return project(`/api/projects/${id}`, signal);
  const create = async (fields) => (location.hash = `#/projects/${(await post('/api/projects', fields)).id}`);
  const tile = (each) => h('a.card', { href: `#/projects/${each.id}` }, h('.spread', h('h2', each.name), h('.row', marks(each))), h('p.quiet', clipped(each.goal, 160)), progress(each.counts), meta(each.user, when(each.updated_at)));
  const draw = (rows) => (rows.length ? h('.tiles', rows.map(tile)) : card(null, empty('No projects yet', 'A project is a list of tasks that the agent works through, with a folder of its own.')));
  return [header('Projects', button('.primary', 'New project', () => ask('New project', 'Create', create, texts()))), planTabs('Projects'), live(signal, () => all('/api/projects'), draw, () => 5000)];
}

function project(path, signal) {
  const head = header('Project');
  const load = async () => {
    const own = await get(path);
    const [tasks, files] = await Promise.all([get(`${path}/tasks`, { limit: MAX_TASKS }), get('/api/files', { project: own.id })]);
    return { own, tasks, files: files.data };
  };
  const draw = ({ own, tasks, files }, refresh) => {
    const change = (fields) => send('PATCH', path, fields).then(refresh);
    const advance = (all) => () => post(`${path}/advance`, { all }).then(refresh);
    const destroy = () => ask(`Delete ${own.name}?`, 'Delete', () => remove(path).then(() => (location.hash = '#/projects')), h('p', 'Its tasks, history and files go too. It cannot be undone.'));
    head.retitle(own.name);
    show(head.lastChild, own.run_id
      ? [h('a.button', { href: `#/runs/${own.run_id}` }, 'See the run'), button('.danger', 'Stop', () => post(`/api/runs/${own.run_id}/cancel`).then(refresh))]
      : !own.archived && [button('', 'Do the next task', advance(false)), button('.primary', 'Do all', advance(true))]);
    return [
      own.waiting && notice('warn', 'A task needs your approval.', h('a', { href: '#/runs' }, 'Answer it')),
      card(null, own.goal && h('p.plain', own.goal), own.notes && h('p.plain.quiet', own.notes), progress(own.counts),
        h('.spread', h('.row', marks(own)), h('.row',
          button('.small', 'Edit', () => ask('Edit the project', 'Save', change, texts(own))),
          !own.archived && button('.small', own.active ? 'Leave in chats' : 'Use in chats', () => change({ active: !own.active })),
          button('.small', own.archived ? 'Restore' : 'Archive', () => change({ archived: !own.archived })),
          button('.small', 'Delete', destroy)))),
      card('Tasks', tasks.data.length ? tree(path, tasks.data, refresh) : empty('No tasks yet', 'Add one below, or ask the agent to plan them in the chat.'),
        tasks.next && h('p.quiet', `These are the first ${MAX_TASKS}.`), !own.archived && adder),
      files.length > 0 && card('Files', artifacts(files.map((file) => ({ ...file, url: `${filePath(file.path)}?project=${own.id}` })))),
      card(null, history),
    ];
  };
  const add = async ({ title }, element) => {
    await post(`${path}/tasks`, { title });
    element.reset();
    await body.refresh();
    element.elements.title.focus();
  };
  const adder = form('.stack', add, h('.row.fill', h('input', { name: 'title', required: true, 'aria-label': 'New task', placeholder: 'A new task' }), h('button', 'Add')));
  const history = historyOf(path, signal);
  const body = live(signal, load, draw, ({ own }) => (own.run_id ? 1000 : 10_000));
  return [back('#/projects', 'Projects'), head, body];
}

function tree(path, tasks, refresh) {
  const parts = Map.groupBy(tasks, (task) => task.parent);
  const row = ({ id, title, status, depends_on, result, run_id, needs }) => {
    const set = (label, status) => button('.small', label, () => send('PATCH', `${path}/tasks/${id}`, { status }).then(refresh));
    const actions = { waiting: [set('Approve', 'pending'), set('Skip', 'skipped')], failed: [set('Try again', 'pending'), set('Skip', 'skipped')], pending: [set('Mark done', 'done'), set('Skip', 'skipped')] };
    return h('li', { 'data-id': id },
      h('.spread', h('.stack.tight', h('strong', title), meta(badge(status), id, depends_on.length && `after ${depends_on.join(', ')}`, parts.has(id) && `needs ${needs}`, run_id && h('a', { href: `#/runs/${run_id}` }, 'Run'))), h('.row', actions[status])),
      result && fold('Result', markdown(result)),
      parts.has(id) && h('ul.list', parts.get(id).map(row)));
  };
  return h('ul.list', (parts.get(null) ?? []).map(row));
}

function historyOf(path, signal) {
  const line = ({ time, type, message }) => h('li', h('small', when(time)), h('strong', words(type)), h('span', message));
  const element = fold('History');
  const list = () => live(signal, () => all(`${path}/events`, {}, Infinity), (rows) => h('ol.events', rows.slice(-EVENTS_SHOWN).reverse().map(line)));
  element.addEventListener('toggle', () => show(element.lastChild, element.open && list()));
  return element;
}
