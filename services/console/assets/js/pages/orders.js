// The list of orders, and one order in full.

import { query } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { moment, money, NONE } from '../lib/format.js';
import { use } from '../lib/live.js';
import { captured } from '../parts/order-actions.js';
import { story, useOrder } from '../parts/story.js';
import { badge, card, empty, facts, field, filters, heading, loaded, metadata, notice, orderLink, pager, phaseBadge, referenceLink, select, table, when } from '../parts/ui.js';

export const orders = ({ id, parameters }) => (id ? one(id) : list(parameters));

function list({ reference, status = reference ? 'any' : 'pending', customer_id, after }) {
  const filter = { status, customer_id, reference };
  const feed = use(`orders/v1/orders${query({ ...filter, status: status === 'any' ? '' : status, after, limit: 25 })}`, 5000);
  // Whoever types a reference wants its orders, whatever became of them.
  const anyStatus = (event) => { event.target.form.elements.status.value = 'any'; };
  return [
    heading('Orders', 'Open one for its story: each try, its topic and the provider’s answer.'),
    card({ id: 'orders', title: 'Oldest first' },
      filters('orders',
        field('Status', select('status', status, [['pending', 'Pending'], ['paid', 'Paid'], ['failed', 'Failed'], ['any', 'Any']])),
        field('Customer', h('input', { name: 'customer_id', value: customer_id, placeholder: 'Any' })),
        field('Reference', h('input', { name: 'reference', value: reference, placeholder: 'Any', oninput: anyStatus }))),
      loaded(feed, ({ items }) => (items.length === 0 ? empty('No orders match', 'Try another status, customer or reference.') : rows(items))),
      pager('orders', { ...filter, after }, feed.data?.next)),
  ];
}

const rows = (items) => table([
  ['Order', (order) => orderLink(order.id)],
  ['Reference', (order) => order.reference || NONE],
  ['Status', (order) => [badge(order.status), ' ', phaseBadge(order.phase), h('small', order.failure_code)]],
  ['Customer', (order) => order.customer_id],
  ['Payment method', (order) => h('code', order.payment_method)],
  ['Amount', (order) => money(order.amount, order.currency), 'end'],
  ['Accepted', (order) => when(order.created_at), 'end'],
], items, (order) => order.id);

const code = (value) => (value ? h('code', value) : NONE);

function one(id) {
  const feeds = useOrder(id);
  const [order, payment] = [feeds.order.data, feeds.payment.data];
  const known = order ?? payment;
  const head = heading(['Order ', known && [badge(known.status), ' ', phaseBadge(known.phase)]], h('code', id));
  if (!known && !feeds.audit.data && !feeds.letters.data?.items.length) {
    // The search takes a reference too.
    const matches = use(`orders/v1/orders${query({ reference: id, limit: 25 })}`, 5000);
    if (matches.data?.items.length) return list({ reference: id });
    return [head, card({ title: 'Story' }, unknown([...Object.values(feeds), matches]))];
  }

  return [head, h('div.pair',
    card({ title: 'Story' }, story(feeds)),
    card({ id: 'details', title: 'Details' }, facts([
      ['Amount', known ? money(known.amount, known.currency) : NONE],
      known?.status === 'paid' && ['Captured', money(captured(known), known.currency)],
      known?.amount_refunded > 0 && ['Refunded', money(known.amount_refunded, known.currency)],
      ['Reference', referenceLink(known?.reference)],
      ['Customer', order?.customer_id ?? NONE],
      ['Provider’s customer', code(order?.provider_customer)],
      ['Payment method', code(order?.payment_method)],
      order?.mandate && ['Mandate', code(order.mandate)],
      ['Payment intent', code(order?.provider_ref || payment?.intent_id)],
      known?.advice_code && ['Bank’s advice', code(known.advice_code)],
      ['Metadata', metadata(order?.metadata)],
      ['Accepted', moment(order?.created_at)],
      order?.not_before && ['Not before', moment(order.not_before)],
      ['Settled', moment(payment?.settled_at)],
      ...(order?.duplicate_of ? [['Duplicate of', orderLink(order.duplicate_of)]] : []),
    ]), feeds.order.error?.status === 404 && h('div.notice', 'The order API does not know this id. Another producer may have written it to Kafka.')))];
}

function unknown(feeds) {
  if (feeds.some((feed) => !feed.at)) return h('p.empty', 'Loading…');
  const gaps = feeds.filter(({ error }) => error && ![400, 404].includes(error.status));
  if (gaps.length === 0) return empty('No order has this id or reference', 'Every service was asked. Check that all of it was copied.');
  return [empty('Not found so far', 'Not every service could be asked.'), gaps.map(({ error }) => notice(error))];
}
