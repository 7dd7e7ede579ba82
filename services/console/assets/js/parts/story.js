// One order's story, put together from what each service knows of it.

import { query } from '../lib/api.js';
import { adviceWords, causeAdvice, causeName, failureWords, PHASES } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { resting, useAudit } from '../lib/feeds.js';
import { ago, clock, duration, moment, money, plural, words } from '../lib/format.js';
import { use } from '../lib/live.js';
import { disputeSteps, refundsOf, refundStep } from './after-payment.js';
import { findingLink, isOpen, resolvedBy } from './findings.js';
import { letterButtons, needsPerson } from './letter-actions.js';
import { captured, orderButtons } from './order-actions.js';
import { isGap } from './search.js';
import { letterLink, notices, referenceLink } from './ui.js';

export function useOrder(id) {
  const part = encodeURIComponent(id);
  const feedsAt = (every) => {
    const order = use(`orders/v1/orders/${part}`, every);
    return {
      order,
      payment: use(`payment/v1/payments/${part}`, every),
      letters: use(`retry/v1/dead-letters${query({ order_id: id, state: 'all' })}`, every),
      audit: use(`audit/v1/audit/orders/${part}`, every),
      ...(order.data?.status === 'paid' && { refunds: use(`orders/v1/orders/${part}/refunds`, every) }),
    };
  };
  const feeds = feedsAt(1000);
  const over = Date.now() - Date.parse(feeds.payment.data?.settled_at) > 10_000; // and every service has heard
  return over && !refundsOf(feeds).some((refund) => refund.status === 'pending') ? feedsAt(5000) : feeds;
}

export function story(feeds) {
  const [order, payment, refunds] = [feeds.order.data, feeds.payment.data, refundsOf(feeds)];
  const steps = [
    ...stepsSoFar(feeds).sort((a, b) => new Date(a.at) - new Date(b.at)), ...requests(order, payment),
    { ...ending(feeds), key: 'ending', at: payment?.attempts.some((attempt) => !isTry(attempt)) && payment.settled_at },
    ...(order || payment ? refunds : []).map((refund) => refundStep(refund, (order ?? payment).currency)), ...disputeSteps(feeds),
  ];
  const began = new Date(steps[0].at);
  // A service that has not seen the order yet is no gap in its story.
  const gaps = Object.values(feeds).map((feed) => feed.error).filter(isGap);
  return h('div.story',
    h('ol', steps.map(({ key, tone, title, topic, at, text, more }) => h('li', { class: tone, 'data-key': key },
      h('div.step', h('strong', title), topic && h('code', topic),
        at && h('time', { datetime: at, title: moment(at) }, +began === +new Date(at) ? clock(at) : `+${duration(new Date(at) - began)}`)),
      h('p', text), more))),
    order && orderButtons(order, payment, refunds, feeds.audit.at && (feeds.audit.data?.charges ?? [])),
    (feeds.audit.data?.findings ?? []).map((f) => h('div.notice', { class: isOpen(f) && 'bad', 'data-key': f.id },
      h('span', findingLink(f), `: ${f.detail}`, !isOpen(f) && ` ${resolvedBy(f.resolution)}`))),
    notices(gaps));
}

// The ledger also lists what else ended a payment, such as a discard or a cancel. That only gives the ending its time.
const isTry = (attempt) => attempt.kind === 'try';

function stepsSoFar({ order, payment, letters }) {
  const steps = [];
  if (order.data) {
    const { created_at: at, not_before: due, reference } = order.data;
    steps.push({ tone: 'info', title: 'Accepted', at, text: 'Stored with its event in one transaction.', more: reference && h('p', 'Reference ', referenceLink(reference)) });
    if (Date.parse(due) > Date.parse(at)) steps.push({ tone: 'info', title: 'Scheduled', at, text: `Not to be charged before ${moment(due)}.` });
  }

  const { attempts = [], attempts_omitted: omitted = 0, status } = payment.data ?? {};
  attempts.filter(isTry).forEach(({ topic, at, cause, answer }, i) => steps.push({
    tone: cause ? 'warn' : status === 'paid' ? 'good' : 'bad', title: `Try ${i + 1 + (i > 0 ? omitted : 0)}`, topic, at, text: answer,
    more: i === 0 && omitted > 0 && h('p', `Not kept: the next ${plural(omitted, 'attempt')}.`),
  }));

  for (const letter of letters.data?.items ?? []) {
    const link = () => letterLink(letter.id);
    steps.push({
      key: letter.id, tone: 'bad', title: 'Dead letter', topic: 'payment-dlq', at: letter.dead_at,
      text: [link(), `: ${causeName(letter.cause)}. `, letter.state === 'open' && causeAdvice(letter.cause)], more: letterButtons(letter, 'small'),
    });
    if (letter.closed_at) steps.push({ tone: 'info', title: words(letter.state), at: letter.closed_at, text: [link(), ' says by whom, and why.'] });
  }
  return steps;
}

// The ledger keeps no time for these.
const requests = (order, payment) => [
  payment?.capture_amount > 0 && { tone: 'info', title: 'Capture requested', text: `For ${money(payment.capture_amount, payment.currency)}.` },
  (order?.cancel_requested || payment?.cancel_requested)
    && { tone: 'info', title: 'Cancel requested', text: (order ?? payment).status === 'paid' && 'It came too late to stop the charge.' },
].filter(Boolean);

function ending({ order, payment, letters, audit }) {
  const result = [order.data, payment.data].find((known) => known && known.status !== 'pending');
  const charged = chargesFound(audit);
  if (result?.status === 'paid') {
    const part = captured(result) < result.amount ? `Captured ${money(captured(result), result.currency)} of ${money(result.amount, result.currency)}. ` : '';
    const unchecked = isGap(audit.error) ? 'Without the audit, the charge is not confirmed.' : 'The audit has not confirmed the charge yet.';
    return { tone: `end ${charged.tone ?? 'good'}`, title: 'Paid', text: `${part}${charged.text ?? unchecked}` };
  }
  if (result) {
    const { failure_code: code, advice_code: advice } = result;
    const sentences = [`${code}.`, failureWords(code), charged.text ?? 'It will never be charged.', advice && (adviceWords(advice) ?? `The bank’s advice: ${advice}.`)];
    return { tone: 'end bad', title: 'Failed', text: sentences.filter(Boolean).join(' ') };
  }
  if (!order.data && !payment.data) {
    if (!order.at || !payment.at) return { title: 'Loading…' };
    if ([order, payment].some(({ error }) => isGap(error))) return { tone: 'waiting', title: 'Result unknown', text: 'The services that know could not be asked.' };
    return { title: 'Not an accepted order', text: ['Neither the order service nor the payment service has it. ', charged.text] };
  }

  const doubt = payment.data?.in_doubt ? ' Money may have moved.' : '';
  const open = letters.data?.items.filter((letter) => letter.state === 'open' && letter.cause !== 'invalid_command') ?? [];
  if (open.length > 0) {
    const advice = open.some(needsPerson) ? 'Look it up at the provider, then resolve its letter.' : 'Replay its letter, or discard it.';
    return { tone: 'waiting', title: 'Waiting for an operator', text: `${advice}${doubt}` };
  }
  const [, title, text] = PHASES.get((payment.data ?? order.data).phase) ?? [null, 'No result yet', doubt];
  return { tone: 'waiting', title, text };
}

function chargesFound({ data }) {
  const report = useAudit().data;
  if (!data?.charge_count) return {};
  const age = report && resting(report) ? `, as of ${ago(resting(report).read_through)}` : '';
  const extra = data.charges.filter((charge) => charge.extra);
  const refunded = extra.filter((charge) => charge.refunded >= charge.amount).length;
  return {
    tone: refunded < extra.length ? 'bad' : null,
    text: `The audit found ${plural(data.charge_count, 'charge')} at the provider${refunded ? `, and ${plural(refunded, 'extra one')} refunded` : ''}${age}.`,
  };
}
