// The charges that the provider has for one order, and refunding one that should not be there.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, moment, money, plural } from '../lib/format.js';
import { ask } from './dialog.js';
import { badge, button, card, table } from './ui.js';

export const needsRefund = (charge) => charge.extra && charge.refunded < charge.amount;

export function chargesCard(orderID, { charges, charge_count: total }) {
  const text = total > charges.length && `The first ${count(charges.length)} are named here. Look the others up at the provider, by the order’s id.`;
  return card({ id: 'charges', title: `${plural(total, 'charge')} at the provider`, text }, table([
    ['Provider’s id', (c) => h('code', c.provider_ref)],
    ['What it is', (c) => [role(c), c.foreign && h('small', 'It was not made by this pipeline.')]],
    ['Made', (c) => moment(c.created_at), 'nowrap'],
    ['Amount', (c) => [money(c.amount, c.currency), c.refunded > 0 && h('small', `${money(c.refunded, c.currency)} refunded`)], 'end'],
    ['', (c) => needsRefund(c) && button('Refund this charge', () => refund(orderID, c), 'refund-charge small'), 'end'],
  ], charges, (c) => c.provider_ref));
}

const role = (charge) => (!charge.extra ? badge('pays the order', 'info') : needsRefund(charge) ? badge('extra', 'bad') : badge('extra, refunded', 'good'));

const OUTCOMES = {
  succeeded: (amount) => `${amount} went back. If nothing else is wrong, resolve the finding.`,
  pending: (amount) => `The provider is at work on the refund of ${amount}.`,
};

// The audit's list may be minutes old, so the payment service is asked what the provider says now.
function refund(orderID, { provider_ref: id }) {
  const path = `payment/v1/charges/${encodeURIComponent(id)}`;
  ask({
    title: 'Refund this extra charge?',
    text: `What is left of ${id} goes back to the customer, which cannot be undone. The order stays as it is. However often you confirm, it is refunded once.`,
    verb: 'Refund',
    danger: true,
    signed: true,
    async preview() {
      const { amount, refunded, currency, refundable, why_not: whyNot } = await call(path);
      if (!refundable) return { view: () => h('div.notice.warn', `It cannot be refunded here: ${whyNot}`) };
      const payment = await call(`payment/v1/payments/${encodeURIComponent(orderID)}`);
      const view = () => [
        h('div.notice', 'The provider confirms that this charge does not pay the order.'),
        payment.amount_refunded > 0 && h('div.notice.warn', `${money(payment.amount_refunded, payment.currency)} of the order itself has been refunded. `,
          'If that was meant for this charge, the customer would get it back twice.'),
      ];
      return { ready: true, verb: `Refund ${money(amount - refunded, currency)}`, view };
    },
    async act({ by, reason }) {
      const { status, amount, currency } = await call(`${path}/refund`, { method: 'POST', body: { order_id: orderID, by, reason } });
      call('audit/v1/audit/refresh', { method: 'POST' }).catch(() => {}); // the audit finds the refund later in any case
      if (!OUTCOMES[status]) throw new Error('The refund failed, and no money went back. Look the charge up at the provider.');
      return OUTCOMES[status](money(amount, currency));
    },
  });
}
