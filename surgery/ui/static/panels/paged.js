// A long list, drawn a page at a time.
import { link } from "../controls.js";
import { hasFocus } from "../dom.js";

/**
 * The first rows, and a link that gives way to the next ones.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} draw
 * @param {{first?: number, size?: number}} rows how many to start with, and how many each click adds
 * @returns {HTMLElement[]}
 */
export function paged(items, draw, { size = 50, first = size } = {}) {
  const rows = items.slice(0, first).map((item) => draw(item));
  const left = items.length - first;
  if (left <= 0) return rows;
  const more = link(left > size ? `Show ${size} more of the other ${left}` : `Show the other ${left}`, () => {
    if (hasFocus(more))
      /** @type {HTMLElement | null} */ (more.closest(".dialog, .surgery"))?.focus({ preventScroll: true });
    more.replaceWith(...paged(items.slice(first), draw, { size }));
  });
  return [...rows, more];
}
