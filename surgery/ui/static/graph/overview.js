// The graph from far away, on a bitmap: the view when zoomed out, and the minimap.
import { s } from "../dom.js";
import { seams } from "./scene.js";

/** @import { Scene, SceneNode } from "./scene.js" */
/** @import { Region } from "./regions.js" */
/** @typedef {{scene: Scene, regions: Region[], current: string | null, styleOf: (node: SceneNode) => string}} Subject */

/** Resolves the style sheet's colours for a bitmap, so that both drawings follow one theme. */
export class Palette {
  /** @type {Map<string, string>} */
  #colours = new Map();
  #probe = s("rect");
  element = s("svg", { class: "graph probe", "aria-hidden": true }, this.#probe);

  forget() {
    this.#colours.clear();
  }

  /** @param {string} style classes that set --tone */
  colour(style) {
    if (!this.#colours.has(style)) {
      this.#probe.setAttribute("class", `swatch ${style}`);
      this.#colours.set(style, getComputedStyle(this.#probe).fill);
    }
    return this.#colours.get(style) ?? "";
  }
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {{width: number, height: number}} size
 * @param {Box} view the part of the graph to draw, stretched to fill the canvas
 * @param {Subject} subject
 * @param {Palette} palette
 * @param {(y: number) => number} drift how far to move the graph left, at each height
 */
export function paintOverview(canvas, { width, height }, view, subject, palette, drift = () => 0) {
  const { scene, regions, current, styleOf } = subject;
  const ratio = devicePixelRatio;
  if (canvas.width !== Math.round(width * ratio)) canvas.width = Math.round(width * ratio);
  if (canvas.height !== Math.round(height * ratio)) canvas.height = Math.round(height * ratio);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  pen.clearRect(0, 0, width, height);
  const [sx, sy] = [width / view.w, height / view.h];
  /** @type {(x: number, y: number) => number[]} */
  const project = (x, y) => [(x - drift(y) - view.x) * sx, (y - view.y) * sy];
  /** @type {(box: Box, least: number) => void} */
  const block = ({ x, y, w, h }, least) => {
    const [wide, tall] = [Math.max(w * sx, least), Math.max(h * sy, least)];
    const [left, top] = project(x + w / 2, y + h / 2);
    pen.fillRect(left - wide / 2, top - tall / 2, wide, tall);
  };
  const tiles = scene.tilesIn(view);

  pen.fillStyle = palette.colour("tone-accent");
  for (const { id, box, style } of regions) {
    const isTinted = style.startsWith("proposal") && !style.includes("scattered") && box.h * sy > 3;
    if (box.y > view.y + view.h || box.y + box.h < view.y || !(isTinted || id === current)) continue;
    pen.globalAlpha = id === current ? 0.5 : 0.14;
    block(box, id === current ? 6 : 1);
  }
  pen.globalAlpha = 1;

  if (sy > 0.02) {
    pen.beginPath();
    for (const tile of tiles)
      for (const { points } of [...tile.data.edges, ...seams(tile)]) {
        const p = points.flatMap((x, at) => (at % 2 ? [] : project(tile.x + x, tile.y + points[at + 1])));
        pen.moveTo(p[0], p[1]);
        for (let at = 2; at < p.length; at += 6)
          pen.bezierCurveTo(p[at], p[at + 1], p[at + 2], p[at + 3], p[at + 4], p[at + 5]);
      }
    pen.strokeStyle = palette.colour("tone-edge");
    pen.lineWidth = sy > 0.08 ? 0.8 : 0.5;
    pen.stroke();
  }

  // More nodes than this share pixels, so a sample draws the same picture.
  const stride = Math.ceil(tiles.reduce((sum, tile) => sum + tile.nodes.length, 0) / 5000);
  let style = "";
  for (const { nodes } of tiles)
    for (let at = 0; at < nodes.length; at += stride) {
      const next = styleOf(nodes[at]);
      if (next !== style) pen.fillStyle = palette.colour((style = next));
      block(nodes[at], 1.2);
    }
}
