// A conversation's messages and the turn in progress. A conversation outlives its view, because
// closing the connection would cancel the turn.

import { ApiError, events, get, isAbort, request, sentence } from '../lib/api.js';
import { h, show } from '../lib/dom.js';
import { asRequestPart } from '../lib/files.js';
import { button, notice } from '../lib/widgets.js';
import { Turn } from './turn.js';

/** When a past conversation is loaded, only this many of its last turns show their steps and cost. */
const DETAILED_TURNS = 20;

const labelOf = ({ text, file }) => text ?? (file ? `[${file.filename ?? file.name ?? 'file'}]` : '[image]');
const textOf = ({ content }) => (Array.isArray(content) ? content.map(labelOf).join('\n') : (content ?? ''));
const partsOf = ({ content }) => (Array.isArray(content) ? content : [{ type: 'text', text: content }]);

/**
 * Renders a user's message. Only `data:` images are shown, because another client may have sent a remote URL that the
 * page must not load.
 */
function bubble(message) {
  const shown = (part) => (part.image_url?.url?.startsWith?.('data:image/') ? h('img', { src: part.image_url.url, alt: 'Your picture' }) : h('div', labelOf(part)));
  return h('article.said', { 'aria-label': 'You' }, partsOf(message).map(shown));
}

export class Conversation {
  /** The id of the conversation's last run. */
  id = null;
  messages = [];
  element = h('.log', { role: 'log', 'aria-label': 'Conversation' });
  /** This callback runs on every change. When a reply has just succeeded, it receives the reply's text. */
  onchange = () => {};
  #turn = null;
  #closed = new AbortController();

  get isBusy() {
    return this.#turn !== null;
  }

  /** Loads a stored conversation. `turns` is the list that `/api/conversations` returns for it. */
  async load(id, turns = []) {
    const { data } = await get(`/api/runs/${id}/messages`);
    const runs = new Map(turns.slice(-DETAILED_TURNS).map((turn) => [turn.message, turn.run_id]).concat([[data.length - 1, id]]));
    const detailed = [];
    data.forEach((message, index) => {
      const { role } = message;
      if (role === 'tool' || !textOf(message)) return;
      this.messages.push({ role, content: Array.isArray(message.content) ? message.content.map(asRequestPart) : message.content });
      if (role === 'system') return;
      if (role === 'user') return this.element.append(bubble(message));
      const turn = new Turn();
      turn.write(textOf(message));
      turn.close();
      this.element.append(turn.element);
      if (runs.has(index)) detailed.unshift([turn, runs.get(index)]);
    });
    this.id = id;
    this.onchange();
    for (const [turn, run] of detailed) await turn.follow(run, this.#closed.signal);
  }

  say(content, model) {
    this.element.querySelectorAll('.fault button').forEach((retry) => retry.remove());
    this.messages.push({ role: 'user', content });
    this.element.append(bubble({ content }));
    return this.#answer(model);
  }

  stop() {
    this.#turn?.abort();
  }

  close() {
    this.onchange = () => {};
    this.stop();
    this.#closed.abort();
  }

  async #answer(model) {
    const turn = new Turn();
    this.#turn = new AbortController();
    this.element.append(turn.element);
    this.onchange();
    let reply;
    try {
      await this.#stream(turn, model());
      this.messages.push({ role: 'assistant', content: (reply = turn.text) });
    } catch (error) {
      // Keep a stopped reply in the history, because the user has read it and may refer to it.
      const isKept = isAbort(error) && turn.text && this.messages.push({ role: 'assistant', content: turn.text });
      const again = () => {
        if (isKept) this.messages.pop();
        turn.element.remove();
        return this.#answer(model);
      };
      show(turn.errorSlot, notice(isAbort(error) ? '' : 'bad', isAbort(error) ? 'Stopped.' : error.message, button('.small', 'Try again', again)));
    }
    turn.close();
    this.#turn = null;
    this.onchange(reply);
  }

  async #stream(turn, model) {
    // Drop stored system messages for a named agent, because the server adds its instructions
    // again.
    const sent = this.messages.filter(({ role }) => role !== 'system' || !model.startsWith('ghost:'));
    // Merge consecutive messages of one role. A failed turn leaves two user messages, which some
    // models refuse.
    const messages = sent.reduce((kept, message) => {
      const last = kept.at(-1);
      if (last?.role !== message.role) return [...kept, message];
      const isText = [last, message].every(({ content }) => typeof content === 'string');
      return kept.with(-1, { ...last, content: isText ? `${last.content}\n\n${message.content}` : [last, message].flatMap(partsOf) });
    }, []);
    const response = await request('POST', '/v1/chat/completions', { json: { model, messages, stream: true }, signal: this.#turn.signal });
    const run = response.headers.get('X-Ghost-Run');
    turn.follow(run, this.#closed.signal);
    for await (const { error, choices } of events(response)) {
      if (error) throw new Error(sentence(error.message));
      if (choices[0]?.delta.reasoning_content) turn.think(choices[0].delta.reasoning_content);
      if (choices[0]?.delta.content) turn.write(choices[0].delta.content);
      if (choices[0]?.finish_reason === 'length') show(turn.errorSlot, notice('warn', 'The reply ran out of tokens.'));
      if (choices[0]?.finish_reason) return void (this.id = run);
    }
    throw new ApiError('The connection was lost.', 0);
  }
}
