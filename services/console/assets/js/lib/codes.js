// Failure and advice codes, in words that support staff can pass on. A code that is not here is shown as it is.

const FAILURES = new Map([
  ['duplicate_reference', 'Another order with this reference was already paid or being paid.'],
  ['provider_customer_required', 'The card is saved to a customer at the provider, and the order did not name that customer.'],
  ['provider_customer_unknown', 'The provider does not know the customer that the order names.'],
  ['provider_customer_mismatch', 'The card is not saved to the customer that the order names.'],
]);

const ADVICE = new Map([
  ['try_again_later', 'The bank says that this card may work later.'],
  ['do_not_try_again', 'The bank says not to try this card again. Ask for another way to pay.'],
  ['confirm_card_data', 'The bank says that some card details are wrong. Ask the customer to check them.'],
]);

export const failureWords = (code) => FAILURES.get(code);
export const adviceWords = (code) => ADVICE.get(code);
