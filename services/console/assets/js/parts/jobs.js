// Bulk jobs, and what became of their letters.

import { call } from '../lib/api.js';
import { causeName } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { count, moment, words } from '../lib/format.js';
import { use } from '../lib/live.js';
import { hrefOf } from '../lib/route.js';
import { ask } from './dialog.js';
import { badge, button, card, jobLink, table, when } from './ui.js';

const ENDED_SHOWN = 3;

// A job that has just ended stays in sight, however long ago it began.
export function recentJobs() {
  const items = use('retry/v1/dead-letters/jobs').data?.items ?? [];
  const ended = items.filter((job) => job.state !== 'running').sort((a, b) => Date.parse(b.ended_at) - Date.parse(a.ended_at));
  const actions = h('a.button', { href: hrefOf('jobs') }, 'All jobs');
  return items.length > 0 && card({ id: 'jobs', title: 'Bulk jobs', text: 'They run on the server, so this page can be closed.', actions },
    jobTable([...items.filter((job) => job.state === 'running'), ...ended.slice(0, ENDED_SHOWN)]));
}

export const jobTable = (items) => table([
  ['Job', (job) => [jobLink(job.id), h('small', `${words(job.action)} ${describeFilter(job.filter)}`)]],
  ['State', (job) => [jobBadge(job), h('small', job.note)]],
  ['Letters', (job) => [shares(job), h('small', [taken(job), ...outcomes(job).map(({ n, label }) => `${count(n)} ${label}`)].join(', '))]],
  ['Started', (job) => [when(job.started_at), ` by ${job.by}`, h('small', job.reason)]],
  ['', (job) => stopButton(job, 'small'), 'end'],
], items, (job) => job.id);

const time = (value) => (/^\d{4}-/.test(value) ? moment(value) : `${value} ago`);

export function describeFilter({ cause, in_doubt: inDoubt = '', since, until, order_id: order, from_job: job }) {
  const parts = [
    cause && `“${causeName(cause)}”`, { true: 'money may have moved', false: 'no charge known' }[inDoubt],
    since && `since ${time(since)}`, until && `until ${time(until)}`, order && `order ${order}`, job && `came back from job ${job}`,
  ].filter(Boolean);
  return parts.length ? `open letters: ${parts.join(', ')}` : 'all open letters';
}

export const taken = (job) => `${count(job.done)} of ${count(job.total)} ${job.action === 'replay' ? 'sent' : 'closed'}`;

export function outcomes(job) {
  const own = job.action === 'replay'
    ? [[job.paid, 'paid', 'good'], [job.declined, 'failed for good'], [job.handed_over, 'now with the customer, the bank or the shop'],
      [job.came_back, 'came back', 'bad'], [job.waiting, 'with no result yet', 'info']]
    : [[job.done - job.paid, 'discarded', 'info'], [job.paid, 'found paid', 'good']];
  return [...own, [job.failed, 'left open', 'bad'], [job.skipped, 'taken by others']].filter(([n]) => n > 0).map(([n, label, tone]) => ({ n, label, tone }));
}

export const shares = (job) => h('div.shares', { 'aria-hidden': 'true' },
  outcomes(job).map(({ n, tone }) => h('i', { class: tone, style: { width: `${(100 * n) / job.total}%` } })));

// Green means that nothing is left for an operator to do.
export function jobBadge(job) {
  if (job.state === 'done') return job.came_back + job.failed > 0 ? badge('done, some open again', 'warn') : badge('done', 'good');
  return { running: badge('running', 'info'), stopped: badge('stopped itself', 'bad'), cancelled: badge('stopped by hand', 'warn') }[job.state];
}

export const stopButton = (job, kind) => job.state === 'running' && button('Stop', () => ask({
  title: `Stop job ${job.id}?`,
  text: 'What it has done stays done, and replays that it has sent go on. The other letters stay open.',
  verb: 'Stop the job',
  async act(body) {
    await call(`retry/v1/dead-letters/jobs/${job.id}/cancel`, { method: 'POST', body });
    return `Job ${job.id} is stopped.`;
  },
}), `stop ${kind}`);
