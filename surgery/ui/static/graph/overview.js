// The graph from far away, on a bitmap: the view when zoomed out, and the minimap.
import { h, s } from "../dom.js";
import { seams } from "./scene.js";

/** @import { Scene, SceneNode } from "./scene.js" */
/** @import { Region } from "./regions.js" */
/** @import { Camera } from "./camera.js" */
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
 */
export function paintOverview(canvas, { width, height }, view, { scene, regions, current, styleOf }, palette) {
  const ratio = devicePixelRatio;
  if (canvas.width !== Math.round(width * ratio)) canvas.width = Math.round(width * ratio);
  if (canvas.height !== Math.round(height * ratio)) canvas.height = Math.round(height * ratio);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  pen.clearRect(0, 0, width, height);
  const [sx, sy] = [width / view.w, height / view.h];
  /** @type {(box: Box, least: number) => void} */
  const block = ({ x, y, w, h }, least) => {
    const [wide, tall] = [Math.max(w * sx, least), Math.max(h * sy, least)];
    pen.fillRect((x + w / 2 - view.x) * sx - wide / 2, (y + h / 2 - view.y) * sy - tall / 2, wide, tall);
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
        const p = points.map((value, at) => (at % 2 ? (tile.y + value - view.y) * sy : (tile.x + value - view.x) * sx));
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

/** A strip that shows the whole graph, squeezed to fit, and the part of it in view. */
export class Minimap {
  #canvas = h("canvas");
  #window = h("div", { class: "window" });
  element = h("div", { class: "minimap", role: "img", "aria-label": "Minimap" }, this.#canvas, this.#window);
  #camera;

  /** @type {Scene | null} */
  #scene = null;

  /** @param {Camera} camera */
  constructor(camera) {
    this.#camera = camera;
    const follow = (/** @type {PointerEvent} */ event) => {
      if (event.buttons !== 1) return;
      this.element.setPointerCapture(event.pointerId);
      const [frame, { x, y, w, h }] = [this.#canvas.getBoundingClientRect(), this.#extent];
      const share = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
      const point = { x: x + w * share[0], y: y + h * share[1] };
      // A pixel here can be wider than the view, so go to where the nodes are.
      const band = { x, w, y: point.y - camera.view.h / 2, h: camera.view.h };
      const offsets = (this.#scene?.nodesIn(band) ?? []).map((node) => node.x + node.w / 2 - point.x);
      const near = offsets.sort((a, b) => Math.abs(a) - Math.abs(b)).slice(0, 12);
      camera.moveTo(point.x + (near[near.length >> 1] ?? 0), point.y);
    };
    this.element.addEventListener("pointerdown", follow);
    this.element.addEventListener("pointermove", follow);
  }

  /**
   * @param {Subject} subject
   * @param {Palette} palette
   */
  paint(subject, palette) {
    this.#scene = subject.scene;
    const bounds = this.#extent;
    const width = 44;
    const height = Math.max(24, Math.min(this.#camera.height - 120, bounds.h * Math.min(0.1, (2 * width) / bounds.w)));
    Object.assign(this.element.style, { width: `${width}px`, height: `${height}px` });
    paintOverview(this.#canvas, { width, height }, bounds, subject, palette);
  }

  /** The graph's bounds, widened so that a single column of nodes is not stretched across the strip. */
  get #extent() {
    const { x, y, w, h } = this.#camera.bounds;
    const margin = Math.max(0, 480 - w) / 2;
    return { x: x - margin, y, w: w + 2 * margin, h };
  }

  follow() {
    const { view, bounds } = this.#camera;
    const share = (/** @type {number} */ y) => 100 * Math.max(0, Math.min(1, (y - bounds.y) / bounds.h));
    const [top, bottom] = [share(view.y), share(view.y + view.h)];
    Object.assign(this.#window.style, { top: `${top}%`, height: `${bottom - top}%` });
  }
}
