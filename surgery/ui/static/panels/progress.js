// A progress bar, with what is under way above it and how far it is below.
import { h } from "../dom.js";

/** @param {string} title */
export function progressBox(title) {
  const [bar, note] = [h("progress", { "aria-label": title }), h("small", {}, "Waiting for the kernel…")];
  return {
    element: h("div", { class: "job" }, h("strong", {}, title), bar, note),
    /** @param {{text: string, done?: number, total?: number}} progress with no total, the bar only shows activity */
    show({ text, done = 0, total }) {
      if (total) Object.assign(bar, { max: total, value: done });
      else bar.removeAttribute("value");
      note.textContent = text;
    },
  };
}
