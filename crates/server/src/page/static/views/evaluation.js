// Shows an evaluation's figures, and its first tasks with their answers.

import { h } from '../lib/dom.js';
import { clipped, cost, number, percent } from '../lib/format.js';
import { badge, notice, table } from '../lib/widgets.js';

const MAX_TASKS = 100;
const MARKS = { true: '✓ ', false: '✗ ', win: '✓ ', loss: '✗ ' };

const label = (name) => (name === 'single' ? 'One answer' : name);
const share = (value, [low, high]) => `${percent(value)} (${percent(low)} to ${percent(high)})`;

export function evaluation({ tasks, compared, strategies, judge, recommendation, results }) {
  const each = { 'Cost of a task': (arm) => cost({ total_tokens: Math.round(arm.tokens / compared), usd: arm.usd / compared }) };
  const figures = judge
    ? table(judge.strategies, {
      Strategy: (arm) => label(arm.name),
      'Won / tied / lost': (arm) => arm.name !== 'single' && `${arm.wins} / ${arm.ties} / ${arm.losses}`,
      'Win rate (95% interval)': (arm) => arm.name !== 'single' && share(arm.win_rate, arm.interval),
      ...(judge.method === 'rubric' && { Score: (arm) => arm.score.toFixed(1) }),
      ...each,
    })
    : table(strategies, {
      Strategy: (arm) => label(arm.name),
      'Accuracy (95% interval)': (arm) => share(arm.accuracy, arm.interval),
      'Won / lost': ({ against_single: paired }) => paired && `${paired.wins} / ${paired.losses}`,
      ...each,
    });
  return [
    compared > 0 && [notice('', recommendation.text), figures],
    h('p.quiet', `Compared ${number(compared)} of ${number(tasks)} tasks.${judge ? ` The judge took ${cost(judge.usage)}.` : ''}`),
    table(results.slice(0, MAX_TASKS), {
      Task: (row) => clipped(row.task, 80),
      ...(!judge && { Expected: (row) => clipped(row.expected.join(' or '), 40) }),
      ...Object.fromEntries(results[0].answers.map(({ strategy }, arm) => [label(strategy), (row) => answer(row.answers[arm])])),
    }),
    tasks > MAX_TASKS && h('p.quiet', `These are the first ${MAX_TASKS}.`),
  ];
}

function answer(cell) {
  if (cell.error) return [badge('failed'), ` ${cell.error}`];
  const mark = MARKS[cell.right ?? cell.verdict] ?? '';
  return cell.run_id && h('a', { href: `#/swarm/${cell.run_id}` }, mark + clipped(cell.answer ?? '(no answer)', 120));
}
