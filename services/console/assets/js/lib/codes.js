// Codes, causes and statuses, in words that support staff can pass on. A code that is not here is shown as it is.

const FAILURES = new Map([
  ['duplicate_reference', 'Another order with this reference was already paid or being paid.'],
  ['provider_customer_required', 'The card is saved to a customer at the provider, and the order did not name that customer.'],
  ['provider_customer_unknown', 'The provider does not know the customer that the order names.'],
  ['provider_customer_mismatch', 'The card is not saved to the customer that the order names.'],
  ['canceled_by_request', 'The shop or an operator cancelled it.'],
  ['authentication_required', 'The bank wants the customer to authenticate, and the order had no return_url to say that they were present.'],
  ['authentication_timeout', 'The customer did not authenticate in time.'],
  ['payment_intent_authentication_failure', 'The customer failed the bank’s authentication, or gave up on it.'],
  ['manual_capture_not_supported', 'This provider’s adapter cannot hold money for a later capture.'],
  ['canceled', 'It was cancelled at the provider, and not through payonce.'],
  ['mandate_required', 'A debit needs the customer’s mandate, and the order named none.'],
  ['mandate_invalid', 'The provider does not accept the mandate that the order names.'],
  ['payment_method_type_invalid', 'The provider does not accept the order’s payment_method_type for this payment.'],
  ['capture_method_invalid', 'This way to pay cannot be held for a later capture.'],
  ['return_url_invalid', 'The provider does not accept the order’s return_url.'],
  ['authorization_expired', 'The hold on the card ran out before anyone captured it.'],
]);

const REFUND_FAILURES = new Map([
  ['amount_exceeds_captured', 'With the other refunds, it would be more than was paid.'],
  ['payment_not_paid', 'The order was not paid, so there is nothing to give back.'],
  ['refunds_not_supported', 'This provider’s adapter cannot refund. Do it at the provider.'],
  ['charge_disputed', 'The payment is disputed, and the bank has taken the money back already.'],
  ['provider_rejected', 'The provider refused the request.'],
  ['charge_already_refunded', 'The provider has refunded the whole payment already.'],
  ['expired_or_canceled_card', 'The card is closed. Give the money back in another way.'],
]);

const DISPUTES = new Map([
  ['warning_needs_response', 'The bank is asking about this payment, and has taken no money. Answer at the provider.'],
  ['warning_under_review', 'The bank is reading the answer to its inquiry.'],
  ['warning_closed', 'The inquiry ended, and no money was taken.'],
  ['needs_response', 'The bank has taken the money back, so it cannot be refunded. Send evidence at the provider, or accept the loss.'],
  ['under_review', 'The bank is reading the evidence. Meanwhile nothing can be refunded.'],
  ['won', 'The bank has returned the money to the shop.'],
  ['lost', 'The customer keeps the money, so it cannot be refunded.'],
  ['prevented', 'It was settled before it became a chargeback.'],
]);

// Each is [a name, what to do].
const RETRY_LATER = 'Replay it once the provider is well.';
const NO_ORDER = 'A replay cannot help. Have the sender mend it, and discard the letter.';
const CAUSES = new Map([
  ['retryable_decline', ['The bank had a passing problem', 'Every try was declined in a way that may pass. Replay it later, or discard it.']],
  ['provider_error', ['The provider had an error', RETRY_LATER]],
  ['provider_timeout', ['The provider did not answer in time', RETRY_LATER]],
  ['provider_busy', ['The provider was busy with this payment', RETRY_LATER]],
  ['provider_rejected', ['The provider refused the request', 'Its error says why. Replay it once that is mended.']],
  ['still_processing', ['The provider left the payment open', RETRY_LATER]],
  ['charged_elsewhere', ['Somebody else may have charged it', 'Look at the charge that the error names, then resolve the letter.']],
  ['unknown_intent', ['The provider no longer knows the payment', 'Check the provider’s key and your own records, then resolve the letter.']],
  ['unknown_charge', ['A charge got no answer', 'The charge was sent, and the provider has neither shown nor refused it. Look the order up there, then resolve the letter.']],
  ['replay_deferred', ['A replay is waiting its turn', 'It is sent again by itself, when the provider’s rate limit has room.']],
  ['too_old', ['Too old to charge unasked', 'Its record was lost. Replay it only if the customer still expects the charge.']],
  ['held', ['Its retries ran out earlier', 'The order’s first letter says why.']],
  ['row_refused', ['Our database refused the order', 'An engineer must mend the rule. Then replay it.']],
  ['undecodable', ['The record cannot be read', 'If its schema is missing, an engineer can restore that and replay it. Otherwise discard it.']],
  ['schema_withheld', ['The record’s schema was not given out', 'An engineer must mend the schema registry. Then replay it.']],
  ['invalid_order', ['Not a valid order', NO_ORDER]],
  ['key_mismatch', ['Sent under another order’s id', NO_ORDER]],
  ['conflict', ['Differs from the order with the same id', NO_ORDER]],
  ['pruned', ['Older than the ledger’s oldest payments', 'It may have been charged before its payment was pruned, so it was not tried. Look the order up at the provider, then discard the letter.']],
  ['invalid_command', ['Not a valid request', 'A cancel, capture or refund could not be read, or made no sense. Nothing was done, and no payment waits for it. Discard it, and ask again through the API.']],
]);

// Each is [a short name, a story's last step, its text].
export const PHASES = new Map([
  ['scheduled', ['scheduled', 'Waiting until it is due', 'Nothing has gone to the provider.']],
  ['requires_action', ['needs the customer', 'Waiting for the customer', 'Their bank wants them to authenticate (3-D Secure).']],
  ['processing', ['with the bank', 'Waiting for the bank', 'The provider is processing it. A debit can take days.']],
  ['authorized', ['authorized', 'Authorized, and waiting for a capture', 'The money is held. Capture it or cancel before the hold runs out, as a rule within 7 days.']],
  ['dead_letter', ['needs an operator', 'Waiting for an operator', 'A dead letter holds it.']],
]);

// Each is [a name, what to do].
const COMPARE = 'Compare the order with the provider’s record, and put right whichever is wrong.';
export const findingKinds = new Map([
  ['lost', ['Lost', 'The order stopped on its way, and nothing is working on it. An engineer should look.']],
  ['duplicated', ['Charged or recorded twice']],
  ['mismatched', ['Records disagree', COMPARE]],
  ['charged_without_order', ['Charged, with no order', 'The provider has a charge in this pipeline’s name, for an order that nobody knows.']],
  ['paid_without_charge', ['Paid, but never charged', 'The shop was told that it is paid, and the provider has no such charge.']],
  ['failed_but_charged', ['Failed, but charged', 'The shop was told that it failed, and the customer was charged. Refund the charge.']],
  ['charged_elsewhere', ['Charged by somebody else', 'Find out whether that charge pays this order, and resolve the order’s dead letter.']],
  ['failed_but_held', ['Failed, but money is still held', 'Cancel the hold at the provider.']],
  ['capture_mismatched', ['Captured amounts disagree', COMPARE]],
  ['refund_mismatched', ['Refunded amounts disagree', COMPARE]],
  ['refund_duplicated', ['Refunded twice', 'The customer got one refund twice.']],
  ['refunded_above_capture', ['Refunded more than was paid', COMPARE]],
  ['refund_stuck', ['A refund is stuck', 'Look it up at the provider. If the order’s story shows it as unknown, resolve it there.']],
  ['unjudged', ['Cannot be judged', 'Its records were deleted or unreadable. Check the order at the provider, then resolve this.']],
]);
const DUPLICATES = new Map([
  ['charged', ['Charged twice', 'The customer was charged more than once for one order. Refund each extra charge, then resolve this.']],
  ['reference', ['Reference paid twice', 'Two orders paid for the same thing. Refunding either of them in full clears this.']],
]);
const REPEAT = ['Recorded twice', 'A record was written twice. That alone moves no money.'];

export function findingWords({ kind, stage }) {
  const [title, advice] = kind === 'duplicated' ? DUPLICATES.get(stage) ?? REPEAT : findingKinds.get(kind) ?? [kind];
  return { title, advice };
}

const ADVICE = new Map([
  ['try_again_later', 'The bank says that this card may work later.'],
  ['do_not_try_again', 'The bank says not to try this card again. Ask for another way to pay.'],
  ['confirm_card_data', 'The bank says that some card details are wrong. Ask the customer to check them.'],
]);

export const failureWords = (code) => FAILURES.get(code);
export const refundFailureWords = (code) => REFUND_FAILURES.get(code);
export const disputeWords = (status) => DISPUTES.get(status);
export const causeName = (cause) => CAUSES.get(cause)?.[0] ?? cause;
export const causeAdvice = (cause) => CAUSES.get(cause)?.[1];
export const phaseWords = (phase) => PHASES.get(phase)?.[0] ?? phase;
export const adviceWords = (code) => ADVICE.get(code);
