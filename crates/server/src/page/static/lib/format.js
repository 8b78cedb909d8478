// Formats numbers, costs and times for display.

import { h } from './dom.js';

export const number = (value) => value.toLocaleString('en');
export const count = (value, thing) => `${number(value)} ${thing}${value === 1 ? '' : 's'}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const dollars = (usd) => `$${usd.toLocaleString('en', usd < 1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;
export const cost = ({ total_tokens, usd }) => count(total_tokens, 'token') + (usd ? ` · ${dollars(usd)}` : '');
/** Formats the most that calls of unknown cost may add to the bill, or returns false if there were none. */
export const held = ({ held_tokens, held_usd }) => held_tokens > 0 && cost({ total_tokens: held_tokens, usd: held_usd });
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll('_', ' ');
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const day = (time) => new Date(time).toLocaleDateString('en', { dateStyle: 'medium' });
export const elapsed = (run) => new Date(run.ended_at ?? Date.now()) - new Date(run.created_at);

export function bytes(size) {
  return size < 1000 ? `${size} B` : size < 1e6 ? `${Math.round(size / 1000)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 3_600_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

const UNITS = [['day', 86_400_000], ['hour', 3_600_000], ['minute', 60_000]];

/** Returns a relative time such as "5 minutes ago", with the exact time as its tooltip. */
export function when(time) {
  const ms = new Date(time) - Date.now();
  const [unit, length] = UNITS.find(([, length]) => Math.abs(ms) >= length) ?? [];
  const near = unit ? new Intl.RelativeTimeFormat('en').format(Math.round(ms / length), unit) : ms > 1000 ? 'in under a minute' : 'just now';
  return h('time', { datetime: time, title: new Date(time).toLocaleString() }, Math.abs(ms) > 30 * 86_400_000 ? day(time) : near);
}
