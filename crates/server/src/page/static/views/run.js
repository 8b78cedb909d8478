// The page of one run of any kind: its cost, its result, a timeline of its children, and its
// events.

import { follow, get, post, sentence } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { artifactsOf } from '../lib/files.js';
import { clipped, dollars, duration, elapsed, held, number, when, words } from '../lib/format.js';
import { markdown } from '../lib/markdown.js';
import { back, badge, button, card, header, live, meter, notice, stats } from '../lib/widgets.js';
import { batch } from './batch.js';
import { resumeButton } from './resume.js';
import { steps } from './steps.js';
import { timeline } from './timeline.js';

const POLL_MS = 1500;
const MAX_EVENTS = 500;

export const titleOf = (run) => run.title ?? (run.text?.trim().split('\n')[0].replace(/[*`#]/g, '') || words(run.kind));

export function cancelButton(run, after) {
  return !run.ended_at && button('.danger', 'Cancel', () => post(`/api/runs/${run.id}/cancel`).then(after));
}

export function budgetMeters({ usage, budget }) {
  const against = (label, limit, known, unknown, format) => limit &&
    meter(label, known + unknown, limit, `${format(known)}${unknown ? `, and ${format(unknown)} held,` : ''} of at most ${format(limit)}`);
  return [
    against('Tokens', budget.tokens, usage.total_tokens, usage.held_tokens, number),
    against('Money', budget.usd, usage.usd, usage.held_usd, dollars),
  ];
}

export function result(run) {
  const isData = run.output != null;
  const data = typeof run.output === 'string' ? run.output : JSON.stringify(run.output, null, 2);
  const text = run.text ?? (run.result !== run.summary && run.result);
  return [
    run.error && notice({ cancelled: '', waiting: 'warn' }[run.status] ?? 'bad', sentence(run.error.message)),
    isData ? h('pre', data) : text && markdown(text),
    run.summary && h('p.plain.quiet', run.summary),
    artifactsOf(run),
  ].filter(Boolean);
}

export function run(id, signal) {
  const [head, lost, done, log] = [header('Run'), h('.fault'), steps(), h('ol.events')];
  const load = async () => {
    const [own, children] = await Promise.all([get(`/api/runs/${id}`), get('/api/runs', { parent: id, limit: 200 })]);
    return { own, children, now: own.ended_at ?? Date.now() };
  };
  const draw = ({ own, children }, refresh) => {
    head.retitle(own.title ?? words(own.kind));
    show(head.lastChild, own.kind === 'swarm' && h('a.button', { href: `#/swarm/${id}` }, 'See the swarm'), resumeButton(own, refresh), cancelButton(own, refresh));
    const outcome = result(own);
    return [
      card(null, figures(own), budgetMeters(own)),
      outcome.length > 0 && card(own.ended_at ? 'Result' : 'So far', outcome),
      own.kind === 'batch' && batch(own, refresh),
      children.data.length > 0 && card('Timeline', timeline(own, children)),
    ];
  };
  const body = live(signal, load, draw, ({ own }) => !own.ended_at && POLL_MS);

  let began;
  const onEvent = (event) => {
    done.onEvent(event);
    if (event.type === 'connection') show(lost, event.lost && notice('warn', 'The connection was lost; trying again…'));
    if (!event.seq) return;
    began ??= new Date(event.time);
    log.append(h('li', h('small', `+${duration(new Date(event.time) - began)}`), h('strong', words(event.type)), h('span', clipped(summarise(event), 200))));
    if (log.children.length > MAX_EVENTS) log.firstChild.remove();
    if (event.type === 'finished') body.refresh();
  };
  const history = card('Events', done, log);
  follow(id, signal, onEvent).catch(() => history.remove());
  const parent = id.includes('.') && id.slice(0, id.lastIndexOf('.'));
  return [parent ? back(`#/runs/${parent}`, 'Its parent') : back('#/runs', 'Runs'), head, lost, body, history];
}

function figures(run) {
  const { total_tokens, calls, usd } = run.usage;
  return stats({
    Status: badge(run.status),
    Kind: words(run.kind),
    Stopped: run.stop_reason && words(run.stop_reason),
    User: run.user,
    Started: when(run.created_at),
    Time: duration(elapsed(run)),
    Expires: run.expires_at && when(run.expires_at),
    Calls: number(calls),
    Tokens: number(total_tokens),
    Money: usd > 0 && dollars(usd),
    Held: held(run.usage),
  });
}

function summarise(event) {
  const started = event.workers && `${event.workers.length} more`;
  return event.message ?? event.error?.message ?? event.tool ?? event.approval?.tool ?? event.answer ?? event.reason ?? event.run?.status ?? started ?? '';
}
