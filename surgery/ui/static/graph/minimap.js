// A strip that shows the whole graph, straightened and squeezed to fit, and the part of it in view.
import { h } from "../dom.js";
import { paintOverview } from "./overview.js";

/** @import { Camera } from "./camera.js" */
/** @import { Palette, Subject } from "./overview.js" */
/** @import { Scene } from "./scene.js" */

const WIDTH = 44;
/** Of the graph, so that a single column of nodes is not stretched across the strip. */
const LEAST_SPAN = 480;

/**
 * The line through the middle of each tile, as x for a height. Repeated layers can wander far sideways.
 * @param {Scene} scene
 * @returns {(y: number) => number}
 */
function spineOf({ tiles }) {
  const middles = tiles.map(({ x, y, w, h }) => ({ x: x + w / 2, y: y + h / 2 }));
  return (y) => {
    let [low, high] = [0, middles.length - 1];
    while (high - low > 1) {
      const half = (low + high) >> 1;
      [low, high] = middles[half].y < y ? [half, high] : [low, half];
    }
    const [above, below] = [middles[low], middles[high]];
    if (high <= 0) return above?.x ?? 0;
    return above.x + (below.x - above.x) * Math.max(0, Math.min(1, (y - above.y) / (below.y - above.y)));
  };
}

export class Minimap {
  #canvas = h("canvas");
  #window = h("div", { class: "window" });
  element = h("div", { class: "minimap", role: "img", "aria-label": "Minimap" }, this.#canvas, this.#window);
  #camera;
  /** @type {{scene: Scene, spine: (y: number) => number, extent: Box} | null} */
  #shown = null;

  /** @param {Camera} camera */
  constructor(camera) {
    this.#camera = camera;
    const follow = (/** @type {PointerEvent} */ event) => {
      if (event.buttons !== 1 || !this.#shown) return;
      const { scene, spine, extent } = this.#shown;
      this.element.setPointerCapture(event.pointerId);
      const [frame, { x, y, w, h }] = [this.#canvas.getBoundingClientRect(), extent];
      const share = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
      const point = { x: x + w * share[0] + spine(y + h * share[1]), y: y + h * share[1] };
      // A pixel here can be wider than the view, so go to where the nodes are.
      const band = { ...scene.bounds, y: point.y - camera.view.h / 2, h: camera.view.h };
      const offsets = scene.nodesIn(band).map((node) => node.x + node.w / 2 - point.x);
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
    const { scene } = subject;
    const spine = spineOf(scene);
    const span = scene.tiles.reduce((widest, { w }) => Math.max(widest, w), LEAST_SPAN);
    const extent = { ...scene.bounds, x: -span / 2, w: span };
    this.#shown = { scene, spine, extent };
    const height = Math.max(24, Math.min(this.#camera.height - 120, extent.h * Math.min(0.1, (2 * WIDTH) / span)));
    Object.assign(this.element.style, { width: `${WIDTH}px`, height: `${height}px` });
    paintOverview(this.#canvas, { width: WIDTH, height }, extent, subject, palette, spine);
  }

  follow() {
    const { view, bounds } = this.#camera;
    const share = (/** @type {number} */ y) => 100 * Math.max(0, Math.min(1, (y - bounds.y) / bounds.h));
    const [top, bottom] = [share(view.y), share(view.y + view.h)];
    Object.assign(this.#window.style, { top: `${top}%`, height: `${bottom - top}%` });
  }
}
