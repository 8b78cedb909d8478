// Renders a model's Markdown. HTML is shown as text and images as links. The result is sanitised,
// and the page's Content-Security-Policy is a further line of defence.

import { marked } from '../vendor/marked.js';
import DOMPurify from '../vendor/purify.js';
import { h } from './dom.js';
import { copyButton } from './widgets.js';

const ALLOWED = {
  ALLOWED_TAGS: 'a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul'.split(' '),
  ALLOWED_ATTR: ['href', 'start', 'align'],
  ADD_URI_SAFE_ATTR: ['start', 'align'],
  ALLOWED_URI_REGEXP: /^(https?:|mailto:)/i,
  RETURN_DOM_FRAGMENT: true,
};
/** Longer text is shown unformatted, because the parser takes quadratic time on some inputs. */
const MAX_CHARS = 100_000;

marked.use({
  breaks: true,
  mangle: false,
  headerIds: false,
  // Disabling these two tokenizers makes HTML ordinary text, which is escaped.
  tokenizer: { html() {}, tag() {} },
  renderer: {
    image(href, _, text) {
      return this.link(href, null, `Image: ${text || 'untitled'}`);
    },
    checkbox: (checked) => (checked ? '☑ ' : '☐ '),
  },
});

export function markdown(text) {
  let html;
  try {
    html = text.length <= MAX_CHARS && marked.parse(text);
  } catch {
    // Very deep nesting overflows the parser's stack.
  }
  if (!html) return h('.prose.plain', text);
  const prose = h('.prose', DOMPurify.sanitize(html, ALLOWED));
  for (const link of prose.querySelectorAll('a[href]')) {
    Object.assign(link, { target: '_blank', rel: 'noopener noreferrer', title: link.href });
  }
  for (const block of prose.querySelectorAll('pre, table')) {
    const frame = h(block.tagName === 'PRE' ? '.code' : '.scroll');
    block.replaceWith(frame);
    frame.append(block);
    if (block.tagName === 'PRE') frame.append(copyButton(() => block.textContent));
  }
  return prose;
}
