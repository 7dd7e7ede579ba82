// The mock provider's switches.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { duration } from '../lib/format.js';
import { refresh, use } from '../lib/live.js';
import { card, loaded, toast } from './ui.js';

const PATH = 'mock/mock/faults';
const percent = (share) => `${Math.round(share * 100)}%`;

let changes = Promise.resolve();

// A PUT replaces every switch, so changes go one at a time, each on top of a fresh reading.
function set(name, value) {
  changes = changes
    .then(async () => call(PATH, { method: 'PUT', body: { ...await call(PATH), [name]: value } }))
    .catch((problem) => toast(problem.message, 'bad'))
    .then(refresh);
}

export const faults = () => card({ id: 'faults', title: 'Break the provider', text: 'Whatever you switch, “charged twice” and “lost” should stay at zero.' },
  loaded(use(PATH, 3000), (now) => {
    const toggle = (name, label, tone) => h('label.field', h('span', label),
      h('button.switch', {
        id: name, type: 'button', role: 'switch', class: tone, 'aria-checked': String(now[name]),
        onclick: () => set(name, !now[name]),
      }));
    // A value that was set some other way gets a segment of its own.
    const steps = (name, label, values, format) => h('div.field', { role: 'group', 'aria-label': label }, h('span', label),
      h('div.segments', [...new Set([...values, now[name]])].sort((a, b) => a - b).map((value) => h('button', {
        type: 'button', 'data-key': `${name}=${value}`, 'aria-pressed': String(value === now[name]), onclick: () => set(name, value),
      }, value ? format(value) : 'Off'))));

    return h('div.controls',
      toggle('outage', 'Outage', 'bad'),
      steps('error_rate', 'Errors', [0, 0.1, 0.5], percent),
      steps('lost_reply_rate', 'Lost replies', [0, 0.1, 0.5], percent),
      steps('latency_ms', 'Latency', [0, 50, 500, 2000], duration),
      toggle('healed', 'Heal broken cards', 'good'));
  }));
