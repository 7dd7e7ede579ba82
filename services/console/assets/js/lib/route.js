// The address after # says what is shown, so every view can be linked to.

import { query } from './api.js';

export function route() {
  const [path, search] = location.hash.replace(/^#\/?/, '').split('?');
  const [page, id = ''] = path.split('/');
  return { page, id: decode(id), parameters: Object.fromEntries(new URLSearchParams(search)) };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const hrefOf = (page, id, parameters = {}) => `#/${page}${id ? `/${encodeURIComponent(id)}` : ''}${query(parameters)}`;

export const go = (...where) => { location.hash = hrefOf(...where); };

// redirect leaves no step in the history, so Back does not come here only to be sent on again.
export const redirect = (...where) => location.replace(hrefOf(...where));
