// Turns running totals into rates and percentiles. The history lives in the tab.

import { topicsOf, unread } from './feeds.js';

export const LIVE_MS = 120_000;
const WINDOW_MS = 11_000; // several of the audit's readings, so that rates do not flicker
const GAP_MS = 25_000; // after a longer silence, what happened in between is unknown

// A Series keeps what a set of counters gained over a sliding window, at each reading.
class Series {
  readings = [];

  constructor(read) { this.read = read; }

  note({ at, data }) {
    const last = this.readings.at(-1);
    if (!at || at === last?.at) return;
    const reading = { at, clock: at, ...(data && this.read(data)) };
    const continues = last?.totals && reading.totals && last.source === reading.source && at - last.at < GAP_MS &&
      Object.entries(last.totals).every(([name, total]) => reading.totals[name] >= total);
    reading.run = continues ? last.run : at;

    const from = continues && (this.readings.find((r) => r.run === reading.run && at - r.at <= WINDOW_MS) ?? last);
    if (from && at - from.at >= 1000) {
      reading.seconds = (reading.clock - from.clock || at - from.at) / 1000; // an idle source's clock may stand still
      reading.gained = Object.fromEntries(Object.entries(reading.totals).map(([name, total]) => [name, total - (from.totals[name] ?? 0)]));
    }
    this.readings = [...this.readings.filter((r) => at - r.at <= LIVE_MS), reading];
  }
}

// The audit counts on the topics, so its totals hold for any number of instances.
// While it cannot read them, the rates are unknown, not zero.
export const stages = new Series((report) => {
  const topics = topicsOf(report);
  return !unread(report).includes(topics) && {
    clock: Date.parse(topics.read_through),
    totals: Object.fromEntries(report.stages.map((stage) => [stage.name, stage.count])),
  };
});

export const rateOf = (reading, name) => (reading?.gained?.[name] == null ? null : reading.gained[name] / reading.seconds);

// One order instance is a fair sample of latency. Its start time tells it from the others.
export const latencies = new Series((metrics) => ({
  source: metrics.match(/^process_start_time_seconds (.+)$/m)?.[1],
  totals: Object.fromEntries([...metrics.matchAll(/^payonce_order_completion_seconds_(?:sum|bucket)\{status="paid"(?:,le="(.+)")?\} (.+)$/gm)]
    .map(([, bound = 'sum', total]) => [bound, Number(total)])),
}));

// percentileOf interpolates within a histogram's bucket, and answers in milliseconds.
// If all orders fall into one bucket, their mean is nearer the truth, and for a lone order it is exact.
export function percentileOf(reading, share) {
  const { '+Inf': all, sum, ...bounded } = reading.gained ?? {};
  if (!all) return null;
  if (Object.values(bounded).every((n) => n === 0 || n === all)) return (1000 * sum) / all;
  let [low, below] = [0, 0];
  for (const [bound, upTo] of Object.entries(bounded).map(([b, n]) => [Number(b), n]).sort(([a], [b]) => a - b)) {
    if (upTo >= all * share) return 1000 * (low + ((bound - low) * (all * share - below)) / (upTo - below));
    [low, below] = [bound, upTo];
  }
  return 1000 * low;
}
