// One dead letter: why it is here, what it holds, and who did what to it.

import { causeAdvice, causeName } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { count, moment, money, NONE, words } from '../lib/format.js';
import { use } from '../lib/live.js';
import { asDump, asText } from '../parts/bytes.js';
import { letterButtons } from '../parts/letter-actions.js';
import { badge, card, doubt, empty, facts, heading, jobLink, letterLink, loaded, metadata, orderLink, referenceLink, table } from '../parts/ui.js';

const HEADERS_SHOWN = 100;

export function letter(id) {
  const feed = use(`retry/v1/dead-letters/${encodeURIComponent(id)}`, 5000);
  const { data } = feed;
  return [
    heading([`Dead letter ${id} `, data && badge(data.state)], data && ['Order ', orderLink(data.order_id)], data && letterButtons(data, '')),
    loaded(feed, (l) => [h('div.pair', failure(l), content(l)), history(l), record(l)]),
  ];
}

const failure = (l) => card({ id: 'failure', title: 'What went wrong' }, facts([
  ['Cause', [`${causeName(l.cause)} `, h('code', l.cause), h('p.muted', l.state === 'open' && causeAdvice(l.cause))]],
  ['Error', h('code', l.error)],
  ['Amount', money(l.amount, l.currency)],
  l.state === 'open' && ['Money', doubt(l.in_doubt)],
  l.payment && ['Payment', badge(l.payment)],
  l.replay_of && ['Came back from', [letterLink(l.replay_of), l.from_job && [', which ', jobLink(l.from_job), ' replayed']]],
  l.came_back_as && ['Came back as', letterLink(l.came_back_as)],
  l.joined_to && ['Joined to', letterLink(l.joined_to)],
  l.joined?.length > 0 && ['Further records', l.joined.map((id) => [letterLink(id), ' '])],
  ['Attempts', count(l.attempts)],
  ['Earlier replays', count(l.replays)],
  ['Arrived', moment(l.dead_at)],
]));

function shown(name, value) {
  if (name === 'reference') return referenceLink(value);
  if (name === 'metadata') return metadata(value);
  return value === '' ? NONE : h('code', typeof value === 'object' ? JSON.stringify(value) : String(value));
}

const content = (l) => card({ id: 'content', title: 'Content' },
  l.content ? facts(Object.entries(l.content).map(([name, value]) => [name, shown(name, value)]))
    : [h('div.notice.warn', l.content_error ? `It could not be decoded just now: ${l.content_error}` : 'It cannot be decoded. These are its bytes.'), asDump(l.record.value)]);

const stated = ({ outcome, provider_ref: ref }) => (outcome ? ` as ${outcome}${ref ? ` (${ref})` : ''}` : '');

function history(l) {
  const events = [
    ...l.history.map(({ at, topic, cause }) => [at, ['Failed on ', h('code', topic)], causeName(cause)]),
    ...l.actions.map((a) => [a.at, [`${words(a.action)}${stated(a)} by ${a.by}`, a.job_id && [', in ', jobLink(a.job_id)], `: ${a.result}`], a.reason]),
  ];
  return card({ id: 'history', title: 'History' }, events.length === 0 ? empty('No history', 'The record came without one, and nobody has acted on it.')
    : table([['When', ([at]) => moment(at), 'nowrap'], ['What', ([, what]) => what], ['Why', ([, , why]) => why]], events));
}

function record({ record: { key, value, headers }, content: decoded, partition, offset }) {
  const left = (headers?.length ?? 0) - HEADERS_SHOWN;
  return card({ id: 'record', title: 'Kafka record', text: offset < 0 ? 'Its place on the topic is not known' : `Partition ${partition}, offset ${offset}` },
    facts([['Key', asText(key)], decoded && ['Value', asDump(value)]]),
    headers && table([['Header', (header) => asText(header.key), 'name'], ['Value', (header) => asText(header.value)]], headers.slice(0, HEADERS_SHOWN)),
    left > 0 && h('p.muted', `And ${count(left)} more, which payonce dlq show prints.`));
}
