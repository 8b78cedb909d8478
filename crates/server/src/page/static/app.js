// The page's entry point: sign-in, the frame around the views, and routing by the URL's fragment.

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

/** Each view takes `{id, query, signal}` and returns its elements. The signal aborts when the user leaves the view. */
const VIEWS = { chat, swarm, runs, memory, projects, schedules, sleep, status };
const SECTIONS = Object.keys(VIEWS).filter((name) => name !== 'schedules');

const main = h('main');
const links = SECTIONS.map((name) => h('a', { href: `#/${name}` }, icon(name), h('span', words(name))));
const brand = () => h('.brand', h('img', { src: 'web/icon.svg', alt: '' }), 'ghostswarm');
let shown = new AbortController();
let lastKey = settings.key.get();

/** Switches the key or user. The open chat is dropped, so that one owner's messages are never sent as another's. */
function switchOwner(key, user) {
  if (key !== lastKey || user !== settings.user.get()) forgetChat();
  settings.key.set((lastKey = key));
  settings.user.set(user);
}

const useKey = (key) => switchOwner(key, key === lastKey ? settings.user.get() : '');

/** Reloads the current section from its start, because whatever was open in it belongs to the previous owner. */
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

/** Exchanges the code in a sign-in link for a key. If that fails, a user who is already signed in stays signed in. */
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
    // Remove the key from the URL, so that it stays out of the browser's history and of shared
    // links.
    history.replaceState(null, '', '#/chat');
  }
  if (!settings.key.get()) return signIn();
  const [path, query] = location.hash.split('?');
  const [name, id] = [path.split('/')[1] || 'chat', path.split('/')[2]];
  const [isFirst, section] = [!main.isConnected, name === 'schedules' ? 'projects' : name];
  leave();
  if (isFirst) frame();
  links.forEach((link, index) => (link.ariaCurrent = SECTIONS[index] === section ? 'page' : null));
  // Validate the id, because views put it into request paths.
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
    switchOwner(settings.key.get(), user);
    restart();
  };
  ask('Settings', 'Save', save,
    field('User', h('input', { name: 'user', value: settings.user.get(), autocapitalize: 'off' }), 'Whose memory and files you see. Leave it empty for those of the key itself.'),
    field('Colours', select({ name: 'theme' }, { '': 'As the system has them', light: 'Light', dark: 'Dark' }, settings.theme.get())),
    h('.row', button('', 'Sign out', signOut), h('a', { href: 'docs', target: '_blank' }, 'API reference')));
}

function signOut() {
  switchOwner('', '');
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
  // Restore the new URL, because the view being left may have replaced it with its own.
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
