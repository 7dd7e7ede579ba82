// Calls the console's server. The key lasts as long as the tab and travels only in a header.

export const session = {
  setup: null, // null until the server has accepted the key
  asking: false, // the sign-in is showing
  offline: false, // the last call did not reach the server
  get key() { return sessionStorage.getItem('key') ?? ''; },
  set key(value) { sessionStorage.setItem('key', value); },
};

// The API's own advice names its parameter and asks for a zone, which the page adds by itself.
const TIME_FILTERS = ['created_from', 'created_to', 'since', 'until'];
const TIME_ADVICE = 'write a time as 2026-01-31 14:00, as a date (2026-01-31), or as how long ago (90m, 2h, 7d)';

export class Problem extends Error {
  constructor(status, detail, field, duplicateOf) {
    super(`${detail[0].toUpperCase()}${detail.slice(1)}.`);
    Object.assign(this, { status, field, duplicateOf });
  }
}

// call('retry/v1/dead-letters') gives the answer or throws a Problem. The metrics come as text.
export async function call(path, { method = 'GET', body, headers = {}, asText } = {}) {
  const absent = session.setup?.absent[path.split('/')[0]];
  if (absent) throw new Problem(501, absent);

  const { key } = session;
  let response, text;
  try {
    response = await fetch(`console/api/${path}`, {
      method,
      body: body && JSON.stringify(body),
      headers: { ...headers, ...(body && { 'Content-Type': 'application/json' }), ...(key && { Authorization: `Bearer ${key}` }) },
      signal: AbortSignal.timeout(method === 'GET' ? 15_000 : 70_000),
    });
    text = await response.text();
  } catch {
    session.offline = true;
    throw new Problem(0, `there is no connection to the console${method === 'GET' ? '' : '; the change may or may not have been made'}`);
  }
  session.offline = false;
  if (response.status === 401) {
    if (key === session.key) session.asking = true; // otherwise a new key was entered while this call was under way
    throw new Problem(401, `you were signed out${method === 'GET' ? '' : ', so nothing was changed. Once you have signed in, confirm again'}`);
  }
  if (response.ok && (asText || path === 'orders/metrics')) return text;

  const answer = parse(text);
  if (response.ok && answer) return answer;
  if (TIME_FILTERS.includes(answer?.field)) answer.detail = TIME_ADVICE;
  throw new Problem(response.status, answer?.detail || `an unexpected answer came, with status ${response.status}`, answer?.field, answer?.duplicate_of);
}

// An integer that a JavaScript number would round stays a string.
function parse(text) {
  const exact = (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) ? context?.source ?? value : value);
  try {
    return JSON.parse(text, exact);
  } catch {
    return null;
  }
}

export const newKey = () => `console-${crypto.getRandomValues(new Uint32Array(4)).join('-')}`;

// query({a: 1, b: ''}) is '?a=1'.
export function query(parameters) {
  const text = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== '')));
  return text && `?${text}`;
}
