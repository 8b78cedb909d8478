// Shows a swarm's votes as bars. Each answer keeps one colour, which its workers also get.

import { h, show } from '../lib/dom.js';
import { clipped } from '../lib/format.js';

const COLOURS = 6;
const MAX_SHOWN = 8;
/** Events truncate answers and the final result does not, so answers are matched by this many characters. */
const EVENT_CHARS = 60;

const start = ({ answer }) => [...answer.slice(0, 2 * EVENT_CHARS)].slice(0, EVENT_CHARS).join('');

export class Tally {
  element = h('ol.tally', { 'aria-label': 'Votes' });
  #rows = new Map();
  #counts = new Map();

  /** Updates the bars. For a vote event, returns the CSS class that colours the answer's group. */
  onEvent(event) {
    const votes = event.type === 'vote' ? event.votes : event.run?.votes;
    if (!votes) return;
    // A worker's own spelling may differ from its group's.
    const group = votes.find(({ answer }) => answer === event.answer) ?? votes.find(({ answer, count }) => count > (this.#counts.get(answer) ?? 0));
    this.#counts = new Map(votes.map(({ answer, count }) => [answer, count]));
    const total = votes.reduce((sum, { count }) => sum + count, 0);
    const rows = votes.slice(0, MAX_SHOWN).map((vote) => {
      const [{ answer, count }, row] = [vote, this.#row(vote, votes)];
      row.label.textContent = clipped(answer, 160);
      row.count.textContent = count;
      row.bar.style.width = `${(100 * count) / total}%`;
      return row.element;
    });
    // Moving an element would cut its animation short.
    if (rows.length !== this.element.children.length || rows.some((row, index) => row !== this.element.children[index])) show(this.element, rows);
    return event.answer == null ? undefined : group && this.#row(group, votes).colour;
  }

  #row(vote, votes) {
    const key = [start(vote), votes.filter((each) => start(each) === start(vote)).indexOf(vote)].join();
    if (!this.#rows.has(key)) {
      const [label, count, bar, colour] = [h('span'), h('strong'), h('.bar'), `c${Math.min(this.#rows.size, COLOURS - 1)}`];
      const element = h('li', { class: colour }, h('.spread', label, count), h('.track', bar));
      this.#rows.set(key, { element, label, count, bar, colour });
    }
    return this.#rows.get(key);
  }
}
