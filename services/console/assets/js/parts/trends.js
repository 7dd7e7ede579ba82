// Throughput and latency: live since the page opened, or further back from the audit's buckets.

import { h } from '../lib/dom.js';
import { topicsOf, useAudit } from '../lib/feeds.js';
import { duration, rate } from '../lib/format.js';
import { redraw, use } from '../lib/live.js';
import { latencies, LIVE_MS, percentileOf, rateOf, stages } from '../lib/series.js';
import { chart } from './chart.js';
import { card } from './ui.js';

const FLOWS = [['Accepted', 'info', 'accepted'], ['Results', 'good', 'payments'], ['Retried', 'warn', 'payment-retry-0']];
const PERCENTILES = [['Median', 'info', 50], ['95th percentile', 'warn', 95]];
const BUCKETS = 30;

let live = true;

export function trends() {
  const audit = useAudit();
  const { from, to, flow, latency, latencyError } = live || !audit.data ? recent() : earlier(audit.data);
  const lines = (kinds, pointsOf) => kinds.map(([label, tone, which]) => ({ label, tone, points: pointsOf(which) }));
  const range = (label, value) =>
    h('button', { type: 'button', 'aria-pressed': String(live === value), onclick() { live = value; redraw(); } }, label);

  return h('div.pair',
    card({ id: 'throughput', title: 'Throughput', text: 'Orders a second', actions: audit.data && h('div.segments', range('Live', true), range('History', false)) },
      chart({ from, to, format: rate, lines: lines(FLOWS, flow), whenEmpty: audit.error?.message ?? 'Measuring…' })),
    card({ id: 'latency', title: 'Latency', text: 'From accepted to paid, retries included. Estimated to within a quarter.' },
      chart({
        from, to, format: duration, logarithmic: true, lines: lines(PERCENTILES, latency),
        whenEmpty: latencyError?.message ?? (live && !latencies.readings.at(-1)?.gained ? 'Measuring…' : 'No order was paid in this time.'),
      })));
}

function recent() {
  const metrics = use('orders/metrics');
  latencies.note(metrics);
  const to = Math.max(stages.readings.at(-1)?.at ?? 0, metrics.at ?? 0) || Date.now();
  const first = stages.readings.find((reading) => reading.gained)?.at ?? to;
  return {
    from: Math.min(Math.max(first, to - LIVE_MS), to - LIVE_MS / 4),
    to,
    flow: (name) => stages.readings.map((reading) => [reading.at, rateOf(reading, name)]),
    latency: (percent) => latencies.readings.map((reading) => [reading.at, percentileOf(reading, percent / 100)]),
    latencyError: metrics.error,
  };
}

// The report leaves out empty buckets. The one that is still filling is left out here.
function earlier(report) {
  const width = report.bucket_seconds * 1000;
  const to = Math.floor((Date.parse(topicsOf(report).read_through) || Date.now()) / width) * width;
  const byStart = new Map(report.buckets.map((bucket) => [Date.parse(bucket.start), bucket.stages]));
  const ends = Array.from({ length: BUCKETS - 2 }, (_, i) => to - i * width).reverse();
  const stageAt = (end, name) => byStart.get(end - width)?.find((stage) => stage.name === name);
  return {
    from: ends[0],
    to,
    flow: (name) => ends.map((end) => [end, (stageAt(end, name)?.count ?? 0) / report.bucket_seconds]),
    latency: (percent) => ends.map((end) => [end, stageAt(end, 'payments')?.delay_ms?.[`p${percent}`]]),
  };
}
