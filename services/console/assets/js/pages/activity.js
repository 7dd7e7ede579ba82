// Who changed what, and why. Each service keeps its own log, and they are merged here.

import { query } from '../lib/api.js';
import { findingWords } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { moment, money, NONE, plural } from '../lib/format.js';
import { use } from '../lib/live.js';
import { hrefOf } from '../lib/route.js';
import { PAGE_SIZE, pager } from '../parts/lists.js';
import { card, empty, heading, jobLink, letterLink, notices, orderLink, table } from '../parts/ui.js';

const LOGS = ['orders/v1/activity/orders', 'payment/v1/activity/payments', 'retry/v1/activity/dead-letters', 'audit/v1/activity/audit'];

const ACTIONS = new Map([
  ['pause', () => 'Paused charging'],
  ['resume', () => 'Resumed charging'],
  ['cancel', () => 'Asked to cancel the order'],
  ['capture', () => 'Asked for a capture'],
  ['refund', () => 'Asked for a refund'],
  ['refund_charge', (e) => ['Asked to refund the extra charge ', h('code', e.target), e.outcome && ` (${e.outcome})`]],
  ['resolve_refund', (e) => `Resolved a refund as ${e.outcome}`],
  ['replay', (e) => ['Replayed ', letterLink(e.target)]],
  ['discard', (e) => ['Discarded ', letterLink(e.target)]],
  ['resolve_letter', (e) => ['Resolved ', letterLink(e.target), ` as ${e.outcome}`]],
  ['bulk_replay', (e) => ['Started ', jobLink(e.target), ` to replay ${plural(e.count ?? 0, 'letter')}`]],
  ['bulk_discard', (e) => ['Started ', jobLink(e.target), ` to discard ${plural(e.count ?? 0, 'letter')}`]],
  ['stop_job', (e) => ['Stopped ', jobLink(e.target)]],
  ['resolve_finding', (e) => ['Resolved the finding ', h('a', { href: hrefOf('audit', e.target) }, findingWords({ kind: e.outcome, stage: e.target.split('.')[1] }).title)]],
]);

// The address holds one position for each log, such as after=12.7..3.
export function activity({ parameters: { after = '' } }) {
  const positions = LOGS.map((_, i) => after.split('.')[i] ?? '');
  const feeds = LOGS.map((path, i) => use(`${path}${query({ after: positions[i], limit: PAGE_SIZE })}`, 3000));
  const gaps = feeds.filter((feed) => feed.error).map((feed) => feed.error);
  const { entries, more } = merge(feeds, positions);
  const body = () => (entries.length ? rows(entries) : gaps.length ? empty('Unknown', 'Not every service could be asked.') : empty('Nothing yet', 'Nobody has changed anything by hand.'));
  return [
    heading('Activity', 'Who paused, replayed, discarded, refunded or resolved what, and why. A name is what its owner typed.'),
    card({ id: 'activity', title: 'Newest first', text: gaps.length > 0 && 'This list is not complete.' },
      notices(gaps),
      feeds.every((feed) => feed.at) ? body() : h('p.empty', 'Loading…'),
      pager('activity', { after }, more && positions.join('.'))),
  ];
}

// merge takes a page of the newest entries, and moves each log's position past those that it took from that log.
function merge(feeds, positions) {
  const left = feeds.map((feed, log) => (feed.data?.items ?? []).map((entry) => ({ ...entry, log })));
  const entries = [];
  while (entries.length < PAGE_SIZE && left.some((items) => items.length)) {
    const [newest] = left.flatMap((items) => items.slice(0, 1)).sort((a, b) => Date.parse(b.at) - Date.parse(a.at));
    entries.push(left[newest.log].shift());
    positions[newest.log] = newest.id;
  }
  return { entries, more: feeds.some((feed, log) => left[log].length || feed.data?.next) };
}

const rows = (entries) => table([
  ['When', (e) => moment(e.at), 'nowrap'],
  ['Who', (e) => e.by || h('span.muted', 'A program, through the API')],
  ['What', (e) => ACTIONS.get(e.action)?.(e) ?? e.action],
  ['Order', (e) => orderLink(e.order_id), 'wide'],
  ['Amount', (e) => (e.amount ? money(e.amount, e.currency) : NONE), 'end'],
  ['Why', (e) => e.reason || h('span.muted', 'No reason given')],
], entries, (e) => `${e.log} ${e.id}`);
