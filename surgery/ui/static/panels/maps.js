// A tensor's planes as pictures, with those before and after the edits side by side.
import { button, iconButton, section, waiting } from "../controls.js";
import { enable, h } from "../dom.js";
import { openDialog } from "./dialog.js";
import { later } from "./later.js";

/** @import { App } from "../app.js" */
/** @typedef {{number: number, index: string, low: string, high: string, levels: string[], isFinite: boolean}} Plane */
/** @typedef {{planes: Plane[], total: number, size: number[], shape: number[], shrunk: boolean, sides: string[]}} Maps */

/** From the lowest value to the highest. It brightens all the way, so it reads without colour vision too. */
const RAMP = [
  [20, 14, 54],
  [62, 66, 148],
  [34, 142, 146],
  [110, 204, 96],
  [252, 232, 60],
];
const NOT_FINITE = { level: 255, colour: [255, 40, 70] };
const COLOURS = Array.from({ length: 256 }, (_, level) => {
  if (level === NOT_FINITE.level) return [...NOT_FINITE.colour, 255];
  const along = (level / NOT_FINITE.level) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(along));
  return [...from.map((part, at) => part + (to[at] - part) * (along % 1)), 255];
});

/**
 * @param {string} levels one byte a pixel, in base 64
 * @param {Maps} maps
 * @param {number} room the most columns whose pixels show as squares
 */
function picture(levels, { size: [width, height], shape }, room) {
  const ratio = shape[1] / shape[0];
  const [image, bytes] = [new ImageData(width, height), atob(levels)];
  for (let at = 0; at < bytes.length; at++) image.data.set(COLOURS[bytes.charCodeAt(at)], 4 * at);
  const canvas = h("canvas", {
    width,
    height,
    // Hard pixels on a map that the browser shrinks would make equal maps look different.
    class: `${ratio > 2 ? "wide" : ""} ${width <= room ? "coarse" : ""}`,
    style: `aspect-ratio: ${Math.min(8, Math.max(0.8, ratio))}`,
  });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/**
 * @param {string} low
 * @param {string} high
 */
function colourKey(low, high) {
  const ramp = `background: linear-gradient(to right, ${RAMP.map((colour) => `rgb(${colour})`)})`;
  return h("div", { class: "colour-key" }, low, h("i", { style: ramp }), high);
}

/**
 * Some planes, and the buttons that turn to others.
 * @param {App} app
 * @param {{name: string, start: number, count: number, pixels: number}} request
 * @param {(maps: Maps) => import("../dom.js").Leaf[]} draw
 * @param {import("../dom.js").Child} [placeholder]
 * @returns {HTMLElement}
 */
function pagesOfMaps(app, request, draw, placeholder) {
  const element = later(
    app,
    ["value_maps", request],
    (/** @type {Maps} */ maps) => {
      const [start, count] = [maps.planes[0].number, request.count];
      const turn = (/** @type {number} */ way) => {
        const label = way < 0 ? "Previous maps" : "Next maps";
        const next = Math.max(0, start + way * count);
        const control = iconButton(way < 0 ? "back" : "chevron", label, () => {
          enable(control, false);
          element.replaceWith(pagesOfMaps(app, { ...request, start: next }, draw, [...element.children]));
        });
        control.disabled = next === start || next >= maps.total;
        return control;
      };
      const [first, last] = [start + 1, start + maps.planes.length];
      const place = `${last > first ? `${first} to ${last}` : first} of ${maps.total.toLocaleString("en")}`;
      return [maps.total > count && h("div", { class: "pager" }, turn(-1), h("span", {}, place), turn(1)), draw(maps)];
    },
    placeholder,
  );
  return element;
}

/** @param {Maps} maps */
function sizeNote({ shape, shrunk, planes }) {
  const red = planes.every(({ isFinite }) => isFinite) ? "" : " Red is NaN or Inf.";
  return `${shape.join("×")}${shrunk ? ", shrunk to each block's extreme" : ""}.${red}`;
}

/**
 * @param {App} app
 * @param {string} name
 * @param {number} start
 */
function enlarge(app, name, start) {
  const dialog = openDialog(app, name, { wide: true });
  const draw = (/** @type {Maps} */ maps) => {
    const [{ index, low, high, levels }] = maps.planes;
    const figures = maps.sides.map((side, at) =>
      h("figure", {}, h("figcaption", {}, maps.sides.length > 1 && `${side} `, index), picture(levels[at], maps, 170)),
    );
    return [h("div", { class: "sides enlarged" }, figures), colourKey(low, high), h("small", {}, sizeNote(maps))];
  };
  dialog.show(
    pagesOfMaps(app, { name, start, count: 1, pixels: 384 }, draw, waiting("Drawing…")),
    button("Done", dialog.close, { style: "primary" }),
  );
}

/** @type {WeakMap<App, {name: string, start: number}>} So that another feed or an edit shows the same channels. */
const lastShown = new WeakMap();

/**
 * @param {App} app
 * @param {string} name
 * @param {string} title
 * @param {number} sides
 */
export function mapsSection(app, name, title, sides) {
  const count = 12 / sides;
  const last = lastShown.get(app);
  const start = last?.name === name ? last.start - (last.start % count) : 0;
  const draw = (/** @type {Maps} */ maps) => {
    lastShown.set(app, { name, start: maps.planes[0].number });
    const isWide = maps.shape[1] > 3 * maps.shape[0];
    const columns = Math.min(maps.total, (isWide ? 2 : 4) / maps.sides.length);
    const figures = maps.sides.map((side, at) => {
      const tiles = maps.planes.map(({ number, index, low, high, levels }) => {
        const label = `${maps.sides.length > 1 ? `${side} ` : ""}${index}`;
        const attributes = { type: "button", "aria-label": `Enlarge ${label}`, title: `${label}: ${low} to ${high}` };
        return h(
          "button",
          { ...attributes, onclick: () => enlarge(app, name, number) },
          picture(levels[at], maps, isWide ? 96 : 32),
        );
      });
      const grid = h("div", { class: "maps", style: `grid-template-columns: repeat(${columns}, 1fr)` }, tiles);
      return h("figure", {}, maps.sides.length > 1 && h("figcaption", {}, side), grid);
    });
    const scale = maps.total > 1 ? "Each map has its own scale, dark to bright. " : "Dark is low. ";
    return [h("div", { class: "sides" }, figures), h("small", {}, scale, sizeNote(maps))];
  };
  return section(title, pagesOfMaps(app, { name, start, count, pixels: 96 }, draw));
}
