// Elements are only ever made here, and a string only ever becomes a text node or an attribute.

export type Child = Node | string | false | null | undefined | Child[];

type Handler<E> = (event: E) => void;

/**
 * Attributes by name, where true sets one with no value. "data-key" identifies an element
 * among its siblings, so that {@link patch} never reuses it for another item.
 */
export type Props = Record<string, string | number | boolean | undefined | Handler<MouseEvent> | Handler<KeyboardEvent>> & {
  onclick?: Handler<MouseEvent>;
  onkeydown?: Handler<KeyboardEvent>;
};

export function h<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, props: Props = {}, ...children: Child[]): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), props, children);
}

export function svg(tag: keyof SVGElementTagNameMap, props: Props = {}, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

function fill<E extends HTMLElement | SVGElement>(element: E, { onclick, onkeydown, ...attributes }: Props, children: Child[]): E {
  // A handler that happened to return false would cancel the event.
  if (onclick) element.onclick = (event) => void onclick(event);
  if (onkeydown) element.onkeydown = (event) => void onkeydown(event);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

function nodesOf(child: Child): Node[] {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (!child) return [];
  return [typeof child === "string" ? new Text(child) : child];
}

/**
 * Makes a region look like the given children, changing only what differs, so that focus, selection and scrolling
 * outlive a refresh. The children must be new, and have no state but their handlers and whether a box is checked.
 */
export function patch(region: Element, ...children: Child[]): void {
  const focused = document.activeElement;
  patchChildren(region, nodesOf(children));
  if (focused instanceof HTMLElement && focused !== document.activeElement) restoreFocus(focused, region);
}

/**
 * An element loses the focus when it is moved or removed. If it is gone, the focus goes to the nearest visible
 * container. It never goes to another control, which the next Enter would press.
 */
function restoreFocus(focused: HTMLElement, region: Element): void {
  if (focused.isConnected) return focused.focus({ preventScroll: true });
  for (let at: Element | null = region; at instanceof HTMLElement; at = at.parentElement) {
    if (!at.hasChildNodes()) continue;
    if (!at.hasAttribute("tabindex")) at.tabIndex = -1;
    return at.focus({ preventScroll: true });
  }
}

const keyOf = (node: Node) => (node instanceof Element ? node.getAttribute("data-key") : null);

function patchChildren(parent: Element, wanted: Node[]): void {
  const present: Node[] = [...parent.childNodes];
  const byKey = new Map(present.map((node) => [keyOf(node), node]));
  const unkeyed = present.filter((node) => keyOf(node) === null).values();
  const result = wanted.map((next) => {
    const key = keyOf(next);
    const old = key === null ? unkeyed.next().value : byKey.get(key);
    byKey.delete(key);
    if (old?.nodeName !== next.nodeName) return next;
    patchNode(old, next);
    return old;
  });

  const kept = new Set(result);
  for (const node of present) if (!kept.has(node)) parent.removeChild(node);
  let cursor: Node | null = parent.firstChild;
  for (const node of result) {
    if (node === cursor) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

function patchNode(node: Node, next: Node): void {
  if (node instanceof Element) patchElement(node as HTMLElement, next as HTMLElement);
  else if (node.nodeValue !== next.nodeValue) node.nodeValue = next.nodeValue;
}

function patchElement(element: HTMLElement, next: HTMLElement): void {
  for (const name of element.getAttributeNames()) if (!next.hasAttribute(name)) element.removeAttribute(name);
  for (const { name, value } of next.attributes) if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  element.onclick = next.onclick;
  element.onkeydown = next.onkeydown;
  if (element instanceof HTMLInputElement && next instanceof HTMLInputElement) {
    element.checked = next.checked;
    element.indeterminate = next.indeterminate;
  }
  patchChildren(element, [...next.childNodes]);
}
