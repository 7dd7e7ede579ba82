// The list of orders, and one order in full.

import { query } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { moment, money, NONE } from '../lib/format.js';
import { use } from '../lib/live.js';
import { story, useOrder } from '../parts/story.js';
import { badge, card, empty, facts, field, filters, heading, loaded, notice, orderLink, pager, select, table, when } from '../parts/ui.js';

export const orders = ({ id, parameters }) => (id ? one(id) : list(parameters));

function list({ status = 'pending', customer_id, after }) {
  const filter = { status, customer_id };
  const feed = use(`orders/v1/orders${query({ status: status === 'any' ? '' : status, customer_id, after, limit: 25 })}`, 5000);
  return [
    heading('Orders', 'Open one for its story: each try, its topic and the provider’s answer.'),
    card({ title: 'Oldest first' },
      filters('orders',
        field('Status', select('status', status, [['pending', 'Pending'], ['paid', 'Paid'], ['failed', 'Failed'], ['any', 'Any']])),
        field('Customer', h('input', { name: 'customer_id', value: customer_id, placeholder: 'Any' }))),
      loaded(feed, ({ items }) => (items.length === 0 ? empty('No orders match', 'Try another status or customer.') : table([
        ['Order', (order) => orderLink(order.id)],
        ['Status', (order) => [badge(order.status), h('small', order.failure_code)]],
        ['Customer', (order) => order.customer_id],
        ['Payment method', (order) => h('code', order.payment_method)],
        ['Amount', (order) => money(order.amount, order.currency), 'end'],
        ['Accepted', (order) => when(order.created_at), 'end'],
      ], items, (order) => order.id))),
      pager('orders', { ...filter, after }, feed.data?.next)),
  ];
}

function one(id) {
  const feeds = useOrder(id);
  const [order, payment] = [feeds.order.data, feeds.payment.data];
  const known = order ?? payment;
  const head = heading(['Order ', known && badge(known.status)], h('code', id));
  if (!known && !feeds.audit.data && !feeds.letters.data?.items.length) return [head, card({ title: 'Story' }, unknown(Object.values(feeds)))];

  return [head, h('div.pair',
    card({ title: 'Story' }, story(feeds)),
    card({ id: 'details', title: 'Details' }, facts([
      ['Amount', known ? money(known.amount, known.currency) : NONE],
      ['Customer', order?.customer_id ?? NONE],
      ['Payment method', order ? h('code', order.payment_method) : NONE],
      ['Payment intent', payment?.intent_id ? h('code', payment.intent_id) : NONE],
      ['Accepted', moment(order?.created_at)],
      ['Settled', moment(payment?.settled_at)],
      ...(order?.duplicate_of ? [['Duplicate of', orderLink(order.duplicate_of)]] : []),
    ]), feeds.order.error?.status === 404 && h('div.notice', 'The order API does not know this id. Another producer may have written it to Kafka.')))];
}

function unknown(feeds) {
  if (feeds.some((feed) => !feed.at)) return h('p.empty', 'Loading…');
  const gaps = feeds.filter(({ error }) => error && error.status !== 404);
  if (gaps.length === 0) return empty('No order has this id', 'Every service was asked. Check that the whole id was copied.');
  return [empty('Not found so far', 'Not every service could be asked.'), gaps.map(({ error }) => notice(error))];
}
