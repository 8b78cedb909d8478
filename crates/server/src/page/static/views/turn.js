// One assistant reply in a chat, either streaming or loaded from history.

import { follow } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { artifactsOf } from '../lib/files.js';
import { cost, duration, elapsed } from '../lib/format.js';
import { markdown } from '../lib/markdown.js';
import { copyButton, fold, meta, report } from '../lib/widgets.js';
import { steps } from './steps.js';
import { Tally } from './tally.js';

const REDRAW_MS = 60;
/**
 * Matches the tool progress that the chat stream sends as thinking for other clients. This page shows steps instead.
 */
const STEP = /^(Calling \S+ |\S+ (gave|failed): |Waiting for approval |Approved\.|Refused\.|Checked, )[^]*\n$/;

export class Turn {
  text = '';
  #steps = steps();
  #tally = new Tally();
  #thoughts = h('.plain');
  #thinking = Object.assign(fold('Thinking', this.#thoughts), { hidden: true });
  #body = h('div', h('.dots', { role: 'img', 'aria-label': 'Working' }, h('i'), h('i'), h('i')));
  #ending = h('.stack.tight');
  #timer = null;
  errorSlot = h('.fault');
  element = h('article.reply', { 'aria-label': 'Reply', 'aria-busy': 'true' }, this.#steps, this.#thinking, this.#tally.element, this.#body, this.errorSlot, this.#ending);

  write(more) {
    this.text += more;
    // A long text is parsed less often, since all of it is parsed each time.
    this.#timer ??= setTimeout(() => this.#draw(), REDRAW_MS + this.text.length / 100);
  }

  think(more) {
    if (STEP.test(more)) return;
    this.#thoughts.append(more);
    this.#thinking.hidden = false;
  }

  close() {
    this.#draw();
    this.element.ariaBusy = null;
  }

  /**
   * Follows the run's events for steps, votes and cost. Text and thinking come from the chat's own stream, which loses
   * none.
   */
  async follow(run, signal) {
    await follow(run, signal, (event) => {
      this.#steps.onEvent(event);
      this.#tally.onEvent(event);
      if (event.type === 'finished') this.#end(event.run);
    }).catch(report);
  }

  #draw() {
    this.#timer = clearTimeout(this.#timer);
    show(this.#body, this.text && markdown(this.text));
  }

  #end(run) {
    const isSwarm = run.kind === 'swarm';
    const link = h('a', { href: `#/${isSwarm ? 'swarm' : 'runs'}/${run.id}` }, isSwarm ? 'See the swarm' : 'Details');
    const line = meta(cost(run.usage), duration(elapsed(run)), link);
    show(this.#ending, artifactsOf(run), h('.spread', line, run.status === 'done' && copyButton(() => this.text)));
  }
}
