// The sleep view: the current phase, what each sleep changed, and undoing a sleep.

import { get, post, sentence } from '../lib/api.js';
import { h, icon } from '../lib/dom.js';
import { cost, number, percent, when } from '../lib/format.js';
import { ask, badge, button, card, dialog, empty, header, live, meta, meter, notice, table } from '../lib/widgets.js';

const DAY_MS = 86_400_000;
const STOPS = { woken: 'was woken', budget: 'ran out of tokens' };

export function sleep({ signal }) {
  const draw = (cycle, refresh) => [
    phaseCard(cycle),
    cycle.sleeps.map((each) => report(each, refresh)),
    !cycle.sleeps.length && card(null, empty('It has not slept yet', 'When it is idle and has news, it tidies its memory and tries out lessons. Each change shows here, and can be undone.')),
    cycle.frontier.length > 0 && card('Practice', table(cycle.frontier, {
      Topic: (each) => each.topic,
      Tries: (each) => number(each.tries),
      Passed: (each) => each.tries > 0 && percent(each.passed / each.tries),
      'Thrown away': (each) => number(each.unfit),
    })),
  ];
  const body = live(signal, () => get('/api/circadian'), draw, ({ sleeps }) => (sleeps.some((each) => !each.ended_at) ? 1000 : 5000));
  return [header('Sleep', button('.primary', 'Sleep now', () => post('/api/circadian/sleep').then(body.refresh))), body];
}

function phaseCard({ phase, enabled, idle_since, tokens_today, daily_tokens, sleeps }) {
  const isAsleep = phase === 'asleep';
  const at = (time) => 100 * Math.max(0, 1 - (Date.now() - new Date(time ?? Date.now())) / DAY_MS);
  const bars = sleeps.filter((each) => at(each.ended_at) > 0).map(({ created_at, ended_at }) =>
    h('.bar', { style: { right: `${100 - at(ended_at)}%`, width: `${at(ended_at) - at(created_at)}%` } }));
  return h('section.card.sky', { class: phase },
    h('.row', icon(isAsleep ? 'sleep' : 'sun'), h('div', h('h2', isAsleep ? 'Asleep' : 'Awake'),
      h('p', enabled ? ['The last request was ', when(idle_since), '.'] : 'Sleep is switched off in the config.'))),
    h('.meter', h('.track.day', { role: 'img', 'aria-label': `${bars.length} sleeps in the last 24 hours` }, bars), h('.spread', h('small', 'Awake and asleep in the last 24 hours'), h('small', 'now'))),
    meter('Tokens for sleep today', tokens_today, daily_tokens, `${number(tokens_today)} of at most ${number(daily_tokens)}`));
}

function changes(rows) {
  const score = ({ tasks, passed_with, passed_without }) => `Of ${tasks} tasks it passed ${passed_with} with the lesson, and ${passed_without} without.`;
  return h('ul.list', rows.map(({ kind, text, trial }) => h('li.change', badge(kind), h('.stack.tight', h('span.plain', text || '(forgotten since)'), trial && h('small', score(trial))))));
}

function report(run, refresh) {
  const path = `/api/circadian/sleeps/${run.id}`;
  const counts = Object.entries(run.changed ?? {});
  const total = counts.reduce((sum, [, many]) => sum + many, 0);
  const title = counts.map(([kind, many]) => `${number(many)} ${kind}`).join(', ') || (run.ended_at ? 'Nothing changed' : 'Sleeping…');
  const undo = () => ask('Undo this sleep?', 'Undo', () => post(`${path}/undo`).then(refresh), h('p', 'What it changed is restored, and what came since is kept.'));
  return card(null,
    h('.spread',
      h('.stack.tight', h('h2', title), meta(run.undone_at && badge('undone'), when(run.created_at), run.user, cost(run.usage), STOPS[run.stop_reason], h('a', { href: `#/runs/${run.id}` }, 'Run'))),
      run.ended_at && !run.undone_at && run.changes.length > 0 && button('.small', 'Undo', undo)),
    run.error && notice('warn', sentence(run.error.message)),
    run.changes.length > 0 && changes(run.changes),
    total > run.changes.length && h('.row', button('.small', 'The whole report', async () => dialog('The whole report', changes((await get(path)).changes)))));
}
