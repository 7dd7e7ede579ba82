// The audit's findings, its stages, and how fresh its knowledge is.

import { h } from '../lib/dom.js';
import { unread, useAudit } from '../lib/feeds.js';
import { count, duration, moment, money, NONE, plural } from '../lib/format.js';
import { findings } from '../parts/findings.js';
import { restingNotice } from '../parts/resting.js';
import { badge, card, heading, loaded, table } from '../parts/ui.js';
import { unjudgedNotice, verdictTiles } from '../parts/verdict.js';
import { finding } from './finding.js';

export const audit = ({ id, parameters }) => (id ? finding(id) : [
  heading('Audit', 'A second opinion. It reads the orders, the topics, the dead letters and the provider for itself, and compares them order by order.'),
  loaded(useAudit(), (report) => [
    h('div.tiles.wide', verdictTiles()), unjudgedNotice(), restingNotice(), findings(report, parameters), stages(report), sources(report),
  ]),
]);

function stages({ stages: all, waiting, aggregate }) {
  const lag = aggregate && `The aggregate cluster is ${plural(aggregate.lag_records, 'record')} and ${duration(aggregate.lag_seconds * 1000)} behind ${aggregate.region}.`;
  const currencies = [...new Set(all.flatMap((s) => Object.keys(s.sums)))].sort();
  return card({ id: 'stages', title: 'Stages', text: 'Times count from the order’s creation, and are rounded up by at most a fifth.' },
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
  const state = (s) => {
    if (s.error) return badge('cannot be read', 'bad');
    if (s.off) return badge('not read', 'warn');
    if (behind.includes(s)) return s.resting ? badge('resting', 'info') : badge('behind', 'warn');
    return s.warning ? badge('not all checked', 'warn') : badge('current', 'good');
  };
  return card({ id: 'sources', title: 'Sources' }, table([
    ['Source', (s) => h('code', s.name), 'nowrap'],
    ['State', (s) => [state(s), h('small', s.error ?? s.warning)]],
    ['Read through', (s) => [moment(s.read_through), s.blind_before && h('small', `Records up to ${moment(s.blind_before)} were deleted unread.`)]],
    ['Behind by', (s) => (s.read_through ? duration(s.behind_seconds * 1000) : NONE), 'end'],
  ], report.sources));
}
