// Asks for confirmation before a change, and who is acting and why if that is recorded.

import { h, patch } from '../lib/dom.js';
import { redraw, refresh } from '../lib/live.js';
import { button, field, notice, submitted, toast, valuesOf } from './ui.js';

// staleOnConflict is for a request that names what its preview showed, and gets 409 if that has changed.
export function staleOnConflict(problem) {
  throw Object.assign(problem, { stale: problem.status === 409 });
}

// ask opens a dialog. act(values, previewed) makes the change and returns a sentence that reports it.
// preview(values), if given, must answer {view(), verb, ready} for the values before they can be submitted.
// If act throws a problem that is marked as stale, the preview is made again.
// verb may be a function of the values. An anonymous dialog changes nothing, and a signed one insists on a name and a reason.
export function ask({ title, text, warning, verb, danger, anonymous, signed, fields = [], preview, act }) {
  const dialog = h('dialog', { 'aria-labelledby': 'dialog-title' });
  const name = localStorage.getItem('by');
  let state = { ready: !preview, values: {} };
  let turn = 0;
  let timer;

  const draw = (changes) => {
    state = { ...state, ...changes };
    const label = state.verb ?? (typeof verb === 'function' ? verb(state.values) : verb);
    patch(dialog, [h('form', { onsubmit: submitted(submit), oninput: changed },
      h('h2', { id: 'dialog-title' }, title),
      text && h('p', text),
      warning && h('div.notice.warn', warning),
      fields.map((make) => make()),
      h('div', { 'aria-live': 'polite' }, preview && (state.view?.() ?? h('div.notice', 'Loading…'))),
      !anonymous && field('Your name', h('input', { name: 'by', maxlength: 60, value: name, required: signed, placeholder: 'Shown under Activity' })),
      !anonymous && field('Reason', h('input', { name: 'reason', maxlength: 250, required: signed, autocomplete: 'off', placeholder: 'Kept with the change' })),
      h('div', { role: 'alert' }, state.problem && notice(state.problem)),
      h('div.actions',
        button('Close', () => dialog.close()),
        h('button.button', { type: 'submit', class: danger ? 'danger' : 'primary', disabled: !state.ready, 'aria-disabled': state.busy && 'true' }, label)))]);
  };

  function changed({ target }) {
    draw({ values: valuesOf(dialog.firstChild) });
    if (!preview || ['by', 'reason'].includes(target.name)) return;
    lookAgain();
  }

  function lookAgain() {
    turn++;
    draw({ ready: false, view: null, verb: null });
    clearTimeout(timer);
    timer = setTimeout(look, 300);
  }

  async function look() {
    const mine = ++turn;
    const result = await preview(valuesOf(dialog.firstChild)).catch((problem) => ({
      view: () => notice(problem, (problem.status === 0 || problem.status === 401 || problem.status >= 500) && button('Try again', lookAgain)),
    }));
    if (mine === turn) draw(result);
    redraw(); // the session may have ended
  }

  async function submit(values) {
    if (state.busy || !state.ready) return;
    if (!anonymous) localStorage.setItem('by', values.by);
    draw({ busy: true, problem: null });
    try {
      toast(await act({ ...values, by: values.by || 'console' }, state));
      dialog.close();
    } catch (problem) {
      draw({ busy: false, problem });
      if (problem.stale) lookAgain();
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
