// Navigation, search and the theme.

import { session } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { findingCount, useAudit, useSummary } from '../lib/feeds.js';
import { count } from '../lib/format.js';
import { go, hrefOf } from '../lib/route.js';
import { badge, button, submitted } from './ui.js';

const SEARCHES = 'Order, reference, customer or provider id';

export const brand = () => h('a.brand', { href: hrefOf('') }, h('img', { src: 'console/assets/icon.svg', alt: '' }), 'payonce');

export function topbar(pages, current, searched) {
  const report = useAudit().data;
  const counts = { 'dead-letters': [useSummary().data?.count, 'warn'], audit: [report && findingCount(report), 'bad'] };
  return h('header.topbar',
    brand(),
    h('nav', { 'aria-label': 'Pages' }, [...pages].filter(([, { under }]) => !under).map(([page, { title }]) => {
      const [n, tone] = counts[page] ?? [];
      return h('a', { href: hrefOf(page), 'aria-current': page === current && 'page' }, title, n > 0 && badge(count(n), tone));
    })),
    h('form', { role: 'search', onsubmit: submitted(({ q }) => go('orders', '', { q })) },
      h('input', { id: 'search', name: 'q', value: searched, placeholder: SEARCHES, 'aria-label': `Search: ${SEARCHES}`, autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' }),
      h('kbd', '/')),
    h('button.button.icon', { id: 'theme', type: 'button', 'aria-label': 'Switch between light and dark', title: 'Light or dark', onclick: switchTheme },
      h('svg', { viewBox: '0 0 16 16', 'aria-hidden': 'true' }, h('circle', { cx: 8, cy: 8, r: 6.5 }), h('path', { d: 'M8 1.5a6.5 6.5 0 0 1 0 13z' }))),
    session.key ? button('Sign out', signOut, 'sign-out') : null);
}

function signOut() {
  session.key = '';
  location.reload(); // forgets all that was shown
}

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem('theme') ?? '';
}

// Switching back to the system's theme follows the system again.
function switchTheme() {
  if (localStorage.getItem('theme')) localStorage.removeItem('theme');
  else localStorage.setItem('theme', matchMedia('(prefers-color-scheme: dark)').matches ? 'light' : 'dark');
  applyTheme();
}
