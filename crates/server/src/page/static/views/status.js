// The status view: nodes, workers and usage.

import { get, sentence } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { cost, dollars, held, number, words } from '../lib/format.js';
import { badge, card, empty, header, live, meter, notice, stats, table } from '../lib/widgets.js';

const DAYS = 30;
const BREAKERS = { closed: 'Healthy', open: 'Failing', half_open: 'On trial' };

export function status({ signal }) {
  return [header('Status'), live(signal, () => get('/api/status'), health, () => 3000), live(signal, loadUsage, usage, () => 15_000)];
}

function health({ version, workers, nodes, sandbox, memory, runs, config_error }) {
  const warnings = [config_error && `The config file is not in force: ${config_error}`, memory.embedder_error, ...nodes.map((node) => node.warning)];
  return [
    warnings.filter(Boolean).map((text) => notice('warn', sentence(text))),
    h('.tiles',
      card('Workers', meter('Busy', workers.busy, workers.live, `${workers.busy} of ${workers.live}`), stats({ Queued: workers.queued, Remote: workers.remote, 'Runs at work': runs.unfinished })),
      card('Sandbox', stats({ State: badge(sandbox.state), Containers: `${sandbox.containers} of ${sandbox.max_containers}` }), h('small', (sandbox.reason ?? sandbox.warning) ? sentence((sandbox.reason ?? sandbox.warning)) : sandbox.image)),
      card('Memory', stats({ Embedder: memory.enabled ? words(memory.embedder) : 'Memory is off', 'To embed': memory.embedder !== 'none' && number(memory.awaiting_embedding), 'To read for facts': number(memory.awaiting_extraction) }))),
    card('Nodes', table(nodes, {
      Node: (node) => h('strong', node.name),
      Pool: (node) => node.pool,
      Model: (node) => node.model ?? 'not used yet',
      State: (node) => badge(node.breaker, BREAKERS[node.breaker]),
      Calls: (node) => `${node.in_flight} of ${node.max_concurrent}`,
      Window: (node) => node.context_tokens && number(node.context_tokens),
    }), h('small', `ghostswarm ${version}`)),
  ];
}

async function loadUsage() {
  const days = Array.from({ length: DAYS }, (_, index) => new Date(Date.now() - (DAYS - 1 - index) * 86_400_000).toISOString().slice(0, 10));
  const [byDay, byModel] = await Promise.all(['day', 'model'].map((group_by) => get('/api/usage', { group_by, from: days[0] })));
  return { days, byDay, byModel };
}

function usage({ days, byDay, byModel }) {
  const title = `Usage in the last ${DAYS} days`;
  if (!byDay.data.length) return card(title, empty('Nothing spent yet', 'Every model call is counted here, by day and by model.'));
  const most = Math.max(1, ...byDay.data.map((row) => row.total_tokens));
  const column = (day) => {
    const row = byDay.data.find((each) => each.day === day);
    const label = `${day}: ${row ? cost(row) : 'nothing'}`;
    return h('li', { title: label, 'aria-label': label }, row && h('.bar', { style: { height: `${(100 * row.total_tokens) / most}%` } }));
  };
  const { total } = byDay;
  return card(title,
    stats({ Tokens: number(total.total_tokens), Calls: number(total.calls), Money: total.usd > 0 && dollars(total.usd), Held: held(total), 'Busiest day': `${number(most)} tokens` }),
    h('.meter', h('ol.chart', { 'aria-label': 'Tokens by day' }, days.map(column)), h('.spread', h('small', days[0]), h('small', 'today (UTC)'))),
    table(byModel.data, {
      Model: (row) => row.model,
      Calls: (row) => number(row.calls),
      'Tokens in': (row) => number(row.prompt_tokens),
      'Tokens out': (row) => number(row.completion_tokens),
      Money: (row) => row.usd > 0 && dollars(row.usd),
      Held: held,
    }),
    total.held_tokens > 0 && h('small', 'What is held may have been billed for calls that were cut off or reported no usage. It counts against limits.'));
}
