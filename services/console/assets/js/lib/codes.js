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

const CAUSES = new Map([
  ['invalid_command', 'A cancel, capture or refund could not be read, or made no sense. Nothing was done, and no payment waits for it. Discard it, and ask again through the API.'],
  ['unknown_charge', 'The charge was sent, and the provider has neither shown nor refused it. Look the order up there, then resolve the letter.'],
]);

const ADVICE = new Map([
  ['try_again_later', 'The bank says that this card may work later.'],
  ['do_not_try_again', 'The bank says not to try this card again. Ask for another way to pay.'],
  ['confirm_card_data', 'The bank says that some card details are wrong. Ask the customer to check them.'],
]);

export const failureWords = (code) => FAILURES.get(code);
export const refundFailureWords = (code) => REFUND_FAILURES.get(code);
export const disputeWords = (status) => DISPUTES.get(status);
export const causeWords = (cause) => CAUSES.get(cause);
export const adviceWords = (code) => ADVICE.get(code);
