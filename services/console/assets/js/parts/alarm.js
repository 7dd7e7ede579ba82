// Says that a store has lost state, and that the pipeline stands still for it.

import { h } from '../lib/dom.js';
import { use } from '../lib/live.js';

const COMMAND = '`payonce recover`';

// Each database has its own alarm. A service names it in its answer to /readyz, among whatever else fails.
export function alarmBanner() {
  const reasons = ['orders', 'payment'].flatMap((service) => use(`${service}/readyz`, 5000).error?.message.match(/stopped (because|until) [^,]*[^,.]/g) ?? []);
  return [...new Set(reasons)].map((reason) => {
    const [before, after] = reason.split(COMMAND);
    return h('div.notice.bad', { role: 'alert', class: 'alarm' },
      h('span', h('strong', 'State was lost. '), `Nothing is charged: the pipeline has ${before}`, h('code', 'payonce recover'), `${after}.`));
  });
}
