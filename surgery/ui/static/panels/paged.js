// A long list, drawn a page at a time.
import { link } from "../controls.js";
import { hasFocus } from "../dom.js";

/**
 * The first rows, and a link that gives way to the next ones.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} draw
 * @param {number} size of a page
 * @param {number} start
 * @returns {HTMLElement[]}
 */
export function paged(items, draw, size = 50, start = 0) {
  const rows = items.slice(start, start + size).map((item) => draw(item));
  const left = items.length - start - size;
  if (left <= 0) return rows;
  const more = link(left > size ? `Show ${size} more of the other ${left}` : `Show the other ${left}`, () => {
    if (hasFocus(more))
      /** @type {HTMLElement | null} */ (more.closest(".dialog, .surgery"))?.focus({ preventScroll: true });
    more.replaceWith(...paged(items, draw, size, start + size));
  });
  return [...rows, more];
}
