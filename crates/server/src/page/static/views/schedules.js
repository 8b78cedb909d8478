// The list of schedules, and the form that creates one.

import { all, post, remove, send, sentence } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { clipped, when } from '../lib/format.js';
import { ask, badge, button, card, empty, field, header, live, meta, notice, select } from '../lib/widgets.js';
import { planTabs } from './projects.js';

const EXAMPLES = { cron: '0 8 * * MON-FRI', every: '6h', at: '2030-01-31 09:00' };

const workOf = ({ name, prompt, job, goal }) => name ?? prompt ?? job?.task ?? goal.goals?.join('; ') ?? goal;
const timetableOf = ({ cron, every, at, timezone }) => (every ? `every ${every}` : [cron ? h('code', cron) : `at ${at}`, ` ${timezone ?? 'UTC'}`]);

export function schedules({ signal }) {
  const draw = (rows, refresh) => (rows.length ? h('ul.list', rows.map((each) => row(each, refresh))) : empty('No schedules yet', 'Have a prompt, a swarm or a goal run by the clock, such as a report every morning.'));
  const list = live(signal, () => all('/api/schedules'), draw, () => 5000);
  return [header('Schedules', button('.primary', 'New schedule', () => create(list.refresh))), planTabs('Schedules'), card(null, list)];
}

function row(schedule, refresh) {
  const { id, status, paused, pause_reason, failures, next_at, user } = schedule;
  const path = `/api/schedules/${id}`;
  return h('li.spread',
    h('.stack.tight', h('strong', clipped(workOf(schedule), 160)),
      meta(badge(status), h('span', timetableOf(schedule)), next_at && h('span', 'next ', when(next_at)), user, h('a', { href: `#/runs?schedule_id=${id}` }, 'Runs')),
      paused && failures > 0 && notice('warn', sentence(pause_reason))),
    h('.row',
      button('.small', 'Run now', async () => (location.hash = `#/runs/${(await post(`${path}/run`)).id}`)),
      status !== 'finished' && button('.small', paused ? 'Resume' : 'Pause', () => send('PATCH', path, { paused: !paused }).then(refresh)),
      button('.small', 'Delete', () => ask('Delete this schedule?', 'Delete', () => remove(path).then(refresh), h('p', 'Its past runs stay.')))));
}

function create(refresh) {
  const time = h('input', { name: 'time', required: true, placeholder: EXAMPLES.cron });
  const submit = ({ text, kind, rule, time, timezone, tokens }) =>
    post('/api/schedules', { [kind]: kind === 'job' ? { task: text } : text, [rule]: time, timezone, budget: tokens ? { tokens: +tokens } : null }).then(refresh);
  ask('New schedule', 'Create', submit,
    field('What to do', h('textarea', { name: 'text', rows: 3, required: true })),
    h('.fields',
      field('As', select({ name: 'kind' }, { prompt: 'One chat turn', job: 'A swarm job', goal: 'A goal' })),
      field('Most tokens each time', h('input', { name: 'tokens', type: 'number', min: 1, placeholder: 'As configured' })),
      field('Repeat', select({ name: 'rule', onchange: (event) => (time.placeholder = EXAMPLES[event.target.value]) }, { cron: 'By a cron line', every: 'At an interval', at: 'Only once' })),
      field('When', time),
      field('Time zone', h('input', { name: 'timezone', required: true, value: Intl.DateTimeFormat().resolvedOptions().timeZone }))));
}
