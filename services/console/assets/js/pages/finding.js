// One finding: what it means, the charges behind it, and what can be done.

import { findingWords } from '../lib/codes.js';
import { h } from '../lib/dom.js';
import { moment } from '../lib/format.js';
import { use } from '../lib/live.js';
import { chargesCard } from '../parts/charges.js';
import { atRisk, isOpen, resolveButton, resolvedBy } from '../parts/findings.js';
import { story, useOrder } from '../parts/story.js';
import { badge, card, facts, heading, loaded, orderLink, referenceLink } from '../parts/ui.js';

export function finding(id) {
  const feed = use(`audit/v1/audit/findings/${encodeURIComponent(id)}`);
  const f = feed.data;
  if (!f) return [heading('Finding', feed.error?.status === 404 && 'A finding that clears by itself, as when a late event arrives, is not kept.'), loaded(feed)];

  const { title, advice } = findingWords(f);
  return [
    heading([`${title} `, isOpen(f) ? badge('open', 'bad') : badge('resolved', 'good')], isOpen(f) && advice, resolveButton(f, 'primary')),
    h('div.pair',
      card({ id: 'finding', title: 'What the audit saw' }, facts([
        ['Detail', f.detail],
        ['At risk', atRisk(f)],
        ['Order', orderLink(f.order_id)],
        f.other_order_id && ['Paid first by', orderLink(f.other_order_id)],
        f.reference && ['Reference', referenceLink(f.reference)],
        ['Found', moment(f.found_at)],
        ['Code', h('code', `${f.kind}, at ${f.stage}`)],
        f.resolution && ['On record', resolvedBy(f.resolution)],
        ...(f.earlier_resolutions ?? []).map((earlier) => ['Before it got worse', resolvedBy(earlier)]),
      ])),
      card({ id: 'story', title: 'The order’s story' }, story(useOrder(f.order_id)))),
    f.charges?.length > 0 && chargesCard(f.order_id, f),
  ];
}
