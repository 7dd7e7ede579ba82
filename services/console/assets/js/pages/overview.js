// The first page: is the promise kept, and where are the orders?

import { session } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { inDoubtCount, useSummary } from '../lib/feeds.js';
import { count, UNKNOWN } from '../lib/format.js';
import { hrefOf } from '../lib/route.js';
import { pauseButton } from '../parts/charging.js';
import { faults } from '../parts/faults.js';
import { pipeline } from '../parts/pipeline.js';
import { playground } from '../parts/playground.js';
import { restingNotice } from '../parts/resting.js';
import { trends } from '../parts/trends.js';
import { heading, tile } from '../parts/ui.js';
import { unjudgedNotice, verdictTiles } from '../parts/verdict.js';

export function overview() {
  const mock = !session.setup.absent.mock;
  return [
    heading('Overview', 'Orders flow through Kafka to the payment provider. An independent audit checks that none is lost or charged twice.', pauseButton()),
    h('div', { class: mock ? 'with-aside' : 'stack' },
      h('div.stack', h('div.tiles', verdictTiles(), lettersTile()), unjudgedNotice(), restingNotice(), pipeline()),
      mock && h('aside', playground()),
      h('div.stack', mock && faults(), trends())),
  ];
}

function lettersTile() {
  const { data, error } = useSummary();
  const inDoubt = data && inDoubtCount(data);
  const note = inDoubt ? `Money may have moved in ${count(inDoubt)}` : data?.count ? 'No charge is known for any' : 'None is waiting';
  return tile({
    label: 'Dead letters', value: error ? UNKNOWN : count(data?.count), tone: data?.count > 0 && 'warn', href: hrefOf('dead-letters'),
    note: data ? note : error ? 'Without the retry service' : 'Loading…',
  });
}
