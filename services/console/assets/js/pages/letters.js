// Dead letters: what is there, then the letters that match a filter.

import { query } from '../lib/api.js';
import { causeName } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { inDoubtCount, useSummary } from '../lib/feeds.js';
import { ago, count, money, NONE, words } from '../lib/format.js';
import { hrefOf } from '../lib/route.js';
import { actOnMany } from '../parts/bulk.js';
import { recentJobs } from '../parts/jobs.js';
import { letterButtons } from '../parts/letter-actions.js';
import { applyFilters, carried, filters, pager, timeField, useNewestFirst } from '../parts/lists.js';
import { amounts, badge, button, card, doubt, empty, field, heading, letterLink, loaded, orderLink, select, table, tile, when } from '../parts/ui.js';
import { letter } from './letter.js';

const AGES = {
  under_1h: ['Under an hour', { since: '1h' }],
  under_1d: ['An hour to a day', { since: '1d', until: '1h' }],
  under_7d: ['A day to a week', { since: '7d', until: '1d' }],
  older: ['Over a week', { until: '7d' }],
};
const STATES = [['', 'Open'], ...['replayed', 'discarded', 'settled', 'all'].map((state) => [state, words(state)])];

const filtered = (filter) => hrefOf('dead-letters', '', filter);

export function letters({ id, parameters }) {
  if (id) return letter(id);
  const summary = useSummary();
  const head = heading('Dead letters', 'Payments that used up their retries, and records that cannot be used. Their orders stay pending until you decide.');
  return [head, summary.data && totals(summary.data), recentJobs(), summary.data?.count > 0 && groups(summary.data), list(parameters, summary.data)];
}

function totals(summary) {
  const inDoubt = inDoubtCount(summary);
  const sums = (amountOf) => {
    const pairs = summary.totals.map((total) => [total.currency, amountOf(total)]).filter(([, amount]) => amount > 0);
    return pairs.length ? amounts(pairs) : 'No amount to show';
  };
  return h('div.tiles.wide',
    tile({ label: 'Open', value: count(summary.count), note: summary.oldest_at ? `The oldest arrived ${ago(summary.oldest_at)}` : 'None is waiting', href: filtered({}) }),
    tile({ label: 'Money may have moved', value: count(inDoubt), tone: inDoubt > 0 && 'warn', note: sums((t) => t.in_doubt_amount), href: filtered({ in_doubt: true }) }),
    tile({ label: 'No charge known', value: count(summary.count - inDoubt), note: sums((t) => t.amount - t.in_doubt_amount), href: filtered({ in_doubt: false }) }));
}

const showList = () => document.getElementById('letters').scrollIntoView();

const groups = (summary) => card({ id: 'groups', title: 'By cause and age', text: 'Choose a group to filter the letters below.' },
  table([
    ['Cause', (g) => h('a', { href: filtered({ cause: g.cause, in_doubt: g.in_doubt, ...AGES[g.age][1] }), onclick: showList }, causeName(g.cause))],
    ['Age', (g) => AGES[g.age][0], 'nowrap'],
    ['Money', (g) => doubt(g.in_doubt)],
    ['Totals', (g) => amounts(g.totals.map((total) => [total.currency, total.amount]))],
    ['Letters', (g) => h('strong', count(g.count)), 'end'],
  ], summary.groups, (g) => `${g.cause} ${g.age} ${g.in_doubt}`));

function list({ cause, order_id, since, until, in_doubt, job, from_job, state, after }, summary) {
  const filter = { cause, order_id, since, until, in_doubt, job, from_job, state };
  const { feed, newer } = useNewestFirst('retry/v1/dead-letters', { ...filter, after }, (id) => String(BigInt(id) + 1n));
  const causes = [...new Set([cause, ...summary?.groups.map((g) => g.cause) ?? []])].filter(Boolean).sort();
  const narrowed = query(filter);

  // The filter is read from the form at the click, so one that was typed and not submitted counts too. The buttons
  // stay while the list loads, since leaving a field reloads it in the middle of that click.
  const inBulk = (action) => button(`${words(action)} in bulk…`, () => {
    const typed = applyFilters('dead-letters', document.querySelector('#letters form'));
    delete typed.state;
    actOnMany(action, typed);
  }, `${action}-many ${action === 'replay' ? 'primary' : ''}`);
  const actions = [newer, !state && !job && summary?.count > 0 && ['replay', 'discard'].map(inBulk)];

  return card({ id: 'letters', title: 'Letters', text: 'Newest first. A bulk action takes those that match the filter.', actions },
    filters('dead-letters',
      field('Cause', select('cause', cause, [['', 'Any'], ...causes.map((name) => [name, causeName(name)])])),
      field('Money', select('in_doubt', in_doubt, [['', 'Any'], ['true', 'May have moved'], ['false', 'No charge known']])),
      timeField('Since', 'since', since),
      timeField('Until', 'until', until),
      field('Order id', h('input', { name: 'order_id', value: order_id, placeholder: 'Any', autocomplete: 'off' })),
      field('State', select('state', state, STATES)),
      carried('Taken by job', 'job', job), carried('Came back from job', 'from_job', from_job),
      narrowed && h('a.button', { href: filtered({}) }, 'Clear')),
    loaded(feed, ({ items }) => {
      if (items.length) return rows(items);
      return narrowed || after ? empty('No letters match', 'Widen the filter, or clear it.') : empty('No open dead letters', 'Nothing needs an operator.');
    }),
    pager('dead-letters', { ...filter, after }, feed.data?.next));
}

const rows = (items) => table([
  ['Letter', (l) => [letterLink(l.id), l.replay_of && h('small', 'after ', letterLink(l.replay_of))], 'nowrap'],
  ['Order', (l) => orderLink(l.order_id), 'wide'],
  ['Cause', (l) => [causeName(l.cause), h('small', l.error)]],
  ['Money', (l) => (l.state === 'open' ? doubt(l.in_doubt) : l.payment ?? NONE)],
  ['Amount', (l) => money(l.amount, l.currency), 'end'],
  ['Arrived', (l) => when(l.dead_at), 'end'],
  ['', (l) => letterButtons(l, 'small') ?? badge(l.state), 'end'],
], items, (l) => l.id);
