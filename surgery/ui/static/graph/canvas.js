// The graph on screen. It is SVG from close by, and a bitmap from far away.
import { h, s } from "../dom.js";
import { Camera, attachGestures } from "./camera.js";
import { Minimap } from "./minimap.js";
import { Palette, paintOverview } from "./overview.js";
import { Scene, contains, grow, union } from "./scene.js";
import { Vectors, overlayStyle } from "./vectors.js";

/** @import { SceneNode } from "./scene.js" */
/** @import { Region } from "./regions.js" */
/** @import { Emphasis } from "./vectors.js" */

const BITMAP_BELOW = 0.2;
const DETAIL_ABOVE = 0.45;
const READABLE = 0.62;
/** The minimap paints every node, so it waits until the view has been painted. */
const MINIMAP_DELAY_MILLISECONDS = 250;

export class Canvas {
  scene = new Scene({ layout: [], tiles: {} });
  camera = new Camera(() => this.#schedule());
  /** @type {Region[]} */
  #regions = [];
  vectors = new Vectors();
  #frame = 0;
  #minimapTimer = 0;
  /** @type {(() => void) | null} A move that has to wait until the canvas has a size. */
  #deferred = null;
  #bitmap = h("canvas", { class: "bitmap" });
  #palette = new Palette();
  svg = s("svg", { class: "graph main", role: "img", "aria-label": "Model graph" }, this.vectors.element);
  surface = h("div", { class: "surface" }, this.#bitmap, this.svg, this.#palette.element);
  minimap = new Minimap(this.camera);
  /** @type {(() => void) | null} */
  onDraw = null;

  /**
   * @param {HTMLElement} root
   * @param {AbortSignal} signal
   */
  constructor(root, signal) {
    attachGestures(this.surface, root, this.camera, () => this.#strayed());
    const sizes = new ResizeObserver(([{ contentRect }]) => {
      if (!contentRect.width || !contentRect.height) return;
      Object.assign(this.camera, { width: contentRect.width, height: contentRect.height });
      this.#deferred?.();
      this.#deferred = null;
      this.#restyle();
      this.draw();
    });
    sizes.observe(this.surface);
    const themes = new MutationObserver(() => this.#restyle());
    themes.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
    signal.addEventListener("abort", () => [sizes, themes].forEach((observer) => observer.disconnect()));
  }

  #strayed() {
    const { view, bounds, x, scale } = this.camera;
    const level = this.isBitmap ? [] : this.scene.nodesIn({ ...view, x: bounds.x, w: bounds.w });
    const [nearest = 0] = level.map((node) => node.x + node.w / 2 - x).sort((a, b) => Math.abs(a) - Math.abs(b));
    return Math.sign(nearest) * Math.max(0, Math.abs(nearest) - view.w / 5) * scale;
  }

  #restyle() {
    this.#palette.forget();
    this.#refresh();
  }

  #refresh() {
    clearTimeout(this.#minimapTimer);
    const paint = () => this.camera.width && this.minimap.paint(this.#subject, this.#palette);
    this.#minimapTimer = window.setTimeout(paint, MINIMAP_DELAY_MILLISECONDS);
    this.#schedule();
  }

  get #subject() {
    const { scene, vectors } = this;
    return { scene, regions: this.#regions, current: vectors.emphasis.current, styleOf: this.#styleOf };
  }

  /**
   * Show a new version of the graph. The surviving node nearest the middle stays where it is on screen.
   * @param {Scene} scene
   * @param {Region[]} regions
   */
  setScene(scene, regions) {
    const { camera } = this;
    const distance = (/** @type {Box} */ box) => Math.hypot(box.x + box.w / 2 - camera.x, box.y + box.h / 2 - camera.y);
    const nearby = this.scene.nodesIn(grow(camera.view, 2000)).sort((a, b) => distance(a) - distance(b));
    const pairs = nearby.map((old) => [old, scene.find(old.data.members ?? [old.data.id])[0]]);
    const [old, kept] = pairs.find((pair) => pair[1]) ?? [];
    this.scene = scene;
    this.#regions = regions;
    camera.bounds = scene.bounds;
    if (old && kept) camera.moveTo(camera.x + kept.x + kept.w / 2 - old.x - old.w / 2, camera.y + kept.y - old.y);
    this.vectors.retire();
    this.#refresh();
  }

  /** Whether a node is in the middle half of the view's height, and not just at an edge. */
  get isOnGraph() {
    const { view } = this.camera;
    return this.scene.nodesIn({ ...view, y: view.y + view.h / 4, h: view.h / 2 }).length > 0;
  }

  /** Bring the graph back into view, when an edit has replaced or moved all that was there. */
  returnToGraph() {
    const { camera, scene } = this;
    if (!camera.width || this.isOnGraph || !scene.nodes.size) return;
    const distance = (/** @type {Box} */ box) => Math.hypot(box.x + box.w / 2 - camera.x, box.y + box.h / 2 - camera.y);
    const nearest = [...scene.nodes.values()].reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const { y, h } = scene.bounds;
    const reach = Math.min(h / 2, 0.3 * camera.view.h); // so that an end of the graph is not put in the middle
    camera.moveTo(nearest.x + nearest.w / 2, Math.max(y + reach, Math.min(y + h - reach, nearest.y)));
  }

  /** @param {Emphasis} emphasis */
  emphasise(emphasis) {
    this.vectors.emphasise(emphasis);
    this.svg.classList.toggle("tracing", emphasis.traced !== null);
    this.svg.classList.toggle("overlaid", emphasis.overlay !== null);
    this.#refresh();
  }

  /**
   * Bring boxes into view at a readable size. Of more than fit, the first are shown.
   * @param {Box[]} boxes
   * @param {{jump?: boolean, onlyIfHidden?: boolean, least?: number}} options
   */
  reveal(boxes, { jump = false, onlyIfHidden = false, least = READABLE } = {}) {
    const { camera } = this;
    if (!boxes.length) return;
    if (!camera.width) return void (this.#deferred = () => this.reveal(boxes, { jump: true, least }));
    const box = union(boxes);
    if (onlyIfHidden && contains(camera.view, box) && camera.scale >= DETAIL_ABOVE) return;
    const scale = Math.max(least, Math.min(Math.max(1, camera.scale), camera.scaleToFit(box)));
    const shown = boxes.filter(({ y }) => y <= box.y + Math.max(0, camera.height - 140) / scale);
    const head = union(shown);
    const centred = head.w * scale < camera.width ? head : shown.reduce((a, b) => (b.y < a.y ? b : a));
    const y = box.y + Math.min(box.h / 2, (camera.height / 2 - 70) / scale);
    if (jump) camera.moveTo(centred.x + centred.w / 2, y, scale);
    else camera.glideTo(centred.x + centred.w / 2, y, scale);
  }

  /** Show the top of the graph, or all of a small one. */
  revealStart() {
    this.reveal(this.scene.tiles[0]?.nodes ?? [], { jump: true, least: 0.85 });
  }

  /**
   * @param {number} clientX
   * @param {number} clientY
   */
  pointAt(clientX, clientY) {
    const [frame, { view, scale }] = [this.surface.getBoundingClientRect(), this.camera];
    return { x: view.x + (clientX - frame.left) / scale, y: view.y + (clientY - frame.top) / scale };
  }

  get isBitmap() {
    return this.camera.scale < BITMAP_BELOW;
  }

  #schedule() {
    this.#frame ||= requestAnimationFrame(() => this.draw());
  }

  /** @param {{asVectors?: boolean}} options `asVectors` draws SVG at any distance, for saving */
  draw({ asVectors = false } = {}) {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const { camera } = this;
    if (!camera.width) return;
    const { view, scale } = camera;
    const isBitmap = this.isBitmap && !asVectors;
    const magnify = asVectors ? 1 : Math.round(4 * Math.max(1, Math.min(2.25, 0.85 / scale))) / 4;
    this.#bitmap.hidden = !isBitmap;
    if (isBitmap) {
      this.vectors.clear();
      paintOverview(this.#bitmap, camera, view, this.#subject, this.#palette);
    } else this.vectors.show(this.#subject, view, scale, magnify);
    this.svg.classList.toggle("far", scale < DETAIL_ABOVE && !asVectors);
    this.minimap.follow();
    this.onDraw?.();
  }

  /** @param {SceneNode} node */
  #styleOf = ({ data }) => {
    const { overlay, traced, selected } = this.vectors.emphasis;
    if (selected.has(data.id)) return "tone-accent";
    if (traced && !traced.has(data.id)) return "tone-faint";
    if (!overlay && !data.status && this.svg.classList.contains("diff")) return "tone-faint";
    if (!overlay) return data.status ? `node ${data.status}` : `kind-${data.kind}`;
    return Object.hasOwn(overlay.paint, data.id) ? overlayStyle(overlay, overlay.paint[data.id][0]) : "tone-faint";
  };
}
