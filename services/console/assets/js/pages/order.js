// One order in full.

import { h } from '../lib/dom.js';
import { moment, money, NONE, UNKNOWN } from '../lib/format.js';
import { redirect } from '../lib/route.js';
import { chargesCard } from '../parts/charges.js';
import { captured } from '../parts/order-actions.js';
import { isGap } from '../parts/search.js';
import { story, useOrder } from '../parts/story.js';
import { badge, card, customerLink, facts, heading, metadata, orderLink, phaseBadge, referenceLink } from '../parts/ui.js';

const code = (value) => (value ? h('code', value) : NONE);

// order gives null if every service that is connected says that it knows no such id.
export function order(id) {
  const feeds = useOrder(id);
  const [accepted, payment, audited] = [feeds.order.data, feeds.payment.data, feeds.audit.data];
  const known = accepted ?? payment;
  const head = heading(['Order ', known && [badge(known.status), ' ', phaseBadge(known.phase)]], h('code', id));

  // Some services forgive capitals or quotes. Others do not, so their part of the story would be missing.
  const spelling = accepted?.id ?? payment?.order_id ?? audited?.order_id ?? id;
  const misspelled = spelling !== id && feeds.order.at && feeds.payment.at;
  if (misspelled) redirect('orders', spelling);
  if (misspelled || !feeds.order.at || !feeds.payment.at) return [head, h('p.empty', 'Loading…')];
  if (!known && !audited && !feeds.letters.data?.items.length) {
    if (Object.values(feeds).some((feed) => !feed.at)) return [head, h('p.empty', 'Loading…')];
    if (!Object.values(feeds).some(({ error }) => isGap(error) && error.status !== 501)) return null;
  }

  const ofOrder = (view) => (accepted ? view(accepted) : isGap(feeds.order.error) ? UNKNOWN : NONE);
  return [
    head,
    h('div.pair',
      card({ id: 'story', title: 'Story' }, story(feeds)),
      card({ id: 'details', title: 'Details' }, facts([
        ['Amount', known ? money(known.amount, known.currency) : UNKNOWN],
        known?.status === 'paid' && ['Captured', money(captured(known), known.currency)],
        known?.amount_refunded > 0 && ['Refunded', money(known.amount_refunded, known.currency)],
        ['Reference', known ? referenceLink(known.reference) : UNKNOWN],
        ['Customer', ofOrder((o) => customerLink(o.customer_id))],
        ['Provider’s customer', ofOrder((o) => code(o.provider_customer))],
        ['Payment method', ofOrder((o) => code(o.payment_method))],
        accepted?.mandate && ['Mandate', code(accepted.mandate)],
        ['Provider’s id', known ? code(accepted?.provider_ref || payment?.intent_id) : UNKNOWN],
        known?.advice_code && ['Bank’s advice', code(known.advice_code)],
        ['Metadata', ofOrder((o) => metadata(o.metadata))],
        ['Accepted', ofOrder((o) => moment(o.created_at))],
        accepted?.not_before && ['Not before', moment(accepted.not_before)],
        payment?.settled_at && ['Ended', moment(payment.settled_at)],
        accepted?.duplicate_of && ['Duplicate of', orderLink(accepted.duplicate_of)],
      ]), feeds.order.error?.status === 404 && payment && h('div.notice', 'The order API does not know this id. Another producer may have written it to Kafka.'))),
    audited?.charges?.some((charge) => charge.extra) && chargesCard(id, audited),
  ];
}
