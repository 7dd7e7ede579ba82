// The audit's findings, its stages, and how fresh its knowledge is.

import { h } from '../lib/dom.js';
import { findingCount, resting, unread, useAudit } from '../lib/feeds.js';
import { count, duration, moment, money, NONE, plural, words } from '../lib/format.js';
import { restingNotice } from '../parts/resting.js';
import { badge, card, empty, heading, loaded, orderLink, referenceLink, table, when } from '../parts/ui.js';
import { judgedTiles, unjudgedNotice } from '../parts/unjudged.js';

export const audit = () => [
  heading('Audit', 'A second opinion. It reads the order API, the topics and the provider for itself, and compares them order by order.'),
  loaded(useAudit(), (report) => [h('div.tiles.wide', judgedTiles()), restingNotice(), findings(report), unjudged(report), stages(report), sources(report)]),
];

function findings(report) {
  const listed = Object.keys(report.totals).flatMap((kind) => report[kind]);
  const total = findingCount(report);
  const none = resting(report) ? empty('No findings so far', 'A charge made by hand since the provider was last read would not show yet.')
    : unread(report).length ? empty('No findings so far', 'The audit is behind on a source, so this proves little.')
    : report.unjudged > 0 ? empty('Nothing proven', 'Some orders cannot be judged, so this proves little.')
    : empty('No findings', `An order is reported as lost only after its next event is over ${duration(report.grace_seconds * 1000)} late.`);

  return card({ id: 'findings', title: 'Findings', text: total > listed.length ? `The oldest ${count(listed.length)} of ${count(total)}` : null },
    listed.length === 0 ? none : findingTable(listed, 'bad'));
}

function unjudged({ unjudged: total, unjudged_orders: listed = [] }) {
  const text = total > listed.length ? `The oldest ${count(listed.length)} of ${count(total)}` : null;
  return total > 0 && card({ id: 'unjudged-orders', title: 'Not judged', text }, unjudgedNotice(), findingTable(listed, 'warn'));
}

const findingTable = (listed, tone) => table([
  ['Kind', (f) => badge(words(f.kind), tone)],
  ['Order', (f) => [orderLink(f.order_id), f.other_order_id && h('small', 'and ', orderLink(f.other_order_id))]],
  ['Reference', (f) => referenceLink(f.reference)],
  ['Stage', (f) => h('code', f.stage), 'nowrap'],
  ['Detail', (f) => f.detail],
  ['Found', (f) => when(f.found_at), 'end'],
], listed);

function stages({ stages: all, waiting, aggregate }) {
  const lag = aggregate && `The aggregate cluster is ${plural(aggregate.lag_records, 'record')} and ${duration(aggregate.lag_seconds * 1000)} behind ${aggregate.region}.`;
  const currencies = [...new Set(all.flatMap((s) => Object.keys(s.sums)))].sort();
  return card({ id: 'stages', title: 'Stages', text: 'Times count from the order’s creation.' },
    lag && h('div.notice', lag),
    table([
      ['Stage', (s) => h('code', s.name), 'nowrap'],
      ['Seen', (s) => [h('strong', count(s.count)), s.undecodable > 0 && h('small', `${count(s.undecodable)} undecodable`)], 'end'],
      ['Waiting', (s) => count(waiting[s.name]), 'end'],
      ['Median', (s) => duration(s.delay_ms?.p50), 'end'],
      ['99th percentile', (s) => duration(s.delay_ms?.p99), 'end'],
      ...currencies.map((code) => [code, (s) => (s.sums[code] ? money(s.sums[code], code).replace(` ${code}`, '') : NONE), 'end']),
    ], all));
}

function sources(report) {
  const behind = unread(report);
  return card({ id: 'sources', title: 'Sources' }, table([
    ['Source', (s) => h('code', s.name), 'nowrap'],
    ['State', (s) => [s.error ? badge('failing', 'bad') : !behind.includes(s) ? badge('current', 'good') : s.resting ? badge('resting', 'info') : badge('behind', 'warn'), h('small', s.error)]],
    ['Read through', (s) => [moment(s.read_through), s.blind_before && h('small', `Records up to ${moment(s.blind_before)} were deleted unread.`)]],
    ['Behind by', (s) => (s.read_through ? duration(s.behind_seconds * 1000) : NONE), 'end'],
  ], report.sources));
}
