// Shows a batch's progress and its first results.

import { get, lines, post, request } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { download } from '../lib/files.js';
import { clipped, dollars, number, percent } from '../lib/format.js';
import { badge, button, card, meter, report, table } from '../lib/widgets.js';
import { evaluation } from './evaluation.js';

const MAX_ROWS = 100;

/** The cached result rows. They are fetched again only when more rows have ended or failed rows are retried. */
let last = {};

export function batch(run, refresh) {
  const path = `/api/swarm/batches/${run.id}`;
  const { total, done, failed } = run.counts ?? { total: 0, done: 0, failed: 0 };
  const ended = done + failed;
  if (last.id !== run.id) last = { id: run.id, ended: 0, element: h('.stack') };
  if (run.evaluation) {
    // The figures of a large evaluation take long to read, so they are fetched once for each percent.
    if (last.status !== run.status || Math.abs(ended - last.ended) >= total / 100) {
      const { element } = Object.assign(last, { ended, status: run.status });
      get(`/api/evals/${run.id}`).then((figures) => show(element, evaluation(figures)), report);
    }
  } else if (failed < last.failed || (last.ended !== ended && last.ended < 2 * MAX_ROWS)) {
    const { element } = Object.assign(last, { ended, failed });
    firstRows(`${path}/results`).then((rows) => show(element, results(rows)), report);
  }
  const scaled = (amount) => (amount * total) / ended;
  const projected = ended > 0 && ended < total &&
    `All rows will take about ${number(Math.round(scaled(run.ended_usage.total_tokens)))} tokens${run.ended_usage.usd ? `, or ${dollars(scaled(run.ended_usage.usd))}` : ''}.`;
  return card(run.evaluation ? 'Evaluation' : 'Rows',
    meter('Ended', ended, total, `${number(ended)} of ${number(total)}${failed ? `, ${number(failed)} failed` : ''}`),
    projected && h('p.quiet', projected),
    h('.row',
      run.status === 'running' && button('', 'Pause', () => post(`${path}/pause`).then(refresh)),
      failed > 0 && button('', 'Retry failed rows', () => post(`${path}/resume`, { retry_failed: true }).then(refresh)),
      ended > 0 && button('', 'Download all results', () => download(`${path}/results`, 'results.jsonl'))),
    last.element);
}

async function firstRows(path) {
  const rows = [];
  for await (const line of lines(await request('GET', path))) {
    if (rows.push(JSON.parse(line)) === MAX_ROWS) break;
  }
  return rows;
}

function results(rows) {
  return [
    table(rows, {
      Row: (row) => h('a', { href: `#/swarm/${row.id}` }, row.row_id),
      Task: (row) => clipped(row.title ?? '', 80),
      Answer: (row) => (row.error ? [badge('failed'), ` ${row.error.message}`] : clipped(row.answer, 120)),
      Agreement: (row) => row.votes?.length > 0 && percent(row.agreement),
    }),
    rows.length === MAX_ROWS && h('p.quiet', `These are the first ${MAX_ROWS}.`),
  ];
}
