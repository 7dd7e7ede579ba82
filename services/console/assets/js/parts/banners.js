// What every page says at its top: whatever keeps orders from being charged, and whatever the console cannot find out.

import { session } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { use } from '../lib/live.js';
import { chargingBanners } from './charging.js';

const COMMAND = '`payonce recover`';
const ALARM = /stopped (because|until) [^,]*[^,.]/g;

export function banners() {
  // The feeds stay in use while there is no connection, since their next answer is what ends that.
  const others = [readiness(), chargingBanners()];
  return h('div.stack', { id: 'banners', role: 'status' }, session.offline ? offline() : others);
}

const offline = () => h('div.notice.bad', { id: 'offline' },
  h('span', h('strong', 'There is no connection to the console. '), 'Nothing is known meanwhile. The page keeps trying, and goes on by itself.'));

// Each database has its own alarm. A service names it in its answer to /readyz, among whatever else fails.
function readiness() {
  const [orders, payment] = ['orders', 'payment'].map((service) => use(`${service}/readyz`, 5000).error);
  const reasons = new Set([orders, payment].flatMap((error) => error?.message.match(ALARM) ?? []));
  if (reasons.size > 0) return [...reasons].map(alarm);
  return [
    orders?.status > 501 && h('div.notice.bad', { id: 'orders-away' }, h('span', h('strong', 'New orders may not be accepted. '), orders.message)),
    payment?.status === 503 && h('div.notice.bad', { id: 'payment-unready' }, h('span', h('strong', 'Orders may not be charged. '), payment.message)),
  ];
}

function alarm(reason) {
  const [before, after] = reason.split(COMMAND);
  return h('div.notice.bad.alarm',
    h('span', h('strong', 'State was lost. '), `Nothing is charged: the pipeline has ${before}`, h('code', 'payonce recover'), `${after}.`));
}
