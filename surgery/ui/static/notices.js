// Sentences shown over the graph: errors, what was just done, and what is waiting.
import { button, icon, iconButton } from "./controls.js";
import { fill, h } from "./dom.js";

/** @typedef {[string, () => unknown]} Offer a button's label, and what it does */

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

  /**
   * Stays until it is dismissed, or something else is done.
   * @param {unknown} error
   * @param {Offer} [offer]
   */
  error(error, offer) {
    const dismiss = iconButton("close", "Dismiss", () => this.clear());
    const text = h("span", {}, sentence(error));
    fill(this.#status);
    fill(this.#alert, h("div", { class: "notice error" }, icon("warning"), text, this.#button(offer), dismiss));
  }

  /**
   * @param {string} text
   * @param {Offer} [offer]
   * @param {"check" | "warning"} sign
   */
  say(text, offer, sign = "check") {
    this.clearError();
    fill(this.#status, h("div", { class: "notice" }, icon(sign), h("span", {}, text), this.#button(offer)));
    clearTimeout(this.#timer);
    this.#timer = window.setTimeout(() => fill(this.#status), LINGER_MILLISECONDS * (offer ? 2 : 1));
  }

  /** @param {Offer} [offer] */
  #button(offer) {
    return offer && button(offer[0], () => (this.clear(), offer[1]()), { style: "small" });
  }

  clearError() {
    fill(this.#alert);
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
