// Pausing and resuming charging, for all instances.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { useCharging } from '../lib/feeds.js';
import { ask } from './dialog.js';
import { button, when } from './ui.js';

export function pauseButton() {
  const { data } = useCharging();
  return data && !data.paused && button('Pause charging', () => setPaused(true), 'pause');
}

export function pausedBanner() {
  const { data } = useCharging();
  return data?.paused && h('div.notice.warn', { id: 'paused' },
    h('span', h('strong', 'Charging is paused. '), `Orders are accepted and wait. Paused by ${data.by} `, when(data.since), data.reason ? `: ${data.reason}` : '.'),
    button('Resume charging', () => setPaused(false)));
}

const setPaused = (paused) => ask({
  title: paused ? 'Pause charging?' : 'Resume charging?',
  text: paused ? 'Every instance stops charging within about a second. Orders are still accepted, and wait in Kafka.'
    : 'Every order that has been waiting will be charged.',
  verb: paused ? 'Pause' : 'Resume',
  async act({ by, reason }) {
    await call('payment/v1/charging', { method: 'PUT', body: { paused, by, reason } });
    return paused ? 'Charging is paused.' : 'Charging has resumed.';
  },
});
