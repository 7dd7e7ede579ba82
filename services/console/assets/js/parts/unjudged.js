// Orders that the audit cannot judge. Any of them may be lost or wrongly charged.

import { h } from '../lib/dom.js';
import { useAudit } from '../lib/feeds.js';
import { plural } from '../lib/format.js';
import { verdictTiles } from './verdict.js';

const unjudgedCount = () => useAudit().data?.unjudged ?? 0;

// judgedTiles are the verdict's tiles, none of which is green while an order is unjudged.
export function judgedTiles() {
  const tiles = verdictTiles();
  if (unjudgedCount() > 0) tiles.forEach((tile) => tile.classList.replace('good', 'warn'));
  return tiles;
}

export const unjudgedNotice = () => unjudgedCount() > 0
  && h('div.notice.warn', { id: 'unjudged' }, `The audit cannot judge ${plural(unjudgedCount(), 'order')}: records were deleted before it read them, or their schema was withheld.`);
