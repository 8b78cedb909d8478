// Functions that create elements. Strings always become text nodes, so no text is parsed as markup.

function fill(element, classes, contents) {
  element.classList.add(...classes);
  if (contents[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(contents.shift())) {
      if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
      else if (name === 'style') Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
      else if (name === 'class') element.classList.add(...String(value || '').split(' ').filter(Boolean));
      else if (value != null && value !== false) element.setAttribute(name, value === true ? '' : value);
    }
  }
  return show(element, contents);
}

/** Creates an element, as in `h('a.button', {href}, 'Text', [more])`. */
export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split('.');
  return fill(document.createElement(tag || 'div'), classes, contents);
}

export function svg(selector, ...contents) {
  const [tag, ...classes] = selector.split('.');
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), classes, contents);
}

/** Replaces an element's children. False, null and empty values are left out. */
export function show(element, ...contents) {
  element.replaceChildren(...contents.flat(Infinity).filter((each) => each || each === 0));
  return element;
}

const ICONS = {
  chat: 'M4 5h16v11H9l-5 4z',
  swarm: 'M12 9a3 3 0 1 0 0 6 3 3 0 0 0 0-6M10 10 6 6M14 10l4-4M10 14l-4 4M14 14l4 4M4 4h2v2H4zM18 4h2v2h-2zM4 18h2v2H4zM18 18h2v2h-2z',
  runs: 'M4 6h9M8 12h12M6 18h9',
  memory: 'M6 4h12v17l-6-4-6 4z',
  projects: 'M3 6h6l2 2h10v11H3z',
  sleep: 'M20 14A8 8 0 1 1 10 4a7 7 0 0 0 10 10',
  sun: 'M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.5 1.5M17.5 17.5 19 19M5 19l1.5-1.5M17.5 6.5 19 5',
  status: 'M3 12h4l3-7 4 14 3-7h4',
  user: 'M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M4 21a8 7 0 0 1 16 0',
  send: 'M12 19V5M6 11l6-6 6 6',
  stop: 'M7 7h10v10H7z',
  plus: 'M12 5v14M5 12h14',
  history: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2',
  microphone: 'M12 3a3 3 0 0 0-3 3v5a3 3 0 0 0 6 0V6a3 3 0 0 0-3-3M5 11a7 7 0 0 0 14 0M12 18v3',
  speaker: 'M4 9v6h4l5 4V5L8 9zM16 9a4 4 0 0 1 0 6M18.5 6a8 8 0 0 1 0 12',
  close: 'M6 6l12 12M18 6 6 18',
};

export const icon = (name) => svg('svg.icon', { viewBox: '0 0 24 24', 'aria-hidden': 'true' }, svg('path', { d: ICONS[name] }));
