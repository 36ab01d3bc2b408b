// Elements are only ever made here, and a string only ever becomes a text node or an attribute.

export type Child = Node | string | false | null | undefined | Child[];

/** Attributes by name, where true sets one with no value. */
export type Props = Record<string, string | number | boolean | undefined | ((event: MouseEvent) => void)> & {
  onclick?: (event: MouseEvent) => void;
};

export function h<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, props: Props = {}, ...children: Child[]): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), props, children);
}

export function svg(tag: keyof SVGElementTagNameMap, props: Props = {}, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

function fill<E extends HTMLElement | SVGElement>(element: E, { onclick, ...attributes }: Props, children: Child[]): E {
  // A handler that happened to return false would cancel the click.
  if (onclick) element.onclick = (event) => void onclick(event);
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
 * Makes a region look like the given children, changing only what differs, so that focus, selection
 * and scrolling outlive a refresh. The children must be new, and have no state but their click handlers.
 */
export function patch(region: Element, ...children: Child[]): void {
  const wanted = nodesOf(children);
  const present = [...region.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((next, i) => {
    const node = present[i];
    if (!node) region.append(next);
    else if (node.nodeName !== next.nodeName) node.replaceWith(next);
    else if (node instanceof Element) patchElement(node as HTMLElement, next as HTMLElement);
    else if (node.nodeValue !== next.nodeValue) node.nodeValue = next.nodeValue;
  });
}

function patchElement(element: HTMLElement, next: HTMLElement): void {
  for (const name of element.getAttributeNames()) if (!next.hasAttribute(name)) element.removeAttribute(name);
  for (const { name, value } of next.attributes) if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  element.onclick = next.onclick;
  patch(element, [...next.childNodes]);
}
