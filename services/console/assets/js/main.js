// Draws the page that the address names, again whenever something changes.

import { session } from './lib/api.js';
import { h, patch } from './lib/dom.js';
import { useAudit } from './lib/feeds.js';
import { redraw, start } from './lib/live.js';
import { route } from './lib/route.js';
import { stages } from './lib/series.js';
import { activity } from './pages/activity.js';
import { audit } from './pages/audit.js';
import { jobs } from './pages/jobs.js';
import { letters } from './pages/letters.js';
import { orders } from './pages/orders.js';
import { overview } from './pages/overview.js';
import { connect, signIn, signInAgain } from './pages/sign-in.js';
import { banners } from './parts/banners.js';
import { applyTheme, topbar } from './parts/topbar.js';
import { empty } from './parts/ui.js';

const PAGES = new Map([
  ['', { title: 'Overview', view: overview }],
  ['orders', { title: 'Orders', view: orders }],
  ['dead-letters', { title: 'Dead letters', view: letters }],
  ['jobs', { title: 'Bulk jobs', view: jobs, under: 'dead-letters' }],
  ['audit', { title: 'Audit', view: audit }],
  ['activity', { title: 'Activity', view: activity }],
]);
const NOT_FOUND = { title: 'Not found', view: () => empty('There is no such page', 'Choose one above.') };

const app = document.getElementById('app');
let shown = null;

function render() {
  if (!session.setup) return patch(app, [signIn()]);
  signInAgain();

  const where = route();
  const { title, view, under } = PAGES.get(where.page) ?? NOT_FOUND;
  const place = `/${where.page}/${where.id}`;
  patch(app, [
    topbar(PAGES, under ?? where.page, where.parameters.q),
    h('main.stack', { tabindex: -1, 'data-key': place }, banners(), guarded(view, where)),
  ]);
  document.title = `${title} · payonce`;

  // As after a real page load, a new page starts at its top, for keyboards too.
  if (shown && shown !== place) {
    app.lastChild.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shown = place;
}

// A page that stopped drawing would look like a pipeline at rest.
function guarded(view, where) {
  try {
    stages.note(useAudit());
    return view(where);
  } catch (error) {
    reportError(error);
    return h('div.notice.bad', `This page cannot be drawn. Are the services of the same version as the console? ${error}`);
  }
}

addEventListener('hashchange', redraw);
addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.ctrlKey || event.metaKey || event.target.closest('input, select, dialog')) return;
  event.preventDefault();
  document.getElementById('search')?.focus();
  document.getElementById('search')?.select();
});

applyTheme();
start(render);
connect();
