// What the audit has found: the list, its export, and resolving one.

import { call, query } from '../lib/api.js';
import { findingKinds, findingWords } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { findingCount, resting } from '../lib/feeds.js';
import { count, duration, moment, money, plural } from '../lib/format.js';
import { use } from '../lib/live.js';
import { hrefOf } from '../lib/route.js';
import { needsRefund } from './charges.js';
import { ask, staleOnConflict } from './dialog.js';
import { filters, PAGE_SIZE, pager } from './lists.js';
import { amounts, button, card, empty, field, loaded, orderLink, referenceLink, select, table, toast, when } from './ui.js';
import { blindSpot } from './verdict.js';

const STATES = [['', 'Open'], ['resolved', 'Resolved'], ['all', 'All']];

export const atRisk = (f) => (f.amount > 0 ? h('strong', money(f.amount, f.currency)) : h('span.muted', 'None known'));
export const findingLink = (f) => h('a', { href: hrefOf('audit', f.id) }, findingWords(f).title);
export const resolvedBy = ({ by, at, reason }) => `Resolved by ${by}, ${moment(at)}: ${reason}`;
export const isOpen = (f) => f.state === 'open';

export function findings(report, { kind, state, after }) {
  const feed = use(`audit/v1/audit/findings${query({ kind, state, after, limit: PAGE_SIZE })}`);
  const counts = { ...report.totals, unjudged: report.unjudged };
  const kinds = Object.keys(counts).map((name) => [name, `${findingKinds.get(name)?.[0] ?? name}${state ? '' : ` (${count(counts[name])})`}`]);
  const sums = Object.entries(report.at_risk).filter(([, amount]) => amount > 0);
  return card({
    id: 'findings',
    title: 'Findings',
    text: `${count(findingCount(report))} open and ${count(report.resolved)} resolved. The most money at risk comes first.`,
    actions: feed.data?.items.length > 0 && button('Export as CSV', () => download({ kind, state }), 'export'),
  },
  sums.length > 0 && h('div.notice.bad', { id: 'at-risk' }, h('strong', 'Money at risk'), amounts(sums)),
  filters('audit', field('Kind', select('kind', kind, [['', 'Any'], ...kinds])), field('State', select('state', state, STATES))),
  loaded(feed, ({ items }) => (items.length ? rows(items) : kind || state || after ? empty('No findings match', 'Choose another kind or state.') : none(report))),
  pager('audit', { kind, state, after }, feed.data?.next));
}

function none(report) {
  if (blindSpot(report)) return empty('Unknown', `${blindSpot(report)}, so an empty list proves little.`);
  if (resting(report)) return empty('No open findings so far', 'A charge made by hand since the provider was last read would not show yet.');
  return empty('No open findings', `An order is reported as lost only after its next event is over ${duration(report.grace_seconds * 1000)} late.`);
}

const rows = (items) => table([
  ['Finding', (f) => [findingLink(f), h('small', f.detail), !isOpen(f) && h('small', resolvedBy(f.resolution))]],
  ['Order', (f) => [orderLink(f.order_id), f.other_order_id && h('small', 'and ', orderLink(f.other_order_id))], 'wide'],
  ['Reference', (f) => referenceLink(f.reference)],
  ['At risk', atRisk, 'end'],
  ['Found', (f) => when(f.found_at), 'end'],
  ['', (f) => resolveButton(f, 'small'), 'end'],
], items, (f) => f.id);

// A plain link could not carry the key. The byte order mark tells a spreadsheet that the text is UTF-8.
async function download(filter) {
  try {
    const text = await call(`audit/v1/audit/findings.csv${query(filter)}`, { asText: true });
    const href = URL.createObjectURL(new Blob(['\uFEFF', text], { type: 'text/csv' }));
    h('a', { href, download: 'findings.csv' }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (problem) {
    toast(problem.message, 'bad');
  }
}

// The request names the money at risk that the dialog showed, so a finding that has got worse meanwhile stays open.
export const resolveButton = (finding, kind) => isOpen(finding) && button('Resolve', () => ask({
  title: `Resolve “${findingWords(finding).title}”?`,
  text: 'This moves no money. The finding leaves the lists and the alert, and stays on record with your name. If it gets worse, it opens again.',
  verb: 'Resolve',
  signed: true,
  async preview() {
    const now = await call(`audit/v1/audit/findings/${encodeURIComponent(finding.id)}`);
    if (!isOpen(now)) return { view: () => h('div.notice', resolvedBy(now.resolution)) };
    const unrefunded = now.charges?.filter(needsRefund).length;
    return {
      amount: now.amount,
      ready: true,
      view: () => h('div.notice.stacked', { class: now.amount > 0 && 'warn' }, h('span', now.detail), h('span', 'At risk: ', atRisk(now)),
        unrefunded > 0 && h('span', `The audit has seen no full refund of ${plural(unrefunded, 'extra charge')}.`)),
    };
  },
  async act({ by, reason }, { amount }) {
    await call(`audit/v1/audit/findings/${encodeURIComponent(finding.id)}/resolve`, { method: 'POST', body: { by, reason, amount } }).catch(staleOnConflict);
    return 'The finding is resolved.';
  },
}), `resolve-finding ${kind}`);
