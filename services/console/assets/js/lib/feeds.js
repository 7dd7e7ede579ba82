// What more than one view shows.

import { sum } from './format.js';
import { use } from './live.js';

export const useAudit = () => use('audit/v1/audit');
export const useCharging = () => use('payment/v1/charging');

// A summary reads every open letter, so a large one is asked for less often.
export function useSummary() {
  const feed = use('retry/v1/dead-letters/summary');
  return feed.data?.count > 1000 ? use(feed.path, 5000) : feed;
}

export const topicsOf = (report) => report.sources.find((source) => source.name === 'topics');
export const findingCount = (report) => sum(Object.values(report.totals));
export const inDoubtCount = (summary) => sum(summary.groups.filter((g) => g.in_doubt).map((g) => g.count));

// unread lists the sources that the audit is behind on. With any, "no findings" proves little.
export const unread = (report) =>
  report.sources.filter((s) => !s.off && (s.error || !s.read_through || s.behind_seconds > Math.max(report.grace_seconds, 30)));

// resting gives the provider's source if the audit is behind only because it leaves that alone while idle.
export function resting(report) {
  const [source, ...others] = unread(report);
  return source?.resting && others.length === 0 ? source : null;
}
