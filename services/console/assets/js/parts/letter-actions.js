// Replaying and discarding dead letters, singly or by filter, and resolving them.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, duration, money, plural, words } from '../lib/format.js';
import { ask } from './dialog.js';
import { amounts, button, field, select } from './ui.js';

const EFFECTS = {
  replay: 'A replay goes to the first retry topic. It can charge an order for the first time, never for a second.',
  discard: 'A discard cancels the payment and fails its order for good. One that turns out to be charged ends as paid.',
};

const allowOld = () => h('label.check', h('input', { type: 'checkbox', name: 'allow_old' }), 'Also charge orders past the age limit for replays');
const extras = (action) => (action === 'replay' ? [allowOld] : []);

export const needsPerson = (letter) => letter.in_doubt && ['charged_elsewhere', 'unknown_intent', 'unknown_charge'].includes(letter.cause);

export const letterButtons = (letter, kind) => (letter.state === 'open' ? h('div.actions',
  letter.in_doubt && button('Resolve', () => resolve(letter), `resolve ${kind}`),
  button('Replay', () => actOnOne('replay', letter), `replay ${kind}`),
  button('Discard', () => actOnOne('discard', letter), `discard ${kind}`)) : null);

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
    const { id, state, payment } = await call(`retry/v1/dead-letters/${letter.id}/resolve`, { method: 'POST', body });
    return state === 'open' ? `Letter ${id} stays open, and can now be replayed or discarded.` : `Letter ${id} is ${state}; its payment is ${payment}.`;
  },
});

function actOnOne(action, letter) {
  ask({
    title: titleFor(action, letter),
    text: EFFECTS[action],
    verb: words(action),
    danger: action === 'discard',
    fields: extras(action),
    async act({ by, reason, allow_old }) {
      const body = { by, reason, allow_old: Boolean(allow_old) };
      const { state, payment } = await call(`retry/v1/dead-letters/${letter.id}/${action}`, { method: 'POST', body });
      return `Letter ${letter.id} is ${state}${payment ? `; its payment is ${payment}` : ''}.`;
    },
  });
}

export const describeFilter = (filter) =>
  Object.entries(filter).filter(([, value]) => value != null && value !== '').map(([name, value]) => `${name} ${value}`).join(', ') || 'all open letters';

// actOnMany shows a dry run first. The request names it, so it takes only those letters, and starts one job however
// often it is sent.
export function actOnMany(action, filter) {
  const post = (values, more) => call(`retry/v1/dead-letters/${action}`, {
    method: 'POST',
    body: {
      ...filter, in_doubt: filter.in_doubt ? /^[t1]/i.test(filter.in_doubt) : undefined, all: true,
      limit: Number(values.limit), rate: Number(values.rate), allow_old: Boolean(values.allow_old), ...more,
    },
  });
  ask({
    title: `${words(action)} in bulk`,
    text: `Covers ${describeFilter(filter)}. ${EFFECTS[action]}`,
    verb: words(action),
    danger: action === 'discard',
    fields: [() => h('div.pair',
      field('At most (oldest first)', h('input', { name: 'limit', type: 'number', min: 1, placeholder: 'All' })),
      field('Letters a second', h('input', { name: 'rate', type: 'number', min: 1, max: 10_000, value: 50, required: true }))),
    ...extras(action)],
    async preview(values) {
      const plan = await post(values, { dry_run: true });
      return { plan: plan.plan, ready: plan.total > 0, verb: `${words(action)} ${plural(plan.total, 'letter')}`, view: () => dryRun(plan) };
    },
    async act(values, { plan }) {
      const job = await post(values, { plan, by: values.by, reason: values.reason });
      const later = job.not_shown > 0 ? ` Left out because they came after the dry run: ${count(job.not_shown)}.` : '';
      return `Job ${job.id} has started, for ${plural(job.total, 'letter')}.${later}`;
    },
  });
}

const dryRun = (plan) => h('div.notice.stacked',
  h('strong', `Dry run: ${plural(plan.total, 'letter')}${plan.total > plan.rate ? `, taking about ${duration((1000 * plan.total) / plan.rate)}` : ''}`),
  plan.totals.length > 0 && amounts(plan.totals.map((t) => [t.currency, t.amount])),
  plan.too_old > 0 && h('span', `Left out as too old: ${count(plan.too_old)}.`));
