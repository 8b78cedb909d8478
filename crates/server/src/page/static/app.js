// Signing in, the frame around the views, and the choice of one by the URL's fragment.

import { get, keyFor, settings } from './lib/api.js';
import { h, icon, show } from './lib/dom.js';
import { words } from './lib/format.js';
import { ask, button, empty, field, form, notice, select } from './lib/widgets.js';
import { chat, forgetChat } from './views/chat.js';
import { memory } from './views/memory.js';
import { projects } from './views/projects.js';
import { runs } from './views/runs.js';
import { schedules } from './views/schedules.js';
import { sleep } from './views/sleep.js';
import { status } from './views/status.js';
import { swarm } from './views/swarm.js';

/** Each takes `{id, query, signal}`, and gives its elements. The signal says that it was left. */
const VIEWS = { chat, swarm, runs, memory, projects, schedules, sleep, status };
const SECTIONS = Object.keys(VIEWS).filter((name) => name !== 'schedules');

const main = h('main');
const links = SECTIONS.map((name) => h('a', { href: `#/${name}` }, icon(name), h('span', words(name))));
const brand = () => h('.brand', h('img', { src: 'web/icon.svg', alt: '' }), 'ghostswarm');
let shown = new AbortController();
let lastKey = settings.key.get();

/** What was on the page belongs to one owner, and must not be sent on as another's. */
function become(key, user) {
  if (key !== lastKey || user !== settings.user.get()) forgetChat();
  settings.key.set((lastKey = key));
  settings.user.set(user);
}

const useKey = (key) => become(key, key === lastKey ? settings.user.get() : '');

/** Starts the section afresh, since what was open in it is another owner's. */
function restart() {
  history.replaceState(null, '', location.hash.split('/').slice(0, 2).join('/'));
  show(document.body);
  route();
}

function leave() {
  shown.abort();
  shown = new AbortController();
  document.querySelectorAll('dialog').forEach((dialog) => dialog.close());
}

/** Exchanges the code of a printed link for a key. Someone who is signed in already stays so if that fails. */
async function redeem(code) {
  history.replaceState(null, '', '#/chat');
  try {
    useKey(await keyFor(code));
  } catch (error) {
    if (!settings.key.get()) return signIn(error.message);
  }
  restart();
}

function route() {
  const [, code] = location.hash.match(/^#code=(\w+)/) ?? [];
  if (code) return redeem(code);
  const [, key] = location.hash.match(/^#key=(.+)/) ?? [];
  if (key) {
    useKey(decodeURIComponent(key));
    show(document.body);
    // So that it stays out of the history, and of a link that is passed on.
    history.replaceState(null, '', '#/chat');
  }
  if (!settings.key.get()) return signIn();
  const [path, query] = location.hash.split('?');
  const [name, id] = [path.split('/')[1] || 'chat', path.split('/')[2]];
  const [isFirst, section] = [!main.isConnected, name === 'schedules' ? 'projects' : name];
  leave();
  if (isFirst) frame();
  links.forEach((link, index) => (link.ariaCurrent = SECTIONS[index] === section ? 'page' : null));
  // An id goes into the paths of requests.
  const view = Object.hasOwn(VIEWS, name) && /^(\w[\w.-]*)?$/.test(id ?? '') && VIEWS[name];
  document.title = view ? `${words(name)} · ghostswarm` : 'ghostswarm';
  main.className = view ? `view-${name}` : '';
  show(main, view ? view({ id, query: new URLSearchParams(query), signal: shown.signal }) : empty('There is no such page', 'Choose one from the menu.'));
  main.scrollTo(0, 0);
  if (!isFirst && !main.contains(document.activeElement)) main.querySelector('h1')?.focus();
}

function frame() {
  const user = settings.user.get();
  const account = Object.assign(button('.account', [icon('user'), h('span', user || 'Settings')], openSettings), { ariaLabel: `Settings${user && `, as ${user}`}` });
  const skip = button('.skip', 'Skip to the content', () => main.querySelector('h1')?.focus());
  show(document.body, skip, h('.app', h('.rail', brand(), h('nav.menu', { 'aria-label': 'Main' }, links), account), main), h('.toasts'));
}

function openSettings() {
  const save = ({ user, theme }) => {
    settings.theme.set((document.documentElement.dataset.theme = theme));
    if (user === settings.user.get()) return;
    become(settings.key.get(), user);
    restart();
  };
  ask('Settings', 'Save', save,
    field('User', h('input', { name: 'user', value: settings.user.get(), autocapitalize: 'off' }), 'Whose memory and files you see. Leave it empty for those of the key itself.'),
    field('Colours', select({ name: 'theme' }, { '': 'As the system has them', light: 'Light', dark: 'Dark' }, settings.theme.get())),
    h('.row', button('', 'Sign out', signOut), h('a', { href: 'docs', target: '_blank' }, 'API reference')));
}

function signOut() {
  become('', '');
  restart();
}

function signIn(why) {
  const enter = async ({ key }) => {
    settings.key.set(key.trim());
    await get('/v1/models');
    useKey(key.trim());
    route();
  };
  leave();
  show(document.body, h('main.gate', form('.card.stack', enter, brand(), h('h1', 'Sign in'), why && notice('warn', why),
    field('Key', h('input', { name: 'key', type: 'password', required: true, autofocus: true, autocomplete: 'current-password' }), 'A first start saves one as admin.key in the data folder. The key is kept in this browser.'),
    h('button.primary', 'Sign in'))));
}

addEventListener('hashchange', ({ newURL }) => {
  // The view that is being left may have put its own address back meanwhile.
  history.replaceState(null, '', newURL);
  route();
});
addEventListener('storage', ({ key, newValue }) => key === 'ghostswarm.key' && !newValue && main.isConnected && signOut());
addEventListener('unauthorised', () => {
  settings.key.set('');
  if (main.isConnected) signIn('That key does not work any more. One that a printed link gave may last only until a restart.');
});
document.documentElement.dataset.theme = settings.theme.get();
route();
