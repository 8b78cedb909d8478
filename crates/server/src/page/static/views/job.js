// The live view of one swarm job: its workers, its tally, why it stopped and what it cost.

import { all, follow, get, sentence } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { clipped, cost, count, duration, elapsed, number, percent } from '../lib/format.js';
import { back, badge, card, dialog, empty, header, live, meta, meter, notice } from '../lib/widgets.js';
import { WorkerDiagram } from './workers.js';
import { resumeButton } from './resume.js';
import { budgetMeters, cancelButton, result } from './run.js';
import { steps } from './steps.js';
import { Tally } from './tally.js';

const REASONS = {
  decided: 'The vote is decided: more replies would hardly change it.',
  verified: 'An answer passed the check.',
  merged: 'The parts are merged.',
  undecided: 'The workers did not agree.',
  samples: 'All the replies that were allowed are in.',
  budget: 'The budget is spent. This is the best so far.',
};
const POLL_MS = 1000;
const LONG_ANSWER = 40;

export function job(id, signal) {
  const [diagram, tally, stepList] = [new WorkerDiagram(openWorker), new Tally(), steps()];
  const [head, lost, outcome, answer, notices] = [header('Swarm'), h('.fault'), h('.stack.tight'), h('.fault'), h('ul.news')];
  const drawn = { replies: 0, allowed: 0 };

  const load = async () => {
    const run = await get(`/api/runs/${id}`);
    // Only voting workers report their end in an event, so poll the status of the others.
    if (diagram.working.length) markEnded(diagram, await all('/api/runs', { parent: id }));
    return { run, ...drawn, now: run.ended_at ?? Date.now() };
  };
  const draw = ({ run, replies, allowed }, refresh) => {
    head.retitle(run.title ?? 'Swarm');
    const used = run.samples_used ?? replies;
    return [
      allowed > 0 && meter('Replies', used, allowed, `${number(used)} of at most ${number(allowed)}`),
      budgetMeters(run),
      !run.ended_at && run.error && notice('warn', sentence(run.error.message), resumeButton(run, refresh)),
      h('.spread', meta(badge(run.status), duration(elapsed(run)), count(run.usage.calls, 'call'), h('a', { href: `#/runs/${id}` }, 'Timeline')), cancelButton(run, refresh)),
    ];
  };
  const figures = live(signal, load, draw, ({ run }) => !run.ended_at && POLL_MS);

  const addNotice = (text) => notices.prepend(h('li', text));
  const handlers = {
    connection: (event) => show(lost, event.lost && notice('warn', 'The connection was lost. The job goes on; trying again…')),
    started: ({ attempt }) => attempt > 1 && addNotice('It resumed after a restart.'),
    workers_started: ({ workers, samples }) => diagram.start(workers, (drawn.allowed = samples)),
    strategy_picked: ({ strategy, reason }) => addNotice(`Using ${strategy}: ${reason}.`),
    progress: ({ message }) => addNotice(message),
    worker_failed: ({ worker, error }) => diagram.mark(worker, 'failed', error.message),
    checked: ({ worker, passed }) => diagram.mark(worker, passed ? 'c1' : 'failed', passed ? 'passed the check' : 'failed the check'),
    vote(event, colour) {
      drawn.replies += 1;
      diagram.mark(event.worker, colour ?? 'mute', clipped(event.answer ?? 'no answer', 100));
    },
    finished({ run }) {
      run.workers?.forEach(({ run_id, agent }) => diagram.name(run_id, agent));
      show(outcome, verdict(run, drawn.allowed));
      show(answer, run.text && card('Reply', result(run)));
      figures.refresh();
    },
  };
  const onEvent = (event) => {
    handlers[event.type]?.(event, tally.onEvent(event));
    if (event.type !== 'checked') stepList.onEvent(event);
  };
  show(outcome, empty('Waiting for the workers', 'Their answers are counted as they come in.'));
  follow(id, signal, onEvent).catch(() => show(outcome));
  return [
    back('#/swarm', 'Swarm'), head, lost,
    h('.halves',
      card(null, diagram.element, h('p.quiet.centre', 'Select a worker to read it. Outlines are replies that were not needed.')),
      card(null, h('.outcome', { role: 'status' }, outcome), tally.element, notices, figures)),
    stepList, answer,
  ];
}

function markEnded(diagram, children) {
  const working = new Set(diagram.working);
  for (const { id, status } of children.filter((child) => child.ended_at && working.has(child.id))) {
    diagram.mark(id, { done: 'c0', failed: 'failed' }[status] ?? 'mute', status === 'cancelled' ? 'stopped' : status);
  }
}

/** Formats the winning answer. In a structured vote, the answer is a JSON object of the fields that were voted on. */
function headline({ answer, output }) {
  try {
    const fields = output && JSON.parse(answer);
    const text = ([name, value]) => `${name}: ${typeof value === 'string' ? value : JSON.stringify(value)}`;
    return fields?.constructor === Object ? Object.entries(fields).map(text).join(' · ') : answer;
  } catch {
    return answer;
  }
}

function verdict(run, allowed) {
  if (run.error) return notice(run.status === 'cancelled' ? '' : 'bad', sentence(run.error.message));
  const unused = run.stop_reason === 'decided' && allowed - run.samples_used;
  return [
    run.votes?.length > 0 && h('p.answer', { class: (run.output || run.answer.length > LONG_ANSWER) && 'long' }, clipped(headline(run), 200)),
    h('p', REASONS[run.stop_reason], run.votes?.length > 0 && ` ${percent(run.agreement)} agree.`),
    unused > 0 && h('p.saving', `Stopped early, with ${unused} of ${allowed} replies ${run.usage.held_tokens ? 'not needed' : 'not paid for'}.`),
  ];
}

function openWorker(id, name) {
  const [closed, done, text, ending] = [new AbortController(), steps(), h('.plain'), h('.stack')];
  dialog(name, done, text, ending).addEventListener('close', () => closed.abort());
  show(ending, meta(badge('running')));
  const onEvent = (event) => {
    done.onEvent(event);
    if (event.delta) text.append(event.delta.text ?? event.delta.thinking);
    if (event.type !== 'finished') return;
    const { run } = event;
    text.remove();
    show(ending, result(run), meta(badge(run.status), cost(run.usage), duration(elapsed(run)), h('a', { href: `#/runs/${id}` }, 'Details')));
  };
  follow(id, closed.signal, onEvent).catch((error) => show(ending, notice('bad', error.message)));
}
