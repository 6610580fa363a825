// A part of a panel that the kernel fills in, while the rest is already usable.
import { callout } from "../controls.js";
import { fill, h } from "../dom.js";
import { sentence } from "../notices.js";

/** Long enough that stepping quickly through a list does not ask about every row. */
const SETTLE_MILLISECONDS = 60;

/**
 * @param {import("../app.js").App} app
 * @param {[string, object]} question the action and its arguments
 * @param {(answer: any) => import("../dom.js").Child} draw
 * @param {import("../dom.js").Child} [placeholder]
 */
export function later(app, question, draw, placeholder) {
  const element = h("div", { class: "later", "aria-busy": true }, placeholder);
  setTimeout(async () => {
    if (!app.root.contains(element)) return;
    const content = await app.ask(...question).then(
      (answer) => app.root.contains(element) && draw(answer),
      (error) => callout("warning", null, sentence(error)),
    );
    fill(element, content);
    element.ariaBusy = "false";
  }, SETTLE_MILLISECONDS);
  return element;
}
