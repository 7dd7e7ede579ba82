// Asks for the admin key, when the server wants one.

import { call, session } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { redraw } from '../lib/live.js';
import { brand } from '../parts/topbar.js';
import { button, field, submitted } from '../parts/ui.js';

let trouble = null;

// connect tries the key that the tab has, if any.
export async function connect() {
  try {
    session.setup = await call('setup');
    [session.asking, trouble] = [false, null];
  } catch (problem) {
    trouble = problem.message;
    if (problem.status === 401) {
      trouble = session.key ? 'That is not the admin key.' : null;
      session.key = '';
    }
  }
  redraw();
}

function submit({ key }) {
  if (/^[!-~]+$/.test(key)) {
    session.key = key;
    connect();
  } else {
    trouble = 'A key is printable ASCII, without spaces.';
    redraw();
  }
}

export function signIn() {
  const alert = h('div', { role: 'alert' }, trouble && h('div.notice.bad', trouble));
  if (!session.asking) return h('main.gate', trouble && h('div.card', brand(), alert, button('Try again', connect)));
  return h('main.gate', h('form.card', { id: 'sign-in', onsubmit: submitted(submit) },
    brand(),
    h('h1', 'Sign in'),
    h('p.muted', 'Enter the key that the services were given as ', h('code.nowrap', '--admin-key'), '. Only this tab keeps it.'),
    field('Admin key', h('input', { name: 'key', type: 'password', required: true, autofocus: true, autocomplete: 'current-password' })),
    alert,
    h('button.button.primary', 'Sign in')));
}
