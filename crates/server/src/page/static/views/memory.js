// The memory view: its tabs, search, skills and documents, and erasing an owner.

import { all, post, remove, request, settings } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { chooser, download, encodingField } from '../lib/files.js';
import { count, day, number, when, words } from '../lib/format.js';
import { ask, badge, button, card, empty, fold, form, header, live, meta, notice, report, table, tabs, toast } from '../lib/widgets.js';
import { facts } from './facts.js';
import { forgetButton } from './forget.js';
import { graph } from './graph.js';

const PARTS = { facts, search, graph, skills, documents };

export function memory({ id, signal }) {
  const part = Object.hasOwn(PARTS, id) ? id : 'facts';
  const user = settings.user.get();
  const wipe = () => ask(`Forget ${user || 'everything'}?`, 'Forget everything', () => remove('/api/memory').then(() => location.reload()),
    h('p', `This erases the memory, files, runs, projects and schedules of ${user ? `the user ${user}` : 'the key itself, but not of its users'}. It cannot be undone.`));
  return [
    header(user ? `Memory of ${user}` : 'Memory', button('', 'Export', () => download('/api/memory/export', 'memory.jsonl')), button('.danger', 'Forget everything', wipe)),
    tabs(words(part), Object.fromEntries(Object.keys(PARTS).map((name) => [words(name), `#/memory/${name}`]))),
    PARTS[part](signal),
  ];
}

function search() {
  const found = h('.stack', empty('See what it would recall', 'These are the rows that the agent is shown for a message like yours.'));
  const look = async ({ query }) => {
    const { data, degraded } = await post('/api/memory/search', { query, limit: 30 });
    const row = ({ id, text, kind, source, time, superseded }) =>
      h('li.spread', h('.stack.tight', h('span.plain', text), meta(badge(superseded ? 'superseded' : kind), source, day(time))), forgetButton(id, text, () => look({ query })));
    show(found,
      degraded && notice('warn', `Left out, as slow or failing: ${degraded.map((each) => each.tier).join(', ')}.`),
      data.length ? h('ul.list', data.map(row)) : empty('Nothing found', 'Try other words, or tell it something in the chat.'));
  };
  return card(null, form('.stack', look, h('.row.fill', h('input', { name: 'query', type: 'search', required: true, 'aria-label': 'Search memory', placeholder: 'Where do I live?' }), h('button.primary', 'Search'))), found);
}

/** Describes a skill. A user's own rule is stored as a lesson whose mistake is "Going against" the rule. */
const about = ({ description, task, mistake, fix }) => description ?? (mistake.startsWith('Going against') && mistake.endsWith(fix) ? 'Your own instruction, for every chat.' : `${task}. Mistake: ${mistake}`);

function skills(signal) {
  const row = (skill, refresh) => {
    const title = skill.name ?? skill.fix;
    const record = skill.uses > 0 && `${number(skill.successes)} of ${count(skill.uses, 'use')} worked`;
    return h('li.spread',
      h('.stack.tight', h('strong', title), h('span', about(skill)), meta(badge(skill.status), words(skill.kind), record, when(skill.time)), skill.code && fold('Code', h('pre', skill.code))),
      h('.row', skill.status !== 'active' && button('.small', 'Accept', () => post(`/api/memory/skills/${skill.id}/accept`).then(refresh)), forgetButton(skill.id, title, refresh)));
  };
  const draw = (rows, refresh) => (rows.length ? h('ul.list', rows.reverse().map((each) => row(each, refresh))) : empty('No skills yet', 'It draws lessons from failures while it sleeps, and makes tools of code that keeps working.'));
  return card(null, live(signal, () => all('/api/memory/skills'), draw));
}

function documents(signal) {
  const draw = (rows, refresh) => (rows.length ? table(rows, {
    Document: (each) => each.name,
    Passages: (each) => number(each.passages),
    Added: (each) => when(each.time),
    '': (each) => forgetButton(each.id, each.name, refresh),
  }) : empty('No documents yet', 'Add PDFs, office documents, mail or text, and the agent can cite it.'));
  const list = live(signal, () => all('/api/memory/documents'), draw);
  const [encoding, warning] = [encodingField(), h('div')];
  const upload = async (files) => {
    const body = new FormData();
    if (encoding.value.trim()) body.append('encoding', encoding.value.trim());
    files.forEach((file) => body.append('file', file));
    const added = await (await request('POST', '/api/memory/documents', { body })).json();
    toast(`Added ${count(files.length, 'document')}.`);
    show(warning, added.warning && notice('warn', added.warning));
    list.refresh();
  };
  return card(null, list, warning, h('.row.end', encoding, chooser(h('button.primary', 'Add documents'), (files) => upload(files).catch(report))));
}
