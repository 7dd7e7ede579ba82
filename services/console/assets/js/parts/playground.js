// Sends an order of a chosen fate to the mock provider, and follows it.

import { call, newKey } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { redraw } from '../lib/live.js';
import { hrefOf } from '../lib/route.js';
import { story, useOrder } from './story.js';
import { button, card, field, notice, orderLink } from './ui.js';

const FATES = [
  ['pm_card_visa', 'Good card', 'Paid at once', 'Two calls to the provider, and one result.'],
  ['pm_card_visa_chargeDeclined', 'Declined', 'Fails for good', 'A final answer is a result. It is never retried.'],
  ['pm_mock_flaky_2', 'Flaky', 'Fails twice, then pays', 'It waits on retry topics while others pass it.'],
  ['pm_mock_broken', 'Broken', 'Becomes a dead letter', 'It fails until the retries run out. Then switch on “Heal broken cards” and replay it.'],
  ['pm_mock_lost_reply', 'Lost reply', 'Charged, but no answer', 'A blind retry would charge twice. The next try asks the provider first.'],
  ['pm_mock_slow', 'Slow', 'Charged after a timeout', 'A timeout is not a failure: the money may still move.'],
];

// A fate's id is its payment method, unless its last entry gives the order another.
const OTHER_FATES = [
  ['manual', 'Hold', 'Captured by hand', 'The card is only authorized. Capture all or a part, or cancel.',
    () => ({ payment_method: 'pm_card_visa', capture_method: 'manual' })],
  ['pm_card_authenticationRequired', '3-D Secure', 'Asks the customer', 'Play the customer: open the authentication page, and pass or fail.',
    () => ({ return_url: `${location.origin}${location.pathname}#/orders` })],
  ['pm_mock_debit', 'Bank debit', 'Pays after a wait', 'A real debit takes days. Meanwhile it uses no retry and holds up no other order.',
    () => ({ payment_method_type: 'sepa_debit', mandate: 'mandate_console' })],
  ['scheduled', 'Scheduled', 'Charged in a minute', 'It waits in the order service, and can be cancelled until then.',
    () => ({ payment_method: 'pm_card_visa', not_before: new Date(Date.now() + 60_000).toISOString() })],
  ['pm_card_refundFail', 'Closed card', 'Pays, but refunds fail', 'Refund it: the refund succeeds, and then the bank returns it.'],
  ['pm_card_createDispute', 'Disputed', 'Pays, then is disputed', 'The bank takes the money back, so a refund would pay the customer twice.'],
];

// The tour gives way to a story, so each of its stops points to the next.
const NEXT = { pm_mock_lost_reply: 'Next, send a broken card.', pm_mock_broken: 'After that, switch on an outage and watch the breaker.' };
const TOUR = [
  ['Send a lost reply', 'The card is charged, but no answer comes back. A plain retry would charge it again.'],
  ['Send a broken card', 'It steps through the retry topics to the dead letters, and other orders keep flowing. Heal it, then replay it.'],
  ['Switch on an outage', 'The breaker opens and orders wait in Kafka. Switch it off, and the backlog drains.'],
];

let sent = null; // the latest request: {fate, terms, lesson, key, reference, id, times, problem}
let sending = false;

// The second click of a double click is no second order, and nor is one that comes before the first is answered.
async function send(click, request) {
  if (sending || click.detail > 1) return;
  [sent, sending] = [request, true];
  try {
    const order = await call('orders/v1/orders', {
      method: 'POST',
      headers: { 'Idempotency-Key': request.key },
      body: { customer_id: 'console', amount: 1999, currency: 'USD', payment_method: request.fate, reference: request.reference || undefined, ...request.terms },
    });
    Object.assign(request, { times: order.id === request.id ? request.times + 1 : 1, id: order.id, problem: null });
  } catch (problem) {
    request.problem = problem;
  }
  sending = false;
  redraw();
}

const typedReference = () => document.getElementById('reference').value.trim();

const fateButton = ([fate, title, text, lesson, terms]) => h('button', {
  type: 'button', id: fate, title: text, 'aria-pressed': String(sent?.fate === fate),
  onclick: (click) => send(click, { fate, terms: terms?.(), lesson, key: newKey(), reference: typedReference() }),
}, h('strong', title), h('small', text));

export const playground = () => card({ id: 'playground', title: 'Send an order', text: 'Pick its fate, and watch what becomes of it.' },
  field('Reference, which is paid only once', h('input', { id: 'reference', placeholder: 'Optional, such as INV-1001', autocomplete: 'off', maxlength: 255 })),
  h('div.fates', FATES.map(fateButton)),
  h('div.fates.compact', OTHER_FATES.map(fateButton)),
  sent ? followed(sent) : tour());

const tour = () => h('div.tour', h('h3', 'A one-minute tour'), h('ol', TOUR.map(([title, text]) => h('li', h('strong', title), h('p', text)))));

const refusal = (problem) => (problem.duplicateOf
  ? h('div.notice.warn', { id: 'refused' }, h('span', 'Refused with 409, so nothing is charged. Order ', orderLink(problem.duplicateOf), ' has this reference, and is pending or paid.'))
  : notice(problem));

const followed = (request) => h('div.followed',
  !request.problem && h('p.lesson', request.lesson, ' ', h('span.muted', NEXT[request.fate])),
  request.problem && refusal(request.problem),
  request.id && story(useOrder(request.id)),
  request.times > 1 && h('div.notice.good', { id: 'repeated' }, `Sent ${request.times} times with one Idempotency-Key. It is still one order.`),
  h('div.actions',
    button('Send the same request again', (click) => send(click, request), 'again'),
    request.id && h('a', { href: hrefOf('orders', request.id) }, 'Details')));
