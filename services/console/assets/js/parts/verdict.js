// The promise in figures. A zero is green only while the audit can vouch for it.

import { findingCount, resting, unread, useAudit } from '../lib/feeds.js';
import { ago, count, NONE } from '../lib/format.js';
import { hrefOf } from '../lib/route.js';
import { tile } from './ui.js';

export function verdictTiles() {
  const { data: report, error } = useAudit();
  const behind = report && unread(report).map((source) => source.name).join(', ');
  const caveat = behind && (resting(report) ? `As of ${ago(resting(report).read_through)}` : `So far; waiting to read: ${behind}`);
  const verdict = (id, label, n, note, more = '') => tile({
    id, label, href: hrefOf('audit'),
    value: report ? count(n) + more : NONE,
    tone: n > 0 ? 'bad' : report && !behind && 'good',
    note: error ? 'Unknown without the audit' : !report ? 'Loading…' : caveat || note,
  });
  if (!report) return [verdict('twice', 'Charged twice'), verdict('lost', 'Lost'), verdict('other', 'Other findings')];

  // The list of duplicates is cut short, and also holds repeated records that moved no money.
  const twice = report.duplicated.filter((finding) => ['charged', 'reference'].includes(finding.stage)).length;
  const cutShort = report.totals.duplicated > report.duplicated.length;
  const charges = report.stages.find((stage) => stage.name === 'charged').count;
  const accepted = report.stages.find((stage) => stage.name === 'accepted').count;
  const tiles = [
    verdict('twice', 'Charged twice', twice, `of ${count(charges)} at the provider`, cutShort ? '+' : ''),
    verdict('lost', 'Lost', report.totals.lost, report.suspected ? `${count(report.suspected)} overdue, being checked` : `of ${count(accepted)} accepted`),
    verdict('other', 'Other findings', findingCount(report) - twice - report.totals.lost, 'Amounts and results compared'),
  ];
  if (cutShort) tiles[0].classList.remove('good');
  return tiles;
}
