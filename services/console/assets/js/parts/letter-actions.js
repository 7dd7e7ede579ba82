// Replaying and discarding one dead letter, and resolving it.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { money, words } from '../lib/format.js';
import { ask } from './dialog.js';
import { button, field, select } from './ui.js';

export const REPLAY_EFFECT = 'A replay tries the payment again. It can charge an order for the first time, never for a second.';
export const DISCARD_EFFECT = 'A discard cancels the payment and fails its order for good. One that turns out to be charged ends as paid.';

export const allowOld = () => h('label.check', h('input', { type: 'checkbox', name: 'allow_old' }), 'Also charge orders past the age limit for replays');

export const needsPerson = (letter) => letter.in_doubt && ['charged_elsewhere', 'unknown_intent', 'unknown_charge'].includes(letter.cause);

export const letterButtons = (letter, kind) => (letter.state === 'open' ? h('div.actions',
  letter.in_doubt && button('Resolve', () => resolve(letter), `resolve ${kind}`),
  button('Replay', () => replay(letter), `replay ${kind}`),
  button('Discard', () => discard(letter), `discard ${kind}`)) : null);

const post = (letter, action, body) => call(`retry/v1/dead-letters/${letter.id}/${action}`, { method: 'POST', body });

const titleFor = (action, letter) => `${words(action)} letter ${letter.id}${letter.currency ? `, for ${money(letter.amount, letter.currency)}` : ''}?`;

const OUTCOMES = [
  ['', 'Choose…'],
  ['paid', 'Paid: the charge below is for this order'],
  ['failed', 'Failed: this order was not charged, and never will be'],
  ['unrelated', "Unrelated: the charge that was found is somebody else's"],
];

const resolve = (letter) => ask({
  title: titleFor('resolve', letter),
  text: `Look the order up at the provider, and say what you found. The letter says: ${letter.error || letter.cause}`,
  verb: 'Resolve',
  danger: true,
  fields: [
    () => field('Outcome', select('outcome', '', OUTCOMES)),
    () => field("The provider's id of the charge", h('input', { name: 'provider_ref', maxlength: 255, autocomplete: 'off', placeholder: 'Needed for paid' })),
  ],
  async act(body) {
    const { id, state, payment } = await post(letter, 'resolve', body);
    return state === 'open' ? `Letter ${id} stays open, and can now be replayed or discarded.` : `Letter ${id} is ${state}; its payment is ${payment}.`;
  },
});

const replay = (letter) => ask({
  title: titleFor('replay', letter),
  text: REPLAY_EFFECT,
  verb: 'Replay',
  fields: [allowOld],
  act: ({ by, reason, allow_old }) => post(letter, 'replay', { by, reason, allow_old: Boolean(allow_old) }).then(() => `Letter ${letter.id} is replayed.`),
});

const DISCARD_EFFECTS = {
  fails_order: DISCARD_EFFECT,
  touches_no_order: 'This record stands for no order. The letter is closed and its bytes are kept. No order fails, and no payment is cancelled.',
};

// Only the server can tell whether a record that cannot be read is one of our own orders.
const discard = (letter) => ask({
  title: titleFor('discard', letter),
  verb: 'Discard',
  danger: true,
  async preview() {
    const { state, on_discard: effect } = await call(`retry/v1/dead-letters/${letter.id}`);
    const text = state !== 'open' ? `It is ${state} already.` : DISCARD_EFFECTS[effect] ?? 'Whether this fails an order is unknown just now.';
    return { ready: state === 'open', view: () => h('div.notice', { class: effect !== 'touches_no_order' && 'warn' }, text) };
  },
  async act(body) {
    const { state, payment } = await post(letter, 'discard', body);
    return `Letter ${letter.id} is ${state}; ${payment === 'untouched' ? 'no order was touched' : `its payment is ${payment}`}.`;
  },
});
