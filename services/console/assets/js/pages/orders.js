// The list of orders, which is also what a search shows.

import { query } from '../lib/api.js';
import { PHASES, phaseWords } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { money, NONE, words } from '../lib/format.js';
import { hrefOf, redirect } from '../lib/route.js';
import { carried, filters, pager, timeField, useNewestFirst } from '../parts/lists.js';
import { asOrderID, searchElsewhere } from '../parts/search.js';
import { badge, card, customerLink, empty, field, heading, loaded, orderLink, phaseBadge, select, table, when } from '../parts/ui.js';
import { order } from './order.js';

const STATUSES = [['', 'Any'], ...['pending', 'paid', 'failed'].map((status) => [status, words(status)])];

// An address whose id nobody knows may hold a reference, or an id that was pasted with its quotes.
export const orders = ({ id, parameters }) => (id ? order(id) ?? list({ q: id }) : list(parameters));

const successor = (id) => id.slice(0, -12) + (BigInt(`0x${id.slice(-12)}`) + 1n).toString(16).padStart(12, '0');

function list({ q, status, phase, created_from, created_to, customer_id, reference, after }) {
  const narrower = { status, phase, created_from, created_to, customer_id, reference };
  const { feed, newer } = useNewestFirst('orders/v1/orders', { q, ...narrower, order: 'desc', after }, successor);
  const onlySearched = q && !after && !query(narrower);
  const named = onlySearched && feed.data?.items.length === 1 && feed.data.items[0].id === asOrderID(q);
  if (named) redirect('orders', asOrderID(q));

  const none = () => (onlySearched ? searchElsewhere(q, feed.error) : empty('No orders match', 'Widen the filter, or clear it.'));
  return [
    heading('Orders', 'Open one for its story: each try, and what the provider answered.'),
    card({ id: 'orders', title: 'Newest first', actions: newer },
      filters('orders',
        field('Status', select('status', status, STATUSES)),
        field('Phase', select('phase', phase, [['', 'Any'], ...[...PHASES.keys()].map((name) => [name, words(phaseWords(name))])])),
        timeField('Accepted from', 'created_from', created_from),
        timeField('Accepted before', 'created_to', created_to),
        carried('Search', 'q', q), carried('Customer', 'customer_id', customer_id), carried('Reference', 'reference', reference),
        query({ q, ...narrower }) && h('a.button', { href: hrefOf('orders') }, 'Clear')),
      onlySearched && feed.error ? none() : loaded(feed, ({ items }) => (items.length ? rows(items) : none())),
      pager('orders', { q, ...narrower, after }, feed.data?.next)),
  ];
}

const rows = (items) => table([
  ['Order', (o) => orderLink(o.id)],
  ['Reference', (o) => o.reference || NONE],
  ['Status', (o) => [badge(o.status), ' ', phaseBadge(o.phase), h('small', afterwards(o))]],
  ['Customer', (o) => customerLink(o.customer_id)],
  ['Payment method', (o) => h('code', o.payment_method)],
  ['Amount', (o) => money(o.amount, o.currency), 'end'],
  ['Accepted', (o) => when(o.created_at), 'end'],
], items, (o) => o.id);

const afterwards = (o) => [
  o.failure_code.replaceAll('_', ' '),
  o.amount_refunded > 0 && `${money(o.amount_refunded, o.currency)} refunded`,
  o.dispute_status && `dispute: ${o.dispute_status.replaceAll('_', ' ')}`,
].filter(Boolean).join(', ');
