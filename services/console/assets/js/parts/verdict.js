// The promise in figures. A zero is shown only as far as the audit can vouch for it.

import { h } from '../lib/dom.js';
import { findingCount, resting, unread, useAudit } from '../lib/feeds.js';
import { ago, count, NONE, plural, UNKNOWN } from '../lib/format.js';
import { hrefOf } from '../lib/route.js';
import { tile } from './ui.js';

// blindSpot says why the audit could have missed something, if it could.
export function blindSpot(report) {
  const names = unread(report).map((source) => source.name).join(', ');
  if (names && !resting(report)) return `The audit cannot read, or is behind on: ${names}`;
  return report.unjudged > 0 ? `${plural(report.unjudged, 'order')} cannot be judged` : null;
}

function mayBeLost(report) {
  if (report.suspected) return `So far: ${count(report.suspected)} overdue, being checked`;
  return report.sources.some((source) => source.off) && 'But the dead letters are not checked';
}

export function verdictTiles() {
  const { data: report, error } = useAudit();
  const tileOf = (id, label, more) => tile({ id, label, href: hrefOf('audit'), ...more });
  const verdict = (id, label, figures) => {
    if (!report) return tileOf(id, label, error ? { value: UNKNOWN, note: 'Without the audit' } : { value: NONE, note: 'Loading…' });
    const [n, note, doubt] = figures();
    const blind = blindSpot(report);
    if (n > 0) return tileOf(id, label, { value: count(n), tone: 'bad', note: blind ? `At least. ${blind}` : note });
    if (blind) return tileOf(id, label, { value: UNKNOWN, tone: 'warn', note: blind });
    if (doubt) return tileOf(id, label, { value: 0, note: doubt });
    return tileOf(id, label, resting(report) ? { value: 0, note: `As of ${ago(resting(report).read_through)}` } : { value: 0, tone: 'good', note });
  };
  const seen = (name) => count(report.stages.find((stage) => stage.name === name).count);
  return [
    verdict('twice', 'Charged twice', () => [report.charged_twice, `of ${seen('charged')} at the provider`]),
    verdict('lost', 'Lost', () => [report.totals.lost, `of ${seen('accepted')} accepted`, mayBeLost(report)]),
    verdict('other', 'Other findings', () => [findingCount(report) - report.charged_twice - report.totals.lost, 'Amounts and results compared']),
  ];
}

export function unjudgedNotice() {
  const n = useAudit().data?.unjudged;
  return n > 0 && h('div.notice.warn', { id: 'unjudged' },
    h('span', `The audit cannot judge ${plural(n, 'order')}: records were deleted before it read them, or their schema was withheld.`),
    h('a.button', { href: hrefOf('audit', '', { kind: 'unjudged' }) }, 'Show them'));
}
