// Describes elements, and brings the document in line with a description. Elements that stay keep their
// focus, selection and typed text. Strings only ever become text nodes and attribute values, never markup.
import { redraw } from '../state/redraw.js';
import { visible } from './text.js';

/** @typedef {View | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/**
 * Attributes, and: `key`, which identifies an element among its siblings; `onEVENT`, a listener, after which the
 * page is redrawn; and `mounted`, which is called with a new element once it is in the document.
 * @typedef {Record<string, string | number | boolean | undefined | ((event: never) => unknown)>} Props
 */

const SVG_TAGS = new Set(['svg', 'g', 'path', 'rect', 'circle']);
const SPOKEN_ATTRIBUTES = new Set(['title', 'aria-label']);

export class View {
  /** @param {string} tag @param {Props} props @param {(View | string)[]} children */
  constructor(tag, props, children) {
    this.tag = tag;
    this.props = props;
    this.children = children;
  }
}

/** What each node was last made from. @type {WeakMap<Node, View | string>} */
const sources = new WeakMap();

/** @param {string} selector A tag with classes, as `a.button.primary`. @param {Props | Child} [first] @param {Children} rest */
export function h(selector, first, ...rest) {
  const [tag = '', ...classes] = selector.split('.');
  const hasProps = typeof first === 'object' && first !== null && !(first instanceof View) && !Array.isArray(first);
  const props = hasProps ? { ...first } : {};
  props.class = [...classes, props.class].filter(Boolean).join(' ') || undefined;
  return new View(tag, props, flatten(hasProps ? rest : [/** @type {Child} */ (first), rest]));
}

/** @param {Element} root @param {Child} content */
export function render(root, content) {
  const focused = document.activeElement;
  updateChildren(root, flatten(content));
  // Moving an element, as when rows change their order, takes its focus away.
  if (focused instanceof HTMLElement && focused.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
}

/** What is left out becomes empty text, so that its siblings keep their places. @param {Child} child @returns {(View | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  return [child instanceof View ? child : child === false ? '' : String(child ?? '')];
}

/** @param {Element} parent @param {(View | string)[]} children */
function updateChildren(parent, children) {
  /** @type {Map<string, ChildNode[]>} */
  const reusable = new Map();
  for (const node of parent.childNodes) {
    const id = identity(sources.get(node) ?? '');
    if (!reusable.get(id)?.push(node)) reusable.set(id, [node]);
  }
  const pairs = children.map(child => ({ child, node: reusable.get(identity(child))?.shift() ?? create(child) }));
  for (const unused of reusable.values()) unused.forEach(node => node.remove());

  let next = parent.firstChild;
  for (const { child, node } of pairs) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, child);
  }
}

/** @param {View | string} child */
const identity = child => (child instanceof View ? `${child.tag} ${child.props.key ?? ''}` : '');

/** @param {View | string} child */
function create(child) {
  if (!(child instanceof View)) return document.createTextNode('');
  return SVG_TAGS.has(child.tag) ? document.createElementNS('http://www.w3.org/2000/svg', child.tag) : document.createElement(child.tag);
}

/** @param {Node} node @param {View | string} child */
function update(node, child) {
  const before = sources.get(node);
  if (before === child) return;
  sources.set(node, child);
  if (!(child instanceof View)) {
    node.nodeValue = visible(child);
    return;
  }
  const element = /** @type {Element} */ (node);
  const oldProps = before instanceof View ? before.props : {};
  updateChildren(element, child.children);
  for (const name of Object.keys({ ...oldProps, ...child.props })) {
    if (name === 'checked' || oldProps[name] !== child.props[name]) setProp(element, name, child.props[name]);
  }
  if (!before) call(child.props.mounted, element);
}

/** @param {Element} element @param {string} name @param {Props[string]} value */
function setProp(element, name, value) {
  if (name === 'key' || name === 'mounted') return;
  if (name.startsWith('on')) element.addEventListener(name.slice(2), dispatch);
  else if (name === 'checked') Reflect.set(element, name, Boolean(value));
  else if (name === 'value') Reflect.set(element, name, value ?? '');
  else if (value === undefined || value === false) element.removeAttribute(name);
  else if (SPOKEN_ATTRIBUTES.has(name)) element.setAttribute(name, visible(String(value)));
  else element.setAttribute(name, value === true ? '' : String(value));
}

/** @param {Event} event */
function dispatch(event) {
  const source = sources.get(/** @type {Node} */ (event.currentTarget));
  // The content security policy lets no form be sent.
  if (event.type === 'submit') event.preventDefault();
  if (source instanceof View) call(source.props[`on${event.type}`], event);
  redraw();
}

/** @param {Props[string]} listener @param {unknown} argument */
function call(listener, argument) {
  if (typeof listener === 'function') listener(/** @type {never} */ (argument));
}
