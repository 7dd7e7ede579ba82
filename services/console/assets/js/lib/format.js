// Numbers, money and times, for people.

import { session } from './api.js';

export const NONE = '–';
export const UNKNOWN = 'Unknown';

const whole = new Intl.NumberFormat('en');
export const count = (n) => (n == null ? NONE : whole.format(n));
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const rate = (n) => (n == null ? NONE : n === 0 || n >= 100 ? count(Math.round(n)) : n.toFixed(1));
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll('_', ' ');
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

// money never goes through a fraction, so it cannot round.
export function money(amount, currency) {
  const decimals = session.setup.decimals[currency];
  if (!Number.isInteger(decimals) || amount < 0) return currency ? `${amount} ${currency} (minor units)` : NONE;
  const digits = String(amount).padStart(decimals + 1, '0');
  const point = digits.length - decimals;
  return `${whole.format(BigInt(digits.slice(0, point)))}${decimals ? '.' : ''}${digits.slice(point)} ${currency}`;
}

const UNITS = [['d', 86_400], ['h', 3600], ['min', 60], ['s', 1]];

// duration(123_000) is '2 min 3 s'.
export function duration(ms) {
  if (ms == null) return NONE;
  if (ms < 999.5) return `${Math.round(Math.max(ms, 0))} ms`;
  if (ms < 10_000) return `${Number((ms / 1000).toFixed(1))} s`;
  const seconds = Math.round(ms / 1000);
  const [[unit, size], [lesserUnit, lesserSize] = []] = UNITS.filter(([, each]) => each <= seconds);
  const rest = Math.floor((seconds % size) / lesserSize);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${lesserUnit}` : ''}`;
}

export function ago(time) {
  const seconds = Math.round((Date.now() - new Date(time)) / 1000);
  return seconds < 1 ? 'just now' : `${duration(1000 * (seconds < 60 ? seconds : seconds - (seconds % 60)))} ago`;
}

const timeOfDay = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });
const dateAndTime = new Intl.DateTimeFormat('en-GB', { dateStyle: 'medium', timeStyle: 'long' });
export const clock = (time) => timeOfDay.format(new Date(time));
export const moment = (time) => (Number.isNaN(Date.parse(time)) ? NONE : dateAndTime.format(new Date(time)));
