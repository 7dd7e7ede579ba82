// The rest of a search, for what the order API does not have: another producer's order, or a charge that is not an
// order's own.

import { query } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { ONCE, use } from '../lib/live.js';
import { redirect } from '../lib/route.js';
import { empty, notices } from './ui.js';

const unwrapped = (text) => text.replace(/\p{Cf}/gu, '').replace(/^[\s"'`\p{Pi}\p{Pf}\p{Ps}<]+|[\s"'`\p{Pi}\p{Pf}\p{Pe}>.,;]+$/gu, '');

// asOrderID gives the order id that a pasted text stands for, in the form in which the order service makes them.
export const asOrderID = (text) =>
  unwrapped(text).replaceAll('-', '').toLowerCase().match(/^([\da-f]{8})([\da-f]{4})([\da-f]{4})([\da-f]{4})([\da-f]{12})$/)?.slice(1).join('-');

// An error other than these leaves open whether the service knows the id.
export const isGap = (error) => error && ![400, 404].includes(error.status);

// searchElsewhere goes to the order that a service knows under this text, or else says that there is none.
export function searchElsewhere(text, ordersError) {
  const asked = [];
  const knows = (path) => asked[asked.push(use(path, ONCE)) - 1].data;
  const ids = [...new Set([text, unwrapped(text), asOrderID(text)])].filter((id) => id && !/^\.+$/.test(id));
  let found = ids.flatMap((id) => [
    knows(`payment/v1/payments/${encodeURIComponent(id)}`),
    knows(`audit/v1/audit/orders/${encodeURIComponent(id)}`),
    knows(`retry/v1/dead-letters${query({ order_id: id, state: 'all', limit: 1 })}`)?.items[0],
  ]).find(Boolean)?.order_id;

  // This costs a call to the provider, so it comes last, and only for what could be one of its ids.
  if (!found && asked.every((feed) => feed.at) && !asOrderID(text) && /^[\w-]{6,}$/.test(unwrapped(text))) {
    found = knows(`payment/v1/charges/${unwrapped(text)}`)?.order_id;
  }
  if (found) redirect('orders', found);
  if (found || asked.some((feed) => !feed.at)) return h('p.empty', 'Loading…');

  const gaps = [ordersError, ...asked.map((feed) => feed.error).filter(isGap)].filter(Boolean);
  if (gaps.length === 0) return empty('No such order', 'No order has this id, reference, customer or provider id. Check that all of it was copied.');
  const connected = !ordersError && gaps.every((error) => error.status === 501);
  return [
    connected ? empty('No such order', 'None of the services that the console is connected to knows it.') : empty('Unknown', 'Not every service could be asked.'),
    notices(gaps),
  ];
}
