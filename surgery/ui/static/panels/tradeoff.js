// The plot of loss against size and time, in which a click picks a point.
import { h } from "../dom.js";

const REACH_PIXELS = 16;

/**
 * @param {string} markup from quantize/plot.py, which escapes its texts. Each dot's title starts with its number.
 * @param {(point: number) => unknown} pick
 */
export function tradeOffPlot(markup, pick) {
  const panels = [...new DOMParser().parseFromString(markup, "text/html").querySelectorAll("svg")];
  const dots = panels.flatMap((panel) => [...panel.querySelectorAll("circle")]);
  for (const dot of dots) dot.dataset.point = String(parseInt(dot.textContent ?? ""));
  /** Dots are small and may overlap, so the nearest counts. */
  const pointNear = (/** @type {MouseEvent} */ { clientX, clientY }) => {
    const distances = dots.map((dot) => {
      const { x, y, width, height } = dot.getBoundingClientRect();
      return Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
    });
    return dots[distances.indexOf(Math.min(REACH_PIXELS, ...distances))]?.dataset.point;
  };
  const light = (/** @type {string | undefined} */ point) => {
    for (const dot of dots) dot.classList.toggle("near", dot.dataset.point === point);
  };
  const onclick = (/** @type {MouseEvent} */ event) => {
    const point = pointNear(event);
    if (point) pick(Number(point));
  };
  const onmousemove = (/** @type {MouseEvent} */ event) => light(pointNear(event));
  return h("div", { class: "trade-off", onclick, onmousemove, onmouseleave: () => light(undefined) }, panels);
}
