// Bulk jobs and their progress.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, words } from '../lib/format.js';
import { use } from '../lib/live.js';
import { ask } from './dialog.js';
import { describeFilter } from './letter-actions.js';
import { badge, button, card, table, when } from './ui.js';

const ENDED_SHOWN = 3;

export function jobs() {
  const items = use('retry/v1/dead-letters/jobs').data?.items ?? [];
  const running = items.filter((job) => job.state === 'running').length;
  return items.length > 0 && card({ id: 'jobs', title: 'Bulk jobs', text: 'They run on the server, so this page can be closed.' },
    table([
      ['Job', (job) => [h('strong', `${words(job.action)} ${job.id}`), h('small', describeFilter(job.filter))]],
      ['State', (job) => [badge(job.state), h('small', job.note)]],
      ['Progress', progress],
      ['Started', (job) => [when(job.started_at), ` by ${job.by}`, h('small', job.reason)]],
      ['', (job) => job.state === 'running' && button('Stop', () => stop(job), 'small'), 'end'],
    ], items.slice(0, running + ENDED_SHOWN), (job) => job.id));
}

function progress(job) {
  const others = [[job.came_back, 'came back'], [job.skipped, 'taken by others'], [job.failed, 'left open'], [job.paid, 'found paid']];
  return [
    h('progress', { max: Math.max(job.total, 1), value: job.done + job.skipped + job.failed, 'aria-label': `Progress of job ${job.id}` }),
    h('small', [`${count(job.done)} of ${count(job.total)}`, ...others.filter(([n]) => n).map(([n, what]) => `${count(n)} ${what}`)].join(', ')),
  ];
}

const stop = (job) => ask({
  title: `Stop job ${job.id}?`,
  text: 'What it has done stays done. The other letters stay open.',
  verb: 'Stop the job',
  async act(body) {
    await call(`retry/v1/dead-letters/jobs/${job.id}/cancel`, { method: 'POST', body });
    return `Job ${job.id} is cancelled.`;
  },
});
