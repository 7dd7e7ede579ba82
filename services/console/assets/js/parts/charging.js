// Whether orders are being charged: the provider's state, and the pause that holds for all instances.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { useCharging } from '../lib/feeds.js';
import { ago, moment } from '../lib/format.js';
import { ask, staleOnConflict } from './dialog.js';
import { button } from './ui.js';

// The breaker opens only after many failures, so a closed one does not show that the provider is well.
export function providerState({ breaker, provider: { state, since, error } = {} }) {
  if (breaker === 'open') return { label: 'down', tone: 'bad', meaning: 'The breaker is open: payments wait, and spend no retry.' };
  if (state === 'failing') return { label: 'failing', tone: 'bad', meaning: `Calls have been failing since ${moment(since)}${error ? `: ${error}` : ''}.` };
  if (breaker === 'recovering') return { label: 'recovering', tone: 'warn', meaning: 'The provider is back. Payments are let in step by step.' };
  if (state === 'answering') return { label: 'answering', tone: 'good', meaning: 'Payments go through. In an outage the breaker opens, and they wait.' };
  return { label: 'unknown', meaning: `It has not been called lately${since ? `, and last answered ${ago(since)}` : ''}.` };
}

const describe = ({ paused, by, since, reason }) => `${paused ? 'Paused' : 'Resumed'} by ${by}, ${moment(since)}${reason ? `: ${reason}` : '.'}`;

let lastSeen = null;

export function chargingBanners() {
  const { data, error } = useCharging();
  lastSeen = data ?? lastSeen;
  const provider = data && providerState(data);
  return [
    error?.status >= 500 && error.status !== 501 && h('div.notice.warn', { id: 'charging-unknown' },
      h('span', h('strong', 'Whether orders are being charged is unknown. '), error.message, lastSeen?.paused && ` The last that was seen: ${describe(lastSeen)}`)),
    data?.paused && h('div.notice.warn', { id: 'paused' },
      h('span', h('strong', 'Charging is paused. '), `Orders are accepted and wait. ${describe(data)}`),
      button('Resume charging', () => setPaused(false))),
    provider?.tone === 'bad' && h('div.notice.bad', { id: 'outage' }, h('span', h('strong', `The payment provider is ${provider.label}. `), provider.meaning)),
  ];
}

export function pauseButton() {
  const { data } = useCharging();
  return data && !data.paused && button('Pause charging', () => setPaused(true), 'pause');
}

// The request names the state that the dialog showed. If that has changed, it is refused, and the dialog shows the new one.
const setPaused = (paused) => ask({
  title: paused ? 'Pause charging?' : 'Resume charging?',
  text: paused ? 'Every instance stops charging within about a second. Orders are still accepted, and wait.'
    : 'Every order that has been waiting will be charged.',
  verb: paused ? 'Pause' : 'Resume',
  async preview() {
    const now = await call('payment/v1/charging');
    if (now.paused) return { version: now.version, ready: true, verb: paused ? 'Replace this pause' : 'Lift this pause', view: () => h('div.notice.warn', describe(now)) };
    return { version: now.version, ready: paused, view: () => h('div.notice', 'Charging is on. ', now.since && describe(now)) };
  },
  async act({ by, reason }, { version }) {
    await call('payment/v1/charging', { method: 'PUT', body: { paused, by, reason, if_version: version } }).catch(staleOnConflict);
    return paused ? 'Charging is paused.' : 'Charging has resumed.';
  },
});
