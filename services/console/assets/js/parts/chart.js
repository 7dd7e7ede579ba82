// A line chart. The SVG stretches to its box, and the labels are HTML so that they do not.

import { h } from '../lib/dom.js';
import { clock } from '../lib/format.js';
import { redraw } from '../lib/live.js';

let pointer = null; // from 0 to 1 across; shared, so that the charts point at the same moment

// lines are {label, tone, points: [[time, value]]}; a null value leaves a gap.
export function chart({ lines, from, to, format, logarithmic, whenEmpty }) {
  const values = lines.flatMap((line) => line.points.map(([, value]) => value)).filter((value) => value != null);
  const { ticks, height } = (logarithmic ? logScale : linearScale)(values);
  const x = (time) => (100 * (time - from)) / (to - from);
  const y = (value) => 100 - 100 * height(value);
  const at = from + (pointer ?? 1) * (to - from);
  const shown = ({ points }) => (pointer == null ? points.at(-1) : points.find(([time]) => time >= at))?.[1];
  const point = (where) => { pointer = where; redraw(); };

  return h('figure.chart',
    h('figcaption', lines.map((line) => h('span', { class: line.tone }, line.label, h('b', format(shown(line)))))),
    h('div.plot', {
      'aria-hidden': 'true',
      onpointermove: (event) => point(event.offsetX / event.currentTarget.clientWidth),
      onpointerleave: () => point(null),
    },
    values.length ? ticks.map((tick) => h('span.tick', { style: { top: `${y(tick)}%` } }, h('span', format(tick).replace(/\.0$/, '')))) : h('p', whenEmpty),
    h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
      lines.map((line) => h('path', { class: line.tone, d: trace(line.points.filter(([time]) => time >= from), x, y) })),
      pointer != null && h('line', { x1: 100 * pointer, x2: 100 * pointer, y1: 0, y2: 100 }))),
    h('div.times', h('span', clock(from)), h('b', pointer != null && clock(at)), h('span', clock(to))));
}

const trace = (points, x, y) => points.map(([time, value], i) => {
  if (value == null) return '';
  const place = `${x(time).toFixed(2)} ${y(value).toFixed(2)}`;
  return points[i - 1]?.[1] == null ? `M${place}h0` : `L${place}`;
}).join('');

function linearScale(values) {
  const most = Math.max(1, ...values) * 1.1;
  const top = [2, 4, 6, 8, 10].map((n) => n * 10 ** Math.floor(Math.log10(most))).find((n) => n >= most);
  return { ticks: [0, top / 2, top], height: (value) => value / top };
}

// A retried order takes a hundred times as long as a clean one, and both should show.
function logScale(values) {
  const steps = [1, 10, 100, 1000, 10_000, 120_000, 7_200_000];
  const low = steps.findLast((step) => step <= Math.min(10, ...values)) ?? 1;
  const high = steps.find((step) => step >= Math.max(1000, ...values)) ?? Math.max(...values);
  return {
    ticks: steps.filter((step) => step >= low && step <= high),
    height: (value) => Math.log(Math.max(value, low) / low) / Math.log(high / low),
  };
}
