// Keeps the page current. A view asks for what it shows with use(); a path is
// polled only while some view asks for it and the tab can be seen.

import { call } from './api.js';

const SLOWEST_MS = 10_000;
const REST_FACTOR = 10; // an answer that is slow to make is asked for less often

export const ONCE = 0;

const feeds = new Map();
let render, scheduled;

export function start(renderPage) {
  render = renderPage;
  document.addEventListener('visibilitychange', refresh);
  addEventListener('online', refresh);
  redraw();
}

// use gives {data, error, at}. While loading it has neither data nor an error.
// An error drops the data, so old figures never pass for current ones.
// With ONCE, only a refresh asks again.
export function use(path, every = 2000) {
  if (!feeds.has(path)) {
    feeds.set(path, { path, turn: 0 });
    load(feeds.get(path));
  }
  return Object.assign(feeds.get(path), { every, used: true });
}

// refresh asks for everything again now, as after a change.
export function refresh() {
  feeds.forEach(load);
  redraw();
}

export function redraw() {
  scheduled ??= setTimeout(() => {
    scheduled = null;
    for (const feed of feeds.values()) feed.used = false;
    render();
    for (const feed of feeds.values()) {
      if (feed.used) continue;
      cancel(feed);
      feeds.delete(feed.path);
    }
  }, 16);
}

function cancel(feed) {
  clearTimeout(feed.timer);
  return ++feed.turn;
}

async function load(feed) {
  const turn = cancel(feed);
  if (document.hidden) return;
  const began = Date.now();
  const result = await call(feed.path).then((data) => ({ data, error: null }), (error) => ({ data: null, error }));
  if (turn !== feed.turn) return; // a newer request has overtaken this one
  Object.assign(feed, result, { at: Date.now() });
  if (feed.every !== ONCE) feed.timer = setTimeout(load, Math.max(feed.every, Math.min(REST_FACTOR * (feed.at - began), SLOWEST_MS)), feed);
  redraw();
}
