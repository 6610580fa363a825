// The steps that a change would cost, as the kernel lists them before it makes the change.
import { h } from "../dom.js";
import { paged } from "./paged.js";

/** @typedef {{title: string, detail: string, place: string}} Lost */
/** @typedef {{lost: Lost[], dropping: string}} Losses To agree, send `dropping` back with the same request. */

/** @param {{title: string, detail: string}} subject */
export function describe({ title, detail }) {
  return detail ? `${title} (${detail})` : title;
}

/** @param {Lost[]} lost */
export function lossList(lost) {
  return h(
    "div",
    { class: "losses" },
    paged(lost, (step) => h("div", {}, describe(step), h("small", {}, step.place))),
  );
}
