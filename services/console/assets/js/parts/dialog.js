// Asks for confirmation before a change, and who is acting and why if that is recorded.

import { h, patch } from '../lib/dom.js';
import { refresh } from '../lib/live.js';
import { button, field, notice, submitted, toast, valuesOf } from './ui.js';

// ask opens a dialog. act(values, previewed) makes the change and returns a sentence that reports it.
// preview(values), if given, must answer {view(), verb, ready} for the values before they can be submitted.
// verb may be a function of the values. An anonymous change is one whose API keeps no name or reason.
export function ask({ title, text, verb, danger, anonymous, fields = [], preview, act }) {
  const dialog = h('dialog', { 'aria-labelledby': 'dialog-title' });
  let state = { ready: !preview, values: {} };
  let turn = 0;
  let timer;

  const draw = (changes) => {
    state = { ...state, ...changes };
    const label = state.verb ?? (typeof verb === 'function' ? verb(state.values) : verb);
    patch(dialog, [h('form', { onsubmit: submitted(submit), oninput: changed },
      h('h2', { id: 'dialog-title' }, title),
      h('p', text),
      fields.map((make) => make()),
      h('div', { 'aria-live': 'polite' }, preview && (state.view?.() ?? h('div.notice', 'Loading…'))),
      !anonymous && field('Your name', h('input', { name: 'by', maxlength: 60, value: localStorage.getItem('by'), placeholder: 'console' })),
      !anonymous && field('Reason', h('input', { name: 'reason', maxlength: 250, autocomplete: 'off', placeholder: 'Kept with the change' })),
      h('div', { role: 'alert' }, state.problem && notice(state.problem)),
      h('div.actions',
        button('Close', () => dialog.close()),
        h('button.button', { type: 'submit', class: danger ? 'danger' : 'primary', disabled: !state.ready || state.busy }, label)))]);
  };

  function changed({ target }) {
    draw({ values: valuesOf(dialog.firstChild) });
    if (!preview || ['by', 'reason'].includes(target.name)) return;
    turn++;
    draw({ ready: false, view: null, verb: null });
    clearTimeout(timer);
    timer = setTimeout(look, 300);
  }

  async function look() {
    const mine = ++turn;
    const result = await preview(valuesOf(dialog.firstChild)).catch((problem) => ({ view: () => notice(problem) }));
    if (mine === turn) draw(result);
  }

  async function submit(values) {
    if (state.busy) return;
    if (!anonymous) localStorage.setItem('by', values.by);
    draw({ busy: true, problem: null });
    try {
      toast(await act({ ...values, by: values.by || 'console' }, state));
      dialog.close();
    } catch (problem) {
      draw({ busy: false, problem });
      if (!dialog.open) toast(problem.message, 'bad');
    }
    refresh();
  }

  draw();
  dialog.addEventListener('close', () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  if (preview) look();
}
