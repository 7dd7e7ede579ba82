// Every bulk job, and one of them in full.

import { query } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, moment, words } from '../lib/format.js';
import { use } from '../lib/live.js';
import { hrefOf } from '../lib/route.js';
import { describeFilter, jobBadge, jobTable, outcomes, shares, stopButton, taken } from '../parts/jobs.js';
import { PAGE_SIZE, pager } from '../parts/lists.js';
import { amounts, card, empty, facts, heading, loaded } from '../parts/ui.js';

export const jobs = ({ id, parameters }) => (id ? one(id) : list(parameters));

function list({ after }) {
  const feed = use(`retry/v1/dead-letters/jobs${query({ after, limit: PAGE_SIZE })}`);
  return [
    heading('Bulk jobs', 'Each replays or discards many dead letters.'),
    card({ id: 'jobs', title: 'Running ones first, then the newest' },
      loaded(feed, ({ items }) => (items.length ? jobTable(items) : empty('No jobs', 'Start one from the dead letters.'))),
      pager('jobs', { after }, feed.data?.next)),
  ];
}

function one(id) {
  const feed = use(`retry/v1/dead-letters/jobs/${encodeURIComponent(id)}`, 1000);
  const job = feed.data;
  if (!job) return [heading(`Job ${id}`), loaded(feed)];

  const letters = (filter, label) => h('a.button', { id: Object.keys(filter)[0], href: hrefOf('dead-letters', '', filter) }, label);
  return [
    heading([`Job ${id} `, jobBadge(job)], `${words(job.action)} ${describeFilter(job.filter)}.`, stopButton(job, '')),
    job.note && h('div.notice', { class: job.state === 'stopped' && 'bad' }, job.note),
    h('div.pair',
      card({ id: 'outcomes', title: taken(job) },
        shares(job),
        h('ul', outcomes(job).map(({ n, label }) => h('li', h('strong', count(n)), ` ${label}`))),
        h('div.actions', letters({ job: id, state: 'all' }, 'Its letters'), job.came_back > 0 && letters({ from_job: id, state: 'all' }, 'Those that came back'))),
      card({ id: 'details', title: 'Details' }, facts([
        ['Started', `${moment(job.started_at)}, by ${job.by}`],
        job.reason && ['Reason', job.reason],
        job.ended_at && ['Ended', moment(job.ended_at)],
        ['Covers', amounts(job.totals.map((total) => [total.currency, total.amount]))],
        job.too_old > 0 && ['Left out', `${count(job.too_old)} too old`],
        job.undecodable > 0 && ['Left out', `${count(job.undecodable)} that a replay cannot use`],
        job.not_shown > 0 && ['Left out', `${count(job.not_shown)} that came after the dry run`],
      ]))),
  ];
}
