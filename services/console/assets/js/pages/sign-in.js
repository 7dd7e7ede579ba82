// Asks for the admin key, when the server wants one.

import { call, session } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { redraw, refresh } from '../lib/live.js';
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
  refresh();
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

const alert = () => h('div', { role: 'alert' }, trouble && h('div.notice.bad', trouble));

const keyForm = (...intro) => h('form', { id: 'sign-in', onsubmit: submitted(submit) },
  intro,
  h('p.muted', 'Enter the key that the services were given as ', h('code.nowrap', '--admin-key'), '. Only this tab keeps it.'),
  field('Admin key', h('input', { name: 'key', type: 'password', required: true, autofocus: true, autocomplete: 'current-password' })),
  alert(),
  h('button.button.primary', 'Sign in'));

// signIn is the whole page until the server has accepted a key.
export function signIn() {
  if (session.asking) return h('main.gate', h('div.card', keyForm(brand(), h('h1', 'Sign in'))));
  return h('main.gate', trouble && h('div.card', brand(), alert(), button('Try again', connect)));
}

const dialog = h('dialog', { id: 'sign-in-again', 'aria-label': 'Sign in again' });
dialog.addEventListener('cancel', () => { session.asking = false; });

// signInAgain asks on top of the page, and of any open dialog, so that what was typed there is still there afterwards.
export function signInAgain() {
  if (!session.asking) {
    dialog.close();
    dialog.replaceChildren();
    return dialog.remove();
  }
  patch(dialog, [keyForm(h('h2', 'Sign in again'), h('p', 'This tab’s key is not accepted any more. What you were doing is kept.'))]);
  if (!dialog.open) document.body.appendChild(dialog).showModal();
}
