// The live diagram: a row of topics, the provider that they call, and the results.

import { h } from '../lib/dom.js';
import { useAudit, useCharging, useSummary } from '../lib/feeds.js';
import { count, rate } from '../lib/format.js';
import { hrefOf } from '../lib/route.js';
import { rateOf, stages } from '../lib/series.js';
import { badge, card, notice } from './ui.js';

const BREAKER = {
  closed: ['good', 'Payments go through. In an outage the breaker opens, and they wait.'],
  open: ['bad', 'The provider is down. Payments wait in place and spend no retry.'],
  recovering: ['warn', 'The provider is back. Traffic is let in step by step.'],
};

export function pipeline() {
  const { data: report, error } = useAudit();
  const { data: summary } = useSummary();
  const retries = report?.stages.map((stage) => stage.name).filter((name) => name.startsWith('payment-retry-'));
  const waiting = (name) => [report?.waiting[name], 'waiting'];
  const results = report?.stages.find((stage) => stage.name === 'payments').count;

  const calling = [
    node({ name: 'orders', title: 'First try', backlog: waiting('orders'), kind: 'calls' }),
    ...(retries ?? ['retry topics']).map((name, i) =>
      node({ name, title: retries ? `Retry ${i + 1}` : 'Retries', backlog: waiting(name), kind: 'calls failing' })),
  ];
  return card({ id: 'pipeline', title: 'Pipeline', text: 'A payment that fails steps aside to the next topic, so it holds up no other.' },
    error && notice(error),
    h('div.scroll', h('div.pipeline', { style: { '--calling': calling.length } },
      node({ name: 'accepted', topic: 'POST /v1/orders', title: 'Accepted', backlog: [report?.waiting.accepted, 'in the outbox'], kind: 'first' }),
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
    h('p.backlog', { class: n > 0 && 'some' }, h('b', count(n)), ` ${what}`));
}

function provider() {
  const { data, error } = useCharging();
  const [tone, meaning] = BREAKER[data?.breaker] ?? [null, error?.message ?? 'Loading…'];
  return h('div.node.provider', { id: 'provider', class: data?.paused ? 'warn' : tone },
    h('div.actions', h('h3', 'Payment provider'),
      badge(`breaker ${data?.breaker ?? 'unknown'}`, tone), data?.paused && badge('paused', 'warn')),
    h('p', data?.paused ? 'An operator has paused charging.' : meaning),
    h('p.muted', data?.waiting > 0 ? `${count(data.waiting)} held back at the instance that answered.`
      : 'Every try confirms the same payment intent, and an intent is charged only once.'));
}
