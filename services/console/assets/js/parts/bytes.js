// A Kafka record's bytes, which arrive as base64 or null.

import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';

const SHOWN_BYTES = 2048;

const decode = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
const hex = (n, width) => n.toString(16).padStart(width, '0');
const rest = (bytes) => bytes.length > SHOWN_BYTES && h('small', `The first ${count(SHOWN_BYTES)} of ${count(bytes.length)} bytes.`);

// asText falls back to a dump for what is not UTF-8.
export function asText(base64) {
  if (!base64) return asDump(base64);
  const bytes = decode(base64);
  try {
    const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });
    return [h('code', decoder.decode(bytes.subarray(0, SHOWN_BYTES), { stream: bytes.length > SHOWN_BYTES })), rest(bytes)];
  } catch {
    return asDump(base64);
  }
}

export function asDump(base64) {
  if (!base64) return h('span.muted', base64 === '' ? 'empty' : 'null');
  const bytes = decode(base64);
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, SHOWN_BYTES); at += 16) {
    const row = [...bytes.subarray(at, at + 16)];
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : '·'));
    lines.push(`${hex(at, 4)}  ${row.map((byte) => hex(byte, 2)).join(' ').padEnd(47)}  ${letters.join('')}`);
  }
  return [h('pre', { tabindex: 0 }, lines.join('\n')), rest(bytes)];
}
