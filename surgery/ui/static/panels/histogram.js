// How a tensor's values are spread.
import { count, h, s } from "../dom.js";

/** @typedef {{counts: number[], low: string, high: string}} Histogram */

/** @param {Histogram} histogram */
export function histogramChart({ counts, low, high }) {
  const most = Math.max(...counts);
  const bars = counts.map((number, at) => {
    const height = number && Math.max(1, (60 * number) / most);
    return s("rect", { x: at * 6, y: 60 - height, width: 5, height }, s("title", {}, count(number, "value")));
  });
  const attributes = { viewBox: `0 0 ${counts.length * 6} 60`, preserveAspectRatio: "none", role: "img" };
  return h(
    "div",
    { class: "histogram" },
    s("svg", { ...attributes, "aria-label": `Histogram from ${low} to ${high}` }, bars),
    h("div", {}, h("span", {}, low), h("span", {}, high)),
  );
}
