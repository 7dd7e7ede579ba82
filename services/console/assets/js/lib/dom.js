// Builds elements and updates them in place. A string only ever becomes a text node.

const SVG_TAGS = new Set(['svg', 'path', 'line', 'text', 'circle', 'g']);
const EVENTS = ['onclick', 'onchange', 'oninput', 'onsubmit', 'onpointermove', 'onpointerleave'];

// Characters that would hide or reorder the text around them.
const DISTURBING = /(?!\n)[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;
const spell = (c) => {
  const code = c.charCodeAt(0);
  return code < 0x80 ? `\\x${code.toString(16).padStart(2, '0')}` : `\\u${code.toString(16).padStart(4, '0')}`;
};

// h('a.button.primary', {href}, 'text', child). The attributes are optional.
// A child that is null or false keeps its place, so its siblings keep theirs.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = SVG_TAGS.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  const { class: more, style = {}, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  if (more) classes.push(more);
  if (classes.length) element.setAttribute('class', classes.join(' '));
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...children.flat(Infinity).map(toNode));
  return element;
}

function toNode(child) {
  if (child instanceof Node) return child;
  return document.createTextNode(child == null || child === false ? '' : String(child).replace(DISTURBING, spell));
}

// patch makes parent's children match the wanted ones while keeping focus,
// selection and half-typed input. Children with a data-key or an id are matched by it.
export function patch(parent, wanted) {
  const focused = [];
  for (let element = document.activeElement; parent.contains(element); element = element.parentElement) focused.push(element);
  patchChildren(parent, wanted);

  // An element loses the focus when it is moved or removed. The keyboard goes on from it, or from what is left around it.
  const nearest = focused.find((element) => element.isConnected);
  if (!nearest || document.activeElement !== document.body) return;
  if (nearest !== focused[0] && nearest.tabIndex < 0) nearest.tabIndex = -1;
  nearest.focus({ preventScroll: true });
}

const keyOf = (node) => node?.dataset?.key ?? node?.id;

function patchChildren(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  wanted.forEach((fresh, i) => {
    const here = parent.childNodes[i] ?? null;
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : !keyOf(here) && here;
    if (old && old.nodeName === fresh.nodeName) {
      if (old !== here) parent.insertBefore(old, here);
      update(old, fresh);
    } else if (old) {
      old.replaceWith(fresh);
    } else {
      parent.insertBefore(fresh, here);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // Once a control has been touched, its attributes no longer set what it shows.
  if (old.nodeName === 'INPUT' && old.defaultValue !== fresh.defaultValue) old.value = fresh.defaultValue;
  if (old.nodeName === 'OPTION' && fresh.defaultSelected && !old.defaultSelected) old.selected = true;

  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !(name === 'tabindex' && old === document.activeElement)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === 'style') old.style.cssText = value; // the page's policy forbids setting the attribute
    else old.setAttribute(name, value);
  }
  for (const name of EVENTS) old[name] = fresh[name];
  patchChildren(old, [...fresh.childNodes]);
}
