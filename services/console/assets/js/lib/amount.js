// Reads an amount of money as a person types it. What could mean two amounts is refused, never guessed.

import { Problem, session } from './api.js';

const MAX_DIGITS = 15; // a JavaScript number holds these exactly

// Thousands as in 1,234,567, or as India writes them: 12,34,567. One mark is used throughout.
const WHOLE = /^(\d*|[1-9]\d{0,2}([,.' ])\d{3}(\2\d{3})*|[1-9]\d?(,\d\d)+,\d{3})$/;

const refuse = (why) => { throw new Problem(422, why, 'amount'); };

// parseAmount('1.234,50 €', 'EUR') is 123450, in minor units. It throws a Problem that says what is wrong.
export function parseAmount(typed, currency) {
  const decimals = session.setup.decimals[currency];
  if (!Number.isInteger(decimals)) refuse(`this page does not know the units of ${currency}: use the API`);
  const text = withoutCurrency(typed, currency);
  if (text.startsWith('-')) refuse('type the amount without a minus sign');
  if (!/^[\d,.' ]*\d$/.test(text)) refuse(`type an amount of ${currency} in digits, such as ${plain(1250, currency)}`);

  const [whole, fraction] = split(text, decimals);
  if (fraction.length > decimals && !/^00?$/.test(fraction)) refuse(`${currency} has ${decimals || 'no'} decimals, and ${text} has ${fraction.length}`);
  const digits = (whole.replace(/\D/g, '') + fraction.padEnd(decimals, '0').slice(0, decimals)).replace(/^0+/, '');
  if (digits.length > MAX_DIGITS) refuse('the amount is too large');
  return Number(digits) || refuse('the amount must be above zero');
}

// plain writes an amount so that parseAmount reads it back.
export function plain(amount, currency) {
  const decimals = session.setup.decimals[currency] ?? 0;
  const digits = String(amount).padStart(decimals + 1, '0');
  return decimals ? `${digits.slice(0, -decimals)}.${digits.slice(-decimals)}` : digits;
}

// withoutCurrency drops the currency's own code or symbol, and leaves any other to be refused.
function withoutCurrency(typed, currency) {
  const normal = (text) => text.normalize('NFKC').toUpperCase().replaceAll('’', "'").replace(/\s+/g, ' ').trim();
  const symbol = (currencyDisplay) =>
    new Intl.NumberFormat('en', { style: 'currency', currency, currencyDisplay }).formatToParts(0).find((part) => part.type === 'currency').value;
  let text = normal(typed);
  for (const name of ['code', 'symbol', 'narrowSymbol'].map(symbol).map(normal)) {
    // In Rs.50 the point ends an abbreviation, and in $.50 it begins the cents.
    if (/\p{L}$/u.test(name) && text.startsWith(`${name}.`)) refuse(`the point in ${typed.trim()} is ambiguous: type the digits alone`);
    if (text.startsWith(name)) text = text.slice(name.length).trim();
    else if (text.endsWith(name)) text = text.slice(0, -name.length).trim();
  }
  return text;
}

// split gives the whole units and the digits after the decimal mark, which may be a point or a comma.
function split(text, decimals) {
  const [, whole, mark, fraction] = text.match(/^(.*)([.,])(\d+)$/) ?? [];
  const asDecimal = mark && !whole.includes(mark) && WHOLE.test(whole);
  const asThousands = WHOLE.test(text);
  if (asDecimal && asThousands) { // such as 1,234
    if (decimals === 0) return [text, ''];
    if (decimals === 3 && mark === '.') return [whole, fraction]; // as this page shows dinars
    refuse(`${text} is ambiguous, since "${mark}" could mark thousands or decimals: type ${whole}${fraction} or ${whole}.${fraction.padEnd(decimals, '0').slice(0, decimals)}`);
  }
  if (asDecimal) return [whole, fraction];
  return asThousands ? [text, ''] : refuse(`${text} has a separator in an odd place: leave out those between thousands`);
}
