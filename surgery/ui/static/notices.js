// Sentences shown over the graph: errors, what was just done, and what is waiting.
import { button, icon, iconButton } from "./controls.js";
import { fill, h } from "./dom.js";

const LINGER_MILLISECONDS = 5000;

/** @param {unknown} error */
export function sentence(error) {
  return error instanceof Error ? error.message : String(error);
}

export class Notices {
  #alert = h("div", { role: "alert" });
  #status = h("div", { role: "status" });
  #busy = h("div", { role: "status" });
  #timer = 0;
  element = h("div", { class: "notices" }, this.#alert, this.#status, this.#busy);

  /** @param {unknown} error */
  error(error) {
    const dismiss = iconButton("close", "Dismiss", () => this.clear());
    fill(this.#alert, h("div", { class: "notice error" }, icon("warning"), h("span", {}, sentence(error)), dismiss));
  }

  /**
   * @param {string} text
   * @param {[string, () => unknown]} [offer]
   */
  say(text, offer) {
    const action = offer && button(offer[0], () => (this.clear(), offer[1]()), { style: "small" });
    fill(this.#status, h("div", { class: "notice" }, icon("check"), h("span", {}, text), action));
    clearTimeout(this.#timer);
    this.#timer = window.setTimeout(() => fill(this.#status), LINGER_MILLISECONDS);
  }

  /** @param {string | null} text */
  busy(text) {
    fill(this.#busy, text && h("div", { class: "notice" }, h("span", { class: "spinner" }), h("span", {}, text)));
  }

  clear() {
    fill(this.#alert);
    fill(this.#status);
  }
}
