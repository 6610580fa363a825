// Element builders. Strings only ever become text nodes, so nothing in a model can be read as markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

export const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** @param {Child[]} children */
const nodesOf = (children) =>
  children
    .flat(2)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : String(child)));

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name.startsWith("aria-") && typeof value === "boolean") element.setAttribute(name, String(value));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of nodesOf(children)) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function s(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/**
 * The focused element of the tree that holds `near`. In a shadow root, the document knows only that root's host.
 * @param {Element} near
 */
export function focusedElement(near) {
  return /** @type {Document | ShadowRoot} */ (near.getRootNode()).activeElement ?? null;
}

/** @param {Element} element */
export function hasFocus(element) {
  return element.contains(focusedElement(element));
}

/** @param {Element} inside */
function focusWorkbench(inside) {
  /** @type {HTMLElement | null} */ (inside.closest(".surgery"))?.focus({ preventScroll: true });
}

/**
 * Replace an element's content. Focus stays in the workbench, on the same control if it is still there.
 * @param {Element} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const focused = hasFocus(element) ? focusedElement(element) : null;
  if (focused) focusWorkbench(element);
  element.replaceChildren(...nodesOf(children));
  if (!focused) return;
  const name = (/** @type {Element} */ control) => control.getAttribute("aria-label") ?? control.textContent;
  const twin = [...element.querySelectorAll(focused.tagName)].find((control) => name(control) === name(focused));
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}

/**
 * Like `replaceChildren`, but those that stay are not touched, so the browser keeps their style and layout.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children].filter((child) => !wanted.has(child))) {
    if (hasFocus(child)) focusWorkbench(parent);
    child.remove();
  }
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * Disable a control without dropping the focus out of the workbench.
 * @param {HTMLButtonElement | HTMLSelectElement} control
 * @param {boolean} isEnabled
 */
export function enable(control, isEnabled) {
  if (!isEnabled && hasFocus(control))
    /** @type {HTMLElement | null} */ (control.closest(".dialog, .surgery"))?.focus({ preventScroll: true });
  control.disabled = !isEnabled;
}

/**
 * Scroll a panel, and never the notebook around it, until `child` shows.
 * @param {Element} panel
 * @param {Element} child
 */
export function scrollWithin(panel, child) {
  const [outer, inner] = [panel.getBoundingClientRect(), child.getBoundingClientRect()];
  if (inner.top < outer.top + 8) panel.scrollTop += inner.top - outer.top - 8;
  else if (inner.bottom > outer.bottom - 8) panel.scrollTop += inner.bottom - outer.bottom + 8;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * @param {Blob} blob
 * @param {string} name
 */
export function download(blob, name) {
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
