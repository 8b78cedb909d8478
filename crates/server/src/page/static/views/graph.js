// Draws the current facts as a graph of entities and their relations.

import { all } from '../lib/api.js';
import { h, svg } from '../lib/dom.js';
import { clipped } from '../lib/format.js';
import { card, empty, live } from '../lib/widgets.js';
import { holds, predicateOf } from './facts.js';

const MAX_FACTS = 80;
const ROUNDS = 300;
const LENGTH = 130;
const MARGIN = [50, 36];

export function graph(signal) {
  return card(null, live(signal, () => all('/api/memory/facts'), (rows) => draw(rows.filter(holds))));
}

function draw(facts) {
  if (!facts.length) return empty('Nothing to draw yet', 'The graph joins the people, places and things that the facts name.');
  const nodes = new Map();
  const node = (name) => {
    const [key, index] = [name.toLowerCase(), nodes.size];
    if (!nodes.has(key)) nodes.set(key, { name, x: 60 * Math.sqrt(index) * Math.cos(2.4 * index), y: 60 * Math.sqrt(index) * Math.sin(2.4 * index) });
    return nodes.get(key);
  };
  const edges = facts.slice(-MAX_FACTS).map((fact) => ({ from: node(fact.subject), to: node(fact.object), label: predicateOf(fact) }));
  const things = [...nodes.values()];
  layOut(things, edges);
  if (innerWidth < innerHeight) things.forEach((thing) => Object.assign(thing, { x: 0.85 * thing.y, y: thing.x }));

  const [[left, width], [top, height]] = ['x', 'y'].map((axis, index) => {
    const values = things.map((thing) => thing[axis]);
    return [Math.min(...values) - MARGIN[index], Math.max(...values) - Math.min(...values) + 2 * MARGIN[index]];
  });
  const relation = ({ from, to, label }) => [
    svg('path', { d: `M${from.x} ${from.y}L${0.2 * from.x + 0.8 * to.x} ${0.2 * from.y + 0.8 * to.y}L${to.x} ${to.y}`, 'marker-mid': 'url(#arrow)' }),
    svg('text.relation', { x: (from.x + to.x) / 2, y: (from.y + to.y) / 2 }, clipped(label, 20)),
  ];
  const thing = ({ name, x, y }) => svg('g', { class: name === 'user' && 'self', transform: `translate(${x} ${y})` }, svg('title', name), svg('circle', { r: 8 }), svg('text', { y: 22 }, clipped(name, 22)));
  const arrow = svg('marker', { id: 'arrow', viewBox: '0 0 8 8', refX: 4, refY: 4, markerWidth: 6, markerHeight: 6, orient: 'auto' }, svg('path', { d: 'M1 1l5 3-5 3' }));
  const label = `${things.length} things and ${edges.length} relations. The section Facts lists the same.`;
  const picture = svg('svg.graph', { viewBox: [left, top, width, height].join(' '), width, role: 'img', 'aria-label': label, style: { 'min-width': `${0.7 * width}px` } }, arrow, edges.map(relation), things.map(thing));
  return [h('.scroll', { tabindex: 0 }, picture), facts.length > MAX_FACTS && h('p.quiet', `These are the newest ${MAX_FACTS} facts.`)];
}

/** A force-directed layout: entities repel each other and relations attract, with a smaller step in each round. */
function layOut(things, edges) {
  for (let round = 0; round < ROUNDS; round += 1) {
    const pull = (a, b, strength) => {
      const [dx, dy] = [b.x - a.x, b.y - a.y];
      const distance = Math.hypot(dx, dy) || 1;
      const step = (Math.max(-20, Math.min(20, strength(distance))) * (1 - round / ROUNDS)) / distance;
      [a.x, a.y, b.x, b.y] = [a.x + step * dx, a.y + step * dy, b.x - step * dx, b.y - step * dy];
    };
    things.forEach((a, index) => things.slice(index + 1).forEach((b) => pull(a, b, (distance) => -3 * (LENGTH / distance) ** 2)));
    edges.forEach(({ from, to }) => pull(from, to, (distance) => 0.15 * (distance - LENGTH)));
    things.forEach((thing) => Object.assign(thing, { x: thing.x * (1 - 0.002 * (1 - round / ROUNDS)), y: thing.y * (1 - 0.012 * (1 - round / ROUNDS)) }));
  }
}
