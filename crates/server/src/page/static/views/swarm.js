// Submitting a swarm job, and the list of recent ones.

import { get, post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { clipped, cost, when } from '../lib/format.js';
import { badge, card, empty, field, form, header, live, select, table } from '../lib/widgets.js';
import { job } from './job.js';
import { whileUnfinished } from './runs.js';

const STRATEGIES = {
  vote: 'Vote: one short answer',
  best: 'Best: the best of several drafts',
  synthesize: 'Synthesize: one reply from several drafts',
  merge: 'Merge: a task of several parts',
  debate: 'Debate: a judgement',
  verify: 'Verify: what a command can check',
  tree: 'Tree: a chain of steps',
  hypothesis: 'Hypothesis: why it fails',
  auto: 'Auto: by the first replies',
};

export function swarm({ id, signal }) {
  if (id) return job(id, signal);
  const recent = live(signal, () => get('/api/swarm/jobs', { limit: 20 }), ({ data }) => jobs(data), whileUnfinished);
  return [header('Swarm'), card(null, submission()), card('Recent jobs', recent)];
}

function submission() {
  const submit = async ({ task, strategy, samples, tokens, command, answer_file }) => {
    const check = strategy === 'verify' ? { command, answer_file } : undefined;
    const run = await post('/api/swarm/jobs', { task, strategy, check, samples: samples ? +samples : null, budget: { tokens: tokens ? +tokens : null } });
    location.hash = `#/swarm/${run.id}`;
  };
  const check = h('.fields', { hidden: true },
    field('Command that must pass', h('input', { name: 'command', placeholder: 'python3 answer.py' })),
    field('File that holds the answer', h('input', { name: 'answer_file', value: 'answer.py' })));
  const onchange = (event) => (check.hidden = event.target.value !== 'verify');
  return form('.stack', submit,
    field('Task', h('textarea', { name: 'task', rows: 3, required: true, placeholder: 'A bat and a ball cost $1.10. The bat costs $1 more than the ball. What does the ball cost?' })),
    h('.fields',
      field('Strategy', select({ name: 'strategy', onchange }, STRATEGIES)),
      field('Most replies', h('input', { name: 'samples', type: 'number', min: 1, max: 1000, placeholder: 'As configured' })),
      field('Most tokens', h('input', { name: 'tokens', type: 'number', min: 1, placeholder: 'As configured' }))),
    check,
    h('.row.end', h('button.primary', 'Start the swarm')));
}

function jobs(rows) {
  if (!rows.length) return empty('No jobs yet', 'Start one above, and watch its workers vote.');
  return table(rows, {
    Task: (run) => h('a', { href: `#/swarm/${run.id}` }, run.title ?? 'A chat turn'),
    Answer: (run) => (run.status === 'done' && run.answer != null ? h('span.breaks', clipped(run.answer, 60)) : badge(run.status)),
    Cost: (run) => cost(run.usage),
    Started: (run) => when(run.created_at),
  });
}
