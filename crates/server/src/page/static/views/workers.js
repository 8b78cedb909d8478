// A diagram of the coordinator with its workers in a spiral around it. Empty outlines stand for
// samples that the job was allowed but has not used.

import { svg } from '../lib/dom.js';

const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));
const [SPACING, RADIUS, STRETCH] = [23, 14, 1.25];
/** The first positions of the spiral are left free for the coordinator. */
const CORE = 5;
const MAX_OUTLINES = 60;

const distance = (index) => SPACING * Math.sqrt(index + CORE);
const place = (index) => [STRETCH * distance(index) * Math.cos(index * GOLDEN_ANGLE), distance(index) * Math.sin(index * GOLDEN_ANGLE)];

export class WorkerDiagram {
  #lines = svg('g');
  #outlines = svg('g');
  #workers = new Map();
  #open;
  element = svg('svg.hive', { role: 'group', 'aria-label': 'The coordinator and its workers' }, this.#lines, this.#outlines,
    svg('image', { href: 'web/icon.svg', x: -22, y: -22, width: 44, height: 44, role: 'img', 'aria-label': 'Coordinator' }));

  /** `open` is called with a worker's id and name when the user selects the worker. */
  constructor(open) {
    this.#open = open;
    this.#fit(0);
  }

  start(ids, allowed = 0) {
    for (const id of ids.filter((id) => !this.#workers.has(id))) {
      const [[x, y], number] = [place(this.#workers.size), this.#workers.size + 1];
      const onclick = () => this.#open(id, this.#workers.get(id).name);
      const onkeydown = (event) => ['Enter', ' '].includes(event.key) && (event.preventDefault(), onclick());
      const [line, title] = [svg('line', { x2: x, y2: y }), svg('title')];
      const node = svg('g', { transform: `translate(${x} ${y})`, role: 'button', tabindex: 0, onclick, onkeydown }, title, svg('circle', { r: RADIUS }), svg('text', number));
      this.#lines.append(line);
      this.element.append(node);
      this.#workers.set(id, { node, line, title, name: `Worker ${number}` });
      this.mark(id, 'working', 'at work');
    }
    const spare = Array.from({ length: Math.min(allowed, MAX_OUTLINES) }, (_, index) => place(index)).slice(this.#workers.size);
    this.#outlines.replaceChildren(...spare.map(([cx, cy]) => svg('circle.spare', { cx, cy, r: RADIUS - 2 })));
    this.#fit(this.#workers.size + spare.length);
  }

  mark(id, state, label) {
    const worker = this.#workers.get(id);
    if (!worker) return;
    Object.assign(worker, { state, label });
    [worker.node, worker.line].forEach((part) => part.setAttribute('class', `worker ${state}`));
    worker.title.textContent = `${worker.name}: ${label}`;
  }

  /** Labels a worker with the name of its agent in a team. */
  name(id, agent) {
    const worker = this.#workers.get(id);
    if (!worker) return;
    worker.name += ` (${agent})`;
    this.mark(id, worker.state, worker.label);
  }

  /** The ids of the workers that are still marked as working. */
  get working() {
    return [...this.#workers].filter(([, { state }]) => state === 'working').map(([id]) => id);
  }

  #fit(places) {
    const reach = distance(Math.max(places, 16)) + RADIUS + 4;
    this.element.setAttribute('viewBox', [-STRETCH * reach, -reach, 2 * STRETCH * reach, 2 * reach].join(' '));
  }
}
