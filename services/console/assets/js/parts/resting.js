// An idle audit seldom reads the provider, whose reads are limited. An open page must not change that, but a person may.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { resting, useAudit } from '../lib/feeds.js';
import { ago } from '../lib/format.js';
import { button, toast } from './ui.js';

const checkNow = () => call('audit/v1/audit/refresh', { method: 'POST' })
  .then(() => toast('The audit is reading the provider.'), (problem) => toast(problem.message, 'bad'));

export function restingNotice() {
  const report = useAudit().data;
  const source = report && resting(report);
  return source && h('div.notice', { id: 'resting' },
    h('span', `No order is moving, so the audit saves calls to the provider. It last looked there ${ago(source.read_through)}.`),
    button('Check now', checkNow));
}
