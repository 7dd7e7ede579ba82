// Replaying or discarding every dead letter that matches a filter.

import { call, Problem } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, plural, words } from '../lib/format.js';
import { ask } from './dialog.js';
import { describeFilter } from './jobs.js';
import { allowOld, DISCARD_EFFECT, REPLAY_EFFECT } from './letter-actions.js';
import { amounts, field } from './ui.js';

const EFFECTS = {
  replay: `${REPLAY_EFFECT} The job sends a few first and more as they succeed, and stops by itself if they come back.`,
  discard: DISCARD_EFFECT,
};

// A field of type number would report "1,000" or "ten" as empty, which here means all.
function wholeNumber(text, label) {
  if (text === '') return undefined;
  const digits = /^\d{1,3}([,.\s'’]\d{3})+$/.test(text) ? text.replace(/\D/g, '') : text;
  if (!/^\d{1,9}$/.test(digits) || Number(digits) === 0) throw new Problem(422, `“${label}” must be a whole number, 1 or more, or be left empty`);
  return Number(digits);
}

const numberField = (label, name, placeholder) => field(label, h('input', { name, placeholder, inputmode: 'numeric', autocomplete: 'off' }));

// actOnMany shows a dry run first. The request names it, so it takes only those letters, and starts one job however
// often it is sent.
export function actOnMany(action, filter) {
  const post = (values, more) => call(`retry/v1/dead-letters/${action}`, {
    method: 'POST',
    body: {
      ...Object.fromEntries(Object.entries(filter).filter(([, value]) => value)), in_doubt: filter.in_doubt ? filter.in_doubt === 'true' : undefined, all: true,
      limit: wholeNumber(values.limit, 'At most'), rate: wholeNumber(values.rate, 'Letters a second'), allow_old: Boolean(values.allow_old), ...more,
    },
  });
  ask({
    title: `${words(action)} in bulk`,
    text: `Covers ${describeFilter(filter)}. ${EFFECTS[action]}`,
    verb: words(action),
    danger: action === 'discard',
    fields: [
      () => h('div.pair', numberField('At most (oldest first)', 'limit', 'All'), numberField('Letters a second', 'rate', 'Automatic')),
      ...(action === 'replay' ? [allowOld] : []),
    ],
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
  h('strong', `Dry run: ${plural(plan.total, 'letter')}`),
  plan.totals.length > 0 && amounts(plan.totals.map((t) => [t.currency, t.amount])),
  plan.too_old > 0 && h('span', `Left out as too old: ${count(plan.too_old)}.`),
  plan.undecodable > 0 && h('span', `Left out because a replay cannot use them: ${count(plan.undecodable)}.`),
  plan.no_order > 0 && h('span', `Unreadable or invalid records among them: ${count(plan.no_order)}. Such a letter is only closed, unless its bytes are one of our own orders.`));
