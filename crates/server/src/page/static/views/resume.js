// The button that resumes a paused batch, job or goal with a new budget.

import { post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { ask, button, field } from '../lib/widgets.js';

const KINDS = { batch: ['batch', '/api/swarm/batches'], swarm: ['job', '/api/swarm/jobs'], goal: ['goal', '/api/goals'] };

export function resumeButton(run, refresh) {
  return run.status === 'waiting' && run.error && button('.primary', 'Resume', () => askForBudget(run, refresh));
}

function askForBudget({ id, kind, budget }, refresh) {
  const [name, basePath] = KINDS[kind];
  const isBatch = kind === 'batch';
  const amount = (unit, label, step) => field(label, h('input', { name: unit, type: 'number', min: 0, step, value: budget[unit] }));
  const submit = (fields) => {
    const given = Object.entries(fields).filter(([, value]) => value);
    return post(`${basePath}/${id}/resume`, { budget: Object.fromEntries(given.map(([unit, value]) => [unit, +value])) }).then(refresh);
  };
  ask(`Resume the ${name}`, 'Resume', submit, h('p.quiet', `The budget is for the whole ${name}, with what it has spent and what is held.`),
    h('.fields',
      amount('tokens', 'Most tokens', 1),
      (isBatch || budget.usd) && amount('usd', 'Most dollars', 'any'),
      isBatch && budget.seconds && amount('seconds', 'Most seconds', 'any')));
}
