// The live diagram: a row of topics, the provider that they call, and the results.

import { h } from '../lib/dom.js';
import { topicsOf, unread, useAudit, useCharging, useSummary } from '../lib/feeds.js';
import { count, rate, UNKNOWN } from '../lib/format.js';
import { hrefOf } from '../lib/route.js';
import { rateOf, stages } from '../lib/series.js';
import { providerState } from './charging.js';
import { badge, card, notice } from './ui.js';

export function pipeline() {
  const { data: report, error } = useAudit();
  const { data: summary } = useSummary();
  const retries = report?.stages.map((stage) => stage.name).filter((name) => name.startsWith('payment-retry-'));
  const current = report && !unread(report).includes(topicsOf(report)) ? report : null; // old counts must not pass for today's
  const waiting = (name) => [current?.waiting[name], 'waiting'];
  const results = current?.stages.find((stage) => stage.name === 'payments').count;

  const calling = [
    node({ name: 'orders', title: 'First try', backlog: waiting('orders'), kind: 'calls' }),
    ...(retries ?? ['retry topics']).map((name, i) =>
      node({ name, title: retries ? `Retry ${i + 1}` : 'Retries', backlog: waiting(name), kind: 'calls failing' })),
  ];
  return card({ id: 'pipeline', title: 'Pipeline', text: 'A payment that fails steps aside to the next topic, so it holds up no other.' },
    error && notice(error),
    h('div.scroll', h('div.pipeline', { style: { '--calling': calling.length } },
      node({ name: 'accepted', topic: 'POST /v1/orders', title: 'Accepted', backlog: [current?.waiting.accepted, 'not yet sent on'], kind: 'first' }),
      calling,
      node({ name: 'payment-dlq', title: 'Dead letters', backlog: [summary?.count, 'open'], kind: 'failing', href: hrefOf('dead-letters') }),
      h('ul.key', h('li', 'New order'), h('li.failing', 'Failed try'), h('li.results', 'Paid or declined')),
      provider(),
      node({ name: 'payments', title: 'Results', backlog: [results, 'in all'], kind: 'results' }))));
}

function node({ name, topic = name, title, backlog: [n, what], kind, href }) {
  const perSecond = rateOf(stages.readings.at(-1), name);
  return h(href ? 'a.node' : 'div.node', { href, 'data-stage': name, class: `${kind} ${perSecond > 0 ? 'flowing' : ''}` },
    h('i.arrow'),
    h('h3', title),
    h('code', topic),
    h('p.rate', h('strong', rate(perSecond)), ' /s'),
    h('p.backlog', { class: n > 0 && 'some' }, h('b', n == null ? UNKNOWN : count(n)), n != null && ` ${what}`));
}

function provider() {
  const { data, error } = useCharging();
  const { label, tone, meaning } = data ? providerState(data) : { label: 'unknown', meaning: error?.message ?? 'Loading…' };
  return h('div.node.provider', { id: 'provider', class: data?.paused ? 'warn' : tone },
    h('div.actions', h('h3', 'Payment provider'), badge(label, tone), data?.paused && badge('paused', 'warn')),
    h('p', data?.paused ? 'An operator has paused charging.' : meaning),
    h('p.muted', data?.waiting > 0 ? `${count(data.waiting)} held back at the instance that answered.`
      : 'Every try confirms the same payment intent, and an intent is charged only once.'));
}
