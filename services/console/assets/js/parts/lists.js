// Filters and paging. Both live in the address, so a view can be shared and Back works.

import { query } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { redraw, use } from '../lib/live.js';
import { go, hrefOf } from '../lib/route.js';
import { button, field, valuesOf } from './ui.js';

export const PAGE_SIZE = 25;

// filters applies each change at once, so the form never shows another filter than the list does.
export function filters(page, ...fields) {
  const apply = (event) => {
    event.preventDefault();
    applyFilters(page, event.currentTarget);
  };
  return h('form.controls', { onchange: apply, onsubmit: apply }, fields, h('button', { hidden: true }));
}

// applyFilters puts the form's values in the address, and returns them.
export function applyFilters(page, form) {
  const values = valuesOf(form);
  for (const { name } of form.querySelectorAll('[data-time]')) values[name] = withZone(values[name]);
  go(page, '', values);
  return values;
}

export const timeField = (label, name, value) =>
  field(label, h('input', { name, value, 'data-time': true, autocomplete: 'off', placeholder: '2h, 7d or a date' }));

// A filter that came with a link, and has no field of its own.
export const carried = (label, name, value) => value && h('span.carried', h('input', { type: 'hidden', name, value }), `${label}: `, h('strong', value));

// The page shows times in the browser's zone, so a time without a zone means that one. The address gets the zone
// spelled out, and then means the same to whoever it is sent to.
function withZone(text) {
  const [, date, hour = '0', rest = ':00'] = text.match(/^(\d{4}-\d\d-\d\d)(?:[ t]+(\d\d?)(:\d\d(?::\d\d)?))?$/i) ?? [];
  const local = `${date}T${hour.padStart(2, '0')}${rest}`;
  const minutes = -new Date(local).getTimezoneOffset();
  if (!date || Number.isNaN(minutes)) return text;
  return `${local}${minutes < 0 ? '-' : '+'}${new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16)}`;
}

export const pager = (page, parameters, next) => (parameters.after || next ? h('footer.actions',
  parameters.after && h('a.button', { id: 'first-page', href: hrefOf(page, '', { ...parameters, after: '' }) }, 'First page'),
  next && h('a.button', { id: 'next-page', href: hrefOf(page, '', { ...parameters, after: next }) }, 'Next page')) : null);

let shown = null; // the full first page that is on the screen
addEventListener('hashchange', () => { shown = null; });

const isNewer = (a, b) => a.id.length > b.id.length || (a.id.length === b.id.length && a.id > b.id);

// useNewestFirst gives a page of a list, and a notice if there are newer rows. A full page keeps its rows, since
// new ones would push them away from under the pointer or the keyboard. successor(id) is the next higher id.
export function useNewestFirst(path, { after, ...parameters }, successor) {
  const pageAfter = (id) => use(`${path}${query({ ...parameters, after: id, limit: PAGE_SIZE })}`, 3000);
  const head = pageAfter(after);
  if (after || !head.data) return { feed: head };
  if (!shown || !head.data.items.some((item) => isNewer(item, shown.items[0]))) {
    shown = head.data.next ? head.data : null;
    return { feed: head };
  }
  const held = pageAfter(successor(shown.items[0].id));
  return { feed: held.at ? held : { data: shown }, newer: button('Show newer ones', () => { shown = null; redraw(); }, 'newer') };
}
