// The widgets that the views share.

import { isAbort, pause } from './api.js';
import { h, icon, show } from './dom.js';
import { words } from './format.js';

const TONES = {
  good: 'done active confirmed ready closed kept graduated complete passed',
  busy: 'running connecting pulling building',
  warn: 'waiting paused candidate uncertain half_open superseded',
  bad: 'failed refuted open down',
};
const TOAST_MS = 6000;
const LONG_TITLE = 70;

export function badge(state, label = words(state)) {
  return h('span.badge', { class: Object.keys(TONES).find((tone) => TONES[tone].split(' ').includes(state)) }, label);
}

export function header(title, ...actions) {
  const heading = h('h1', { tabindex: -1 }, title);
  const retitle = (text) => show(heading, text).classList.toggle('long', text.length > LONG_TITLE);
  return Object.assign(h('header.head', heading, h('.row', actions)), { retitle });
}

export const card = (title, ...contents) => h('section.card', title && h('h2', title), contents);
export const empty = (title, hint) => h('.empty', h('strong', title), h('p', hint));
export const notice = (tone, ...contents) => h('.notice', { class: tone, role: tone === 'bad' ? 'alert' : 'status' }, contents);
export const fold = (summary, ...contents) => h('details.fold', h('summary', summary), h('.folded', contents));
export const meta = (...parts) => h('.meta', parts.flat().filter(Boolean).map((part) => h('span', part)));
export const back = (href, label) => h('a.back', { href }, `← ${label}`);

export function stats(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h('dl.stats', known.map(([name, value]) => h('div', h('dt', name), h('dd', value))));
}

export function meter(label, used, most, text) {
  const width = `${Math.min(100, (100 * used) / (most || 1))}%`;
  const range = { role: 'meter', 'aria-label': label, 'aria-valuenow': used, 'aria-valuemax': most, 'aria-valuetext': text };
  return h('.meter', h('.spread', h('span', label), h('span.quiet', text)), h('.track', range, used > 0 && h('.bar', { style: { width } })));
}

/**
 * `columns` maps each heading to a function that renders a row's cell. Empty columns are left out. On a phone the rows
 * become cards.
 */
export function table(rows, columns) {
  const filled = Object.entries(columns).map(([name, cell]) => [name, rows.map(cell)]).filter(([, cells]) => cells.some(Boolean));
  const line = (_, index) => h('tr', filled.map(([name, cells]) => h('td', { 'data-label': name }, cells[index])));
  return h('table.rows', h('thead', h('tr', filled.map(([name]) => h('th', { scope: 'col' }, name)))), h('tbody', rows.map(line)));
}

export function tabs(current, links) {
  const tab = ([label, href]) => h('a', { href, 'aria-current': label === current && 'page' }, label);
  return h('nav.tabs', { 'aria-label': 'Sections' }, Object.entries(links).map(tab));
}

export function toast(message, tone = 'good') {
  const note = notice(tone, message);
  document.querySelector('.toasts')?.append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

export function report(error) {
  if (!isAbort(error)) toast(error.message, 'bad');
}

/** Creates a button that ignores presses while `act` is running, and shows any error that `act` throws. */
export function button(selector, label, act) {
  const element = h(`button${selector}`, { type: 'button' }, label);
  element.addEventListener('click', async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    await Promise.resolve().then(act).catch(report);
    element.ariaBusy = null;
  });
  return element;
}

export function iconButton(name, label, act) {
  return Object.assign(button('.round', icon(name), act), { ariaLabel: label, title: label });
}

export function copyButton(text) {
  const copy = async () => {
    if (!navigator.clipboard) throw new Error('The browser allows copying only over HTTPS, or on localhost.');
    await navigator.clipboard.writeText(text());
    toast('Copied.');
  };
  return button('.small.copy', 'Copy', copy);
}

export function select(attributes, options, chosen) {
  const pairs = Array.isArray(options) ? options.map((value) => [value, value]) : Object.entries(options);
  return h('select', attributes, pairs.map(([value, label]) => h('option', { value, selected: value === chosen }, label)));
}

export const field = (label, control, hint) => h('label.field', h('span', label), control, hint && h('small', hint));

/**
 * Creates a form that passes its fields by name to `submit`. If that throws, the form shows the error and keeps its
 * input.
 */
export function form(selector, submit, ...contents) {
  const errorSlot = h('.fault');
  const element = h(`form${selector}`, contents, errorSlot);
  element.addEventListener('submit', async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    try {
      await submit(Object.fromEntries(new FormData(element)), element);
      show(errorSlot);
    } catch (error) {
      show(errorSlot, notice('bad', error.message));
    }
    element.ariaBusy = null;
  });
  return element;
}

export function dialog(title, ...contents) {
  const element = h('dialog', { 'aria-label': title, onclose: () => element.remove() });
  show(element, h('.spread', h('h2', title), iconButton('close', 'Close', () => element.close())), contents);
  document.body.append(element);
  element.showModal();
  element.querySelector('input, textarea')?.focus();
  return element;
}

/** Opens a form in a dialog, which closes once `submit` has succeeded. */
export function ask(title, verb, submit, ...contents) {
  const done = async (fields) => {
    await submit(fields);
    element.close();
  };
  const element = dialog(title, form('.stack', done, contents, h('.row.end', h('button.primary', verb))));
}

const FOCUSABLE = 'a, button, input, select, summary, [tabindex]';

/** Identifies a control across redraws. Controls under different `data-id`s never get the same identity. */
const identity = (control) => [control.tagName, control.closest('[data-id]')?.dataset.id, control.getAttribute('href') ?? control.ariaLabel ?? control.textContent].join();

/** Redraws an element with `draw()`, and preserves the keyboard focus and the open `details` elements. */
function redraw(slot, draw) {
  const focused = slot.contains(document.activeElement) && document.activeElement;
  const alike = (wanted) => [...slot.querySelectorAll(FOCUSABLE)].filter((each) => identity(each) === wanted);
  const wanted = focused && identity(focused);
  const place = focused && alike(wanted).indexOf(focused);
  const open = [...slot.querySelectorAll('details')].map((each) => each.open);
  show(slot, draw());
  slot.querySelectorAll('details').forEach((each, index) => (each.open = open[index] ?? each.open));
  if (focused) (alike(wanted)[place] ?? Object.assign(slot, { tabIndex: -1 })).focus({ preventScroll: true });
}

/**
 * Returns an element that shows `draw(await load())` and has a `refresh` method. `every(data)` returns the milliseconds
 * until the next load, or nothing to stop. If a load fails, the last data stays visible.
 */
export function live(signal, load, draw, every = () => 0) {
  const [errorSlot, body] = [h('.fault'), h('.stack', h('p.quiet.loading', 'Loading…'))];
  const element = h('.stack', errorSlot, body);
  let [drawn, data, turn] = [null, null, 0];
  element.refresh = async () => {
    const own = ++turn;
    try {
      const loaded = await load();
      if (own !== turn) return;
      const json = JSON.stringify((data = loaded));
      if (json !== drawn) redraw(body, () => draw(data, element.refresh));
      drawn = json;
      show(errorSlot);
    } catch (error) {
      show(errorSlot, notice('bad', error.message, button('.small', 'Try again', element.refresh)));
      if (!drawn) show(body);
    }
    const ms = data && every(data);
    if (!ms) return;
    (async () => {
      do await pause(ms);
      while (document.hidden && !signal.aborted);
      if (own === turn && !signal.aborted) element.refresh();
    })();
  };
  element.refresh();
  return element;
}
