// The list of facts, each with the earlier facts that it superseded.

import { all, post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { day } from '../lib/format.js';
import { ask, button, card, empty, field, live, meta } from '../lib/widgets.js';
import { forgetButton } from './forget.js';

export const holds = ({ until }) => !until || new Date(until) > Date.now();
export const predicateOf = (fact) => fact.predicate.replaceAll('_', ' ');
const sentenceOf = (fact) => `${fact.subject} ${predicateOf(fact)} ${fact.object}`;
const state = (fields) => post('/api/memory/facts', fields);

export function facts(signal) {
  const list = live(signal, () => all('/api/memory/facts', { history: true }), draw);
  const input = (name, label, placeholder, value) => field(label, h('input', { name, placeholder, value, required: true }));
  const add = () => ask('Add a fact', 'Add', (fields) => state(fields).then(list.refresh),
    h('.fields', input('subject', 'Subject', '', 'user'), input('predicate', 'Predicate', 'lives in'), input('object', 'Object', 'Porto')));
  return card(null, list, h('.row.end', button('.primary', 'Add a fact', add)));
}

function draw(rows, refresh) {
  if (!rows.length) return empty('No facts yet', 'It picks them up from what you say in the chat. You can also add one.');
  const replaced = Map.groupBy(rows, (fact) => fact.superseded_by);
  const before = (fact) => (replaced.get(fact.id) ?? []).flatMap((older) => [older, ...before(older)]);
  const span = ({ time, until }) => (until ? `${day(time)} to ${day(until)}` : `since ${day(time)}`);
  const row = (fact) => h('li.spread',
    h('.stack.tight',
      h('span', { class: !holds(fact) && 'ended' }, `${fact.subject} ${predicateOf(fact)} `, h('strong', fact.object)),
      meta(span(fact)),
      before(fact).map((older) => h('.earlier', meta(h('s', older.object), span(older)), forgetButton(older.id, sentenceOf(older), refresh)))),
    h('.row', holds(fact) && correctButton(fact, refresh), forgetButton(fact.id, sentenceOf(fact), refresh)));
  const latest = rows.filter((fact) => !fact.superseded_by).reverse();
  return h('ul.list', latest.sort((a, b) => holds(b) - holds(a)).map(row));
}

function correctButton(fact, refresh) {
  const { subject, predicate, many } = fact;
  const correct = async ({ object }) => {
    const now = await state({ subject, predicate, object, many });
    // If the predicate allows many objects, a new one does not supersede the old one, so end that
    // explicitly.
    if (many && now.id !== fact.id) await state({ subject, predicate, object: fact.object, many, ended: true });
    await refresh();
  };
  const open = () => ask('Correct a fact', 'Save', correct, field(`${subject} ${predicateOf(fact)}`, h('input', { name: 'object', value: fact.object, required: true }), 'The old one stays in its history.'));
  return Object.assign(button('.small', 'Correct', open), { ariaLabel: `Correct: ${sentenceOf(fact)}` });
}
