// The steps of a run: recalled memories, tool calls, approvals and warnings.

import { post, sentence } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { clipped, count, day } from '../lib/format.js';
import { badge, button, fold, meta, notice } from '../lib/widgets.js';

/** Shows a call's arguments as names and values instead of JSON, so that code keeps its line breaks. */
function argumentList(json) {
  let fields = json;
  try {
    if (typeof json === 'string') fields = JSON.parse(json);
  } catch {
    // An event truncates long arguments, which then do not parse.
  }
  if (!fields || typeof fields !== 'object') return h('pre', String(json));
  const text = (value) => (typeof value === 'string' ? value : JSON.stringify(value));
  return Object.entries(fields).map(([name, value]) => [h('small', name), h('pre', text(value))]);
}

export function approval({ id, tool, arguments: args }, after = () => {}) {
  const note = h('input', { placeholder: 'A note for the agent (optional)', 'aria-label': 'Note' });
  const answer = (approve) => () => post(`/api/approvals/${id}`, { approve, note: note.value || null }).then(after);
  return h('.approval', { role: 'group', 'data-id': id, 'aria-label': `Approval for ${tool}` },
    h('strong', { role: 'alert' }, tool === 'task' ? 'May this task go ahead?' : ['May it call ', h('code', tool), '?']),
    argumentList(args),
    h('.row', note, button('.primary', 'Approve', answer(true)), button('', 'Refuse', answer(false))));
}

const recollection = ({ text, time, source, kind }) => h('li', h('span', clipped(text, 300)), meta(source ?? kind, day(time)));

/** Returns an element whose `onEvent` method takes a run's events and shows them as steps. */
export function steps() {
  const [element, calls, questions] = [h('.steps'), new Map(), new Map()];
  const renderers = {
    recalled({ memories, text }) {
      const title = memories.length ? `Recalled ${count(memories.length, 'thing')}` : 'Recalled its notes';
      return fold(title, memories.length ? h('ul.list', memories.map(recollection)) : h('pre', text));
    },
    tool_called({ call_id, tool, arguments: args }) {
      const call = { state: h('span', badge('running')), output: h('.stack.tight') };
      calls.set(call_id, call);
      return fold([h('code', tool), call.state], argumentList(args), call.output);
    },
    tool_result({ call_id, ok, output }) {
      const call = calls.get(call_id);
      if (!call) return;
      show(call.state, !ok && badge('failed'));
      show(call.output, h('small', 'result'), h('pre', output || '(nothing)'));
    },
    approval_needed: (event) => questions.set(event.approval.id, approval(event.approval)).get(event.approval.id),
    approval_answered({ approval_id, consent }) {
      questions.get(approval_id)?.replaceWith(h('p.quiet', consent.approve ? 'Approved.' : 'Refused.'));
    },
    verified: ({ verdict, reason }) => fold(['Checked', badge(verdict)], h('p', reason)),
    checked: ({ passed, output }) => fold(['Check', badge(passed ? 'passed' : 'failed')], h('pre', output || '(nothing)')),
    compacted: () => h('p.quiet', 'The history was shortened to fit the model.'),
    warning: ({ message }) => notice('warn', sentence(message)),
    finished: () => questions.forEach((question) => question.remove()),
  };
  element.onEvent = (event) => {
    const step = renderers[event.type]?.(event);
    if (step) element.append(step);
  };
  return element;
}
