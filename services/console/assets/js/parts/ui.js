// The small pieces that every page is made of.

import { session } from '../lib/api.js';
import { phaseWords } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { ago, moment, money, NONE } from '../lib/format.js';
import { redraw } from '../lib/live.js';
import { hrefOf } from '../lib/route.js';

const TONES = { paid: 'good', pending: 'warn', open: 'warn', failed: 'bad', replayed: 'info' };

export const badge = (label, tone = TONES[label]) => h('span.badge', { class: tone }, label);
export const phaseBadge = (phase) => phase && badge(phaseWords(phase), phase === 'dead_letter' ? 'bad' : 'info');
export const button = (label, onclick, kind) => h('button.button', { type: 'button', class: kind, 'data-key': label, onclick }, label);
export const field = (label, control) => h('label.field', h('span', label), control);
export const when = (time) => h('time', { datetime: time, title: moment(time) }, ago(time));
export const orderLink = (id) => (id ? h('a.id', { href: hrefOf('orders', id) }, id) : NONE);
export const letterLink = (id) => h('a', { href: hrefOf('dead-letters', id) }, `Letter ${id}`);
export const jobLink = (id) => h('a', { href: hrefOf('jobs', id) }, `Job ${id}`);
export const customerLink = (id) => h('a', { href: hrefOf('orders', '', { customer_id: id }) }, id);
export const referenceLink = (reference) => (reference ? h('a.id', { href: hrefOf('orders', '', { reference }) }, reference) : NONE);
export const empty = (title, text) => h('div.empty', h('strong', title), h('p', text));
export const doubt = (inDoubt) => (inDoubt ? badge('may have moved', 'warn') : h('span.muted.nowrap', 'no charge known'));

export const heading = (title, text, ...actions) =>
  h('div.heading', h('div', h('h1', title), h('p', text)), h('div.actions', actions));

export const card = ({ title, text, actions, id }, ...body) =>
  h('section.card', { id }, h('header', h('div', h('h2', title), text && h('p', text)), h('div.actions', actions)), body);

export const tile = ({ label, value, note, tone, href, id }) =>
  h(href ? 'a.tile' : 'div.tile', { href, id, class: tone }, h('span', label), h('strong', value), h('small', note));

export const facts = (pairs) => h('dl.facts', pairs.filter(Boolean).map(([name, value]) => [h('dt', name), h('dd', value)]));

export const metadata = (pairs) =>
  (Object.keys(pairs ?? {}).length ? h('ul', Object.entries(pairs).map(([key, value]) => h('li', h('code', key), ': ', value))) : NONE);

export const amounts = (pairs) =>
  (pairs.length ? h('ul.amounts', pairs.map(([currency, amount]) => h('li', money(amount, currency)))) : NONE);

export const select = (name, chosen, options) =>
  h('select', { name }, options.map(([value, label]) => h('option', { value, selected: value === (chosen ?? ''), 'data-key': `=${value}` }, label)));

// A column is [title, cell(row), class]. Narrow screens show each title beside its cell.
export const table = (columns, rows, keyOf) => h('div.scroll', h('table',
  h('thead', h('tr', columns.map(([title, , kind]) => h('th', { scope: 'col', class: kind }, title || h('span.unseen', 'Actions'))))),
  h('tbody', rows.map((row) => h('tr', { 'data-key': keyOf?.(row) },
    columns.map(([title, cell, kind]) => h('td', { class: kind, 'data-title': title }, h('div', cell(row)))))))));

export function notice(problem, action) {
  const askForKey = () => { session.asking = true; redraw(); };
  return h('div.notice', { class: problem.status !== 501 && 'bad' },
    h('span', problem.message), problem.field === 'Authorization' && button('Enter a key', askForKey), action);
}

// Services that fail in the same way get one notice.
export const notices = (problems) => [...new Map(problems.map((problem) => [problem.message, problem])).values()].map((problem) => notice(problem));

// loaded shows a feed's data, or why there is none.
export function loaded(feed, view) {
  if (feed.error) return notice(feed.error);
  return feed.data ? view(feed.data) : h('p.empty', 'Loading…');
}

// submitted hands a form's trimmed values to a function.
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(valuesOf(event.currentTarget), event.currentTarget);
};

export const valuesOf = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));

export function toast(message, tone) {
  const element = h('div.toast', { class: tone }, message);
  document.getElementById('toasts').append(element);
  setTimeout(() => element.remove(), tone === 'bad' ? 12_000 : 6000);
}
