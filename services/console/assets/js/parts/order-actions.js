// Cancelling, capturing and refunding an order, opening its customer's authentication page, and resolving a refund.

import { parseAmount, plain } from '../lib/amount.js';
import { call, newKey, Problem } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { money, sum } from '../lib/format.js';
import { needsRefund } from './charges.js';
import { ask } from './dialog.js';
import { button, field, select } from './ui.js';

// In these the bank has taken the money back, so a refund would pay the customer twice.
const BARS_REFUNDS = ['needs_response', 'under_review', 'lost'];

const post = (order, action, options) => call(`orders/v1/orders/${encodeURIComponent(order.id)}/${action}`, { method: 'POST', ...options });

export const captured = (paid) => paid.amount_captured || paid.amount; // an older service does not say, and took all

// orderButtons offers what applies now. The payment is null until the payment service has it. The charges are missing
// until the audit has been asked, and a refund waits for that, since it must warn of an extra one.
export function orderButtons(order, payment, refunds, charges) {
  const waiting = order.status === 'pending' && (payment?.status ?? 'pending') === 'pending' && !order.cancel_requested && !payment?.cancel_requested;
  const left = captured(order) - sum(refunds.filter((r) => r.status !== 'failed').map((r) => r.amount));
  const buttons = [
    waiting && order.phase === 'requires_action' && button('Open authentication page', () => authenticate(order), 'authenticate small'),
    waiting && order.phase === 'authorized' && !payment?.capture_amount && button('Capture', () => capture(order), 'capture small'),
    waiting && button('Cancel order', () => cancel(order), 'cancel small'),
    order.status === 'paid' && left > 0 && Boolean(charges) && !BARS_REFUNDS.includes(order.dispute_status) && button('Refund order', () => refund(order, left, charges), 'refund small'),
  ];
  return buttons.some(Boolean) && h('div.actions', { 'data-key': 'order' }, buttons);
}

const cancel = (order) => ask({
  title: `Cancel this order for ${money(order.amount, order.currency)}?`,
  text: 'It fails for good, and any hold on the card is freed. If the charge is too far along, the order ends as paid, and can then be refunded.',
  verb: 'Cancel the order',
  danger: true,
  act: (body) => post(order, 'cancel', { body }).then(() => 'The cancel was requested.'),
});

// askAmount's button repeats the amount as it was understood.
function askAmount({ currency }, most, { verb, send, ...dialog }) {
  const prefilled = plain(most, currency);
  ask({
    ...dialog,
    fields: [() => field(`Amount in ${currency}, up to ${prefilled}`, h('input', { name: 'amount', value: prefilled, inputmode: 'decimal', maxlength: 40, autocomplete: 'off' }))],
    verb({ amount = prefilled }) {
      try {
        return `${verb} ${money(parseAmount(amount, currency), currency)}`;
      } catch {
        return verb; // submitting says why
      }
    },
    act(values) {
      const amount = parseAmount(values.amount, currency);
      return send({ ...values, amount }).catch((problem) => {
        if (problem.field === 'amount') problem.message += ` The API counts in minor units, so your ${money(amount, currency)} is ${amount}.`;
        if (problem.field === 'Idempotency-Key') problem.message += ' This dialog has made its refund already. Close it, and see the story.';
        throw problem;
      });
    },
  });
}

const capture = (order) => askAmount(order, order.amount, {
  title: 'Capture this payment?',
  text: 'It can be captured once. The rest of the hold is freed.',
  verb: 'Capture',
  send: (body) => post(order, 'capture', { body }).then(() => `A capture of ${money(body.amount, order.currency)} was requested.`),
});

function refund(order, left, charges) {
  const extra = charges.some(needsRefund);
  const headers = { 'Idempotency-Key': newKey() }; // one for the dialog, so that it refunds once however often it is submitted
  askAmount(order, left, {
    title: 'Refund this payment?',
    warning: extra && 'This refunds the order itself, and leaves its extra charge. To give that back, close this and choose “Refund this charge”.',
    text: 'The money goes back to the customer, which cannot be undone. If no answer comes, confirm again here: this dialog refunds only once.',
    verb: 'Refund',
    danger: true,
    async send(body) {
      const made = await post(order, 'refunds', { headers, body });
      return `Refund of ${money(made.amount, order.currency)}: ${made.status}.`;
    },
  });
}

// The URL is fetched first, since a browser opens a tab only straight after a click.
const authenticate = (order) => ask({
  title: 'Open the customer’s authentication page?',
  text: 'It is meant for the customer, and whoever passes it completes the payment. Give its address to nobody else.',
  verb: 'Open in a new tab',
  anonymous: true,
  async preview() {
    const answer = await call(`payment/v1/payments/${encodeURIComponent(order.id)}/next-action`);
    const url = URL.parse(answer.url);
    if (!['http:', 'https:'].includes(url?.protocol)) throw new Problem(502, 'the provider’s address is not http or https, so it is not opened');
    return { url, ready: true, view: () => h('div.notice', `The page is at ${url.host}.`) };
  },
  act(_, { url }) {
    window.open(url, '_blank', 'noopener,noreferrer');
    return 'The page opens in a new tab.';
  },
});

const STATUSES = [['', 'Choose…'], ['succeeded', 'Succeeded: the money went back'], ['failed', 'Failed: no money went back']];

export const resolveButton = ({ id, amount }, currency) => h('div.actions', button('Resolve', () => ask({
  title: `Resolve the refund of ${money(amount, currency)}?`,
  text: `Look for ${id} among the payment’s refunds at the provider, and say what you found. After “failed”, the amount can be refunded again.`,
  verb: 'Resolve',
  danger: true,
  fields: [() => field('Outcome', select('status', '', STATUSES))],
  async act(body) {
    const { status } = await call(`payment/v1/refunds/${encodeURIComponent(id)}/resolve`, { method: 'POST', body });
    return `The refund’s status is now “${status}”.`;
  },
}), 'resolve-refund small'));
