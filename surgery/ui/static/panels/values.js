// Run it and look: a tensor's values on real inputs. Nothing runs until the user has asked once.
import { button, callout, iconButton, link, section, table, waiting } from "../controls.js";
import { h } from "../dom.js";
import { chooseInputs } from "./feeds.js";
import { histogramChart } from "./histogram.js";
import { later } from "./later.js";
import { mapsSection } from "./maps.js";

/** @import { App } from "../app.js" */
/**
 * @typedef {{label: string, type: [string, string][], statistics: [string, string][], values?: string, histogram?: import("./histogram.js").Histogram}} Side
 * @typedef {{label: string, number: number, count: number}} Feed
 * @typedef {{sides: Side[], notes: string[], difference: string, maps: string | null, feed: Feed}} Values
 */

/**
 * @param {App} app
 * @param {Feed} feed
 */
function feedLine(app, { label, number, count }) {
  const turn = (/** @type {number} */ by) => () =>
    app.act("choose_feed", { number: (number + by + count) % count }, "Changing the feed");
  return h(
    "div",
    { class: "pager" },
    h("span", { class: "muted" }, `On ${label}${count > 1 ? `, ${number + 1} of ${count}` : ""}`),
    count > 1 && [iconButton("back", "Previous feed", turn(-1)), iconButton("chevron", "Next feed", turn(1))],
  );
}

/** @param {Side[]} sides */
function statistics(sides) {
  const columns = sides.map((side) => new Map([...side.type, ...side.statistics]));
  const names = new Set(columns.flatMap((column) => [...column.keys()]));
  for (const name of ["Elements", "Size"]) names.delete(name);
  const absent = (/** @type {string} */ name) => (name === "NaN or infinite" ? "0" : "");
  const rows = [...names].map((name) => [name, ...columns.map((column) => column.get(name) ?? absent(name))]);
  return table({ head: sides.length > 1 ? ["", ...sides.map(({ label }) => label)] : [], rows });
}

/**
 * @param {App} app
 * @param {string} name
 * @param {Values} values
 */
function found(app, name, { sides, notes, difference, maps, feed }) {
  /** @param {(side: Side) => import("../dom.js").Leaf} draw */
  const sideBySide = (draw) => {
    const parts = sides.map(draw);
    const figures = parts.map((part, at) =>
      h("figure", {}, sides.length > 1 && h("figcaption", {}, sides[at].label), part),
    );
    return parts.some(Boolean) && h("div", { class: "sides" }, figures);
  };
  return [
    feedLine(app, feed),
    notes.map((text) => callout("note", null, text)),
    difference && h("p", { class: "difference" }, difference),
    maps && mapsSection(app, name, maps, sides.length),
    sideBySide(({ histogram }) => histogram && histogramChart(histogram)),
    sides.length > 0 && statistics(sides),
    sideBySide(({ values }) => values && h("div", { class: "documentation code" }, values)),
  ];
}

/** @param {App} app */
export function lookButton(app) {
  return !app.isLooking && button("Run it and look", () => app.look(true), { icon: "play", style: "small" });
}

/**
 * @param {App} app
 * @param {string} name of a tensor
 * @param {string} title
 */
export function valuesSection(app, name, title = "Values") {
  const { comparing, hasDroppedInputs, hasOwnInputs } = app.state;
  if (!app.isLooking) {
    const hint = !comparing && h("small", {}, "Or drop a picture or an .npz file on the workbench.");
    return section(title, h("div", { class: "start-looking" }, lookButton(app), hint));
  }
  const stop = () => (app.act("cancel", { name: "values" }, ""), app.look(false));
  const back = () => app.act("choose_feed", { number: null }, "Changing the feed");
  const links = [
    !comparing && link("Other inputs…", () => chooseInputs(app)),
    hasDroppedInputs && link(hasOwnInputs ? "The editor's inputs" : "Generated inputs", back),
    link("Stop looking", stop),
  ];
  return section(
    title,
    h(
      "div",
      { class: "values" },
      later(app, ["values", { name }], (values) => found(app, name, values), waiting("Running the model…")),
      h("div", { class: "links" }, links),
    ),
  );
}
