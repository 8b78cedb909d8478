// The client for the server's public API, which is the only API that this page uses.

/** A setting in browser storage. It is read only once, so that another tab cannot change this tab's key or user. */
function stored(name, storage = localStorage) {
  let value = storage.getItem(`ghostswarm.${name}`) ?? '';
  return { get: () => value, set: (changed) => storage.setItem(`ghostswarm.${name}`, (value = changed)) };
}
export const settings = { key: stored('key'), user: stored('user'), model: stored('model'), theme: stored('theme'), aloud: stored('aloud'), draft: stored('draft', sessionStorage) };

const MAX_DELAY_MS = 5000;
const SIGN_IN = '/api/sign-in';
const UNREACHABLE = 'The server cannot be reached.';

export class ApiError extends Error {
  /** `status` is 0 if there was no answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const isAbort = (error) => error.name === 'AbortError';

/** Sends an API request. The path is relative to the page, so that the page works under a proxy's path prefix. */
export async function request(method, path, { query, json, body, headers, signal } = {}) {
  const url = new URL(`.${path}`, document.baseURI);
  for (const [name, value] of Object.entries({ user: settings.user.get(), ...query })) {
    if (value && !url.searchParams.has(name)) url.searchParams.set(name, value);
  }
  // A header holds bytes, so a key that is not ASCII goes as UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(settings.key.get()));
  const response = await fetch(url, {
    method,
    signal,
    headers: { 'X-Ghost-Key': key, 'X-Ghost-Personal': 'true', 'X-Ghost-Links': 'false', ...headers },
    body: json ? JSON.stringify(json) : body,
  }).catch((error) => Promise.reject(isAbort(error) ? error : new ApiError(UNREACHABLE, 0)));
  if (response.ok) return response;
  if (response.status === 401 && path !== SIGN_IN) dispatchEvent(new Event('unauthorised'));
  const { error } = await response.json().catch(() => ({}));
  if (error?.code === 'user_required') throw new ApiError('This key needs a user. Choose one under Settings.', response.status);
  throw new ApiError(sentence(error?.message ?? `the server answered with status ${response.status}`), response.status);
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? '' : '.');
export const get = async (path, query) => (await request('GET', path, { query })).json();
export const send = async (method, path, json = {}) => (await request(method, path, { json })).json();
export const post = (path, json) => send('POST', path, json);
export const keyFor = async (code) => (await post(SIGN_IN, { code })).key;
export const remove = async (path) => (await request('DELETE', path)).json();
export const filePath = (path) => `/api/files/${path.split('/').map(encodeURIComponent).join('/')}`;

/** Fetches the pages of a list until it ends or has at least `max` rows. */
export async function all(path, query, max = 5000) {
  let page = await get(path, { ...query, limit: 1000 });
  const rows = page.data;
  while (page.next && rows.length < max) {
    page = await get(path, { ...query, limit: 1000, cursor: page.next });
    rows.push(...page.data);
  }
  return rows;
}

export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  try {
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const parts = chunk.value.split('\n');
      parts[0] = rest + parts[0];
      rest = parts.pop();
      yield* parts;
    }
  } catch (error) {
    throw isAbort(error) ? error : new ApiError('The connection was lost.', 0);
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Yields the parsed JSON of each server-sent event. */
export async function* events(response) {
  for await (const line of lines(response)) {
    if (line.startsWith('data: {')) yield JSON.parse(line.slice(6));
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Calls `onEvent` once for each event of a run, until the run finishes. If the connection drops, it reports `{type:
 * 'connection', lost}` and resumes from the last event.
 */
export async function follow(id, signal, onEvent) {
  for (let seen = 0, failures = 0; !signal.aborted; failures += 1) {
    try {
      const response = await request('GET', `/api/runs/${id}/events`, { signal, headers: { 'Last-Event-ID': seen } });
      if (failures) onEvent({ type: 'connection', lost: false });
      failures = 0;
      for await (const event of events(response)) {
        if (!event.type) break;
        seen = event.seq ?? seen;
        onEvent(event);
        if (event.type === 'finished') return;
      }
    } catch (error) {
      if (isAbort(error)) return;
      const isTransient = error.status === 0 || error.status === 429 || error.status >= 500;
      if (!isTransient) throw error;
    }
    onEvent({ type: 'connection', lost: true });
    await pause(Math.min(250 * 2 ** failures, MAX_DELAY_MS));
  }
}
