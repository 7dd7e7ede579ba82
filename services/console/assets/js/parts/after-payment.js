// The steps of a story that follow the charge: refunds and disputes.

import { disputeWords, refundFailureWords } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { money } from '../lib/format.js';
import { resolveButton } from './order-actions.js';

// The order service hears of a request first, and the ledger of its outcome.
export function refundsOf({ payment, refunds }) {
  const known = [...refunds?.data?.items ?? [], ...payment.data?.refunds ?? []];
  return [...new Map(known.map((refund) => [refund.id, refund])).values()];
}

const REFUNDS = new Map([
  ['pending', ['waiting', 'It is on its way.']],
  ['succeeded', ['good', 'The money went back.']],
  ['failed', ['bad', 'The customer does not get this money.']],
  ['unknown', ['warn', 'It was sent, and the provider has neither shown nor refused it. Its amount stays reserved.']],
]);

export function refundStep(refund, currency) {
  const { id, amount, status, failure_code: code, resolved_by: by, resolved_reason: reason } = refund;
  const [tone, meaning] = REFUNDS.get(status) ?? [];
  return {
    key: id, tone, title: `Refund of ${money(amount, currency)}: ${status}`, at: refund.requested_at,
    text: [code && `${code}.`, refundFailureWords(code), meaning, by && `Resolved by ${by}${reason ? `: ${reason}` : '.'}`].filter(Boolean).join(' '),
    more: [h('p', h('code', id)), status === 'unknown' && resolveButton(refund, currency)],
  };
}

const DISPUTE_TONES = { won: 'good', warning_closed: 'good', prevented: 'info', lost: 'bad' };

export function disputeSteps({ order, payment }) {
  const status = order.data?.dispute_status; // all that is known without the payment service
  return (payment.data?.disputes ?? (status ? [{ status }] : [])).map((dispute) => ({
    tone: DISPUTE_TONES[dispute.status] ?? 'warn', title: `Dispute: ${dispute.status.replaceAll('_', ' ')}`,
    text: disputeWords(dispute.status), more: dispute.id && h('p', h('code', dispute.id)),
  }));
}
