// The graph on screen. Only the tiles in view are in the document; from far away it is a bitmap.
import { h, s } from "../dom.js";
import { Camera, attachGestures } from "./camera.js";
import { Minimap, Palette, paintOverview } from "./overview.js";
import { badge, paintTile } from "./paint.js";
import { firstNode, paintRegion } from "./regions.js";
import { Scene, grow, overlaps, union } from "./scene.js";

/** @import { SceneNode, Tile } from "./scene.js" */
/** @import { Region } from "./regions.js" */
/**
 * @typedef {object} Emphasis What is drawn over the graph.
 * @property {string | null} current the selected region
 * @property {Set<string>} selected nodes
 * @property {string | null} tensor
 * @property {Set<string> | null} traced
 * @property {Overlay | null} overlay
 * @property {Map<string, Mark>} marks
 */

const BITMAP_BELOW = 0.2;
const DETAIL_ABOVE = 0.45;
const READABLE = 0.62;

/**
 * @param {Overlay} overlay
 * @param {number} index
 */
export function overlayStyle(overlay, index) {
  return overlay.ordered ? `heat-${index}` : `class-${index % 6}`;
}

export class Canvas {
  scene = new Scene({ layout: [], tiles: {} });
  camera = new Camera(() => this.#schedule());
  /** @type {Region[]} */
  #regions = [];
  /** @type {Emphasis} */
  #emphasis = { current: null, selected: new Set(), tensor: null, traced: null, overlay: null, marks: new Map() };
  /** @type {Map<Tile, SVGGElement>} */
  #mounted = new Map();
  /** @type {Map<Region, {area: SVGGElement, tag: SVGGElement}>} */
  #mountedRegions = new Map();
  #layers = { areas: s("g"), tiles: s("g"), tags: s("g") };
  #world = s("g", { class: "world" }, Object.values(this.#layers));
  /** SVG keeps coordinates in single precision, so they are given from a height near the view. */
  #origin = 0;
  #frame = 0;
  #isMinimapStale = true;
  /** @type {(() => void) | null} A move that has to wait until the canvas has a size. */
  #deferred = null;
  #bitmap = h("canvas", { class: "bitmap" });
  #palette = new Palette();
  svg = s("svg", { class: "graph main", role: "img", "aria-label": "Model graph" }, this.#world);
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
    this.#isMinimapStale = true;
    this.#schedule();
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
    this.#mount([]);
    this.#isMinimapStale = true;
    this.#schedule();
  }

  /** @param {Emphasis} emphasis */
  emphasise(emphasis) {
    this.#emphasis = emphasis;
    this.svg.classList.toggle("tracing", emphasis.traced !== null);
    this.svg.classList.toggle("overlaid", emphasis.overlay !== null);
    for (const [tile, element] of this.#mounted) this.#decorate(tile, element);
    this.#decorateRegions();
    this.#isMinimapStale = true;
    this.#schedule();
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
    const { view } = camera;
    const isInside =
      box.x > view.x && box.y > view.y && box.x + box.w < view.x + view.w && box.y + box.h < view.y + view.h;
    if (onlyIfHidden && isInside && camera.scale >= DETAIL_ABOVE) return;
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

  /** @param {Element} element */
  tileOf(element) {
    return [...this.#mounted].find(([, group]) => group.contains(element))?.[0];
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
    const subject = {
      scene: this.scene,
      regions: this.#regions,
      current: this.#emphasis.current,
      styleOf: this.#styleOf,
    };
    const isBitmap = this.isBitmap && !asVectors;
    this.#bitmap.hidden = !isBitmap;
    if (isBitmap) paintOverview(this.#bitmap, camera, view, subject, this.#palette);
    this.#mount(isBitmap ? [] : this.scene.tilesIn(grow(view, 60)));
    const shift = `${-view.x * scale} ${(this.#origin - view.y) * scale}`;
    this.#world.setAttribute("transform", `translate(${shift}) scale(${scale})`);
    this.svg.classList.toggle("far", scale < DETAIL_ABOVE && !asVectors);
    const magnify = Math.round(4 * Math.max(1, Math.min(2.25, 0.85 / scale))) / 4;
    this.#layers.tags.style.setProperty("--magnify", String(asVectors ? 1 : magnify));
    if (this.#isMinimapStale) this.minimap.paint(subject, this.#palette);
    this.#isMinimapStale = false;
    this.minimap.follow();
    this.onDraw?.();
  }

  /** @param {SceneNode} node */
  #styleOf = ({ data }) => {
    const { overlay, traced, selected } = this.#emphasis;
    if (selected.has(data.id)) return "tone-accent";
    if (traced && !traced.has(data.id)) return "tone-faint";
    if (!overlay && !data.status && this.svg.classList.contains("diff")) return "tone-faint";
    if (!overlay) return data.status ? `node ${data.status}` : `kind-${data.kind}`;
    return Object.hasOwn(overlay.paint, data.id) ? overlayStyle(overlay, overlay.paint[data.id][0]) : "tone-faint";
  };

  /** @param {Tile[]} tiles */
  #mount(tiles) {
    if (tiles.length === this.#mounted.size && tiles.every((tile) => this.#mounted.has(tile))) return;
    if (tiles.length && Math.abs(tiles[0].y - this.#origin) > 100_000) this.#origin = tiles[0].y;
    /** @type {(element: SVGGElement, box: Box) => void} */
    const place = (element, { x, y }) => element.setAttribute("transform", `translate(${x} ${y - this.#origin})`);

    for (const [tile, element] of this.#mounted) {
      if (tiles.includes(tile)) continue;
      element.remove();
      this.#mounted.delete(tile);
    }
    for (const tile of tiles) {
      let element = this.#mounted.get(tile);
      if (!element) {
        this.#mounted.set(tile, (element = paintTile(tile)));
        this.#decorate(tile, element);
        this.#layers.tiles.append(element);
      }
      place(element, tile);
    }

    const band = grow(union(tiles), 200);
    const regions = tiles.length ? this.#regions.filter((region) => overlaps(region.box, band)) : [];
    const painted = this.#mountedRegions;
    this.#mountedRegions = new Map(
      regions.map((region) => [region, painted.get(region) ?? paintRegion(region, this.scene)]),
    );
    for (const [region, { area, tag }] of this.#mountedRegions) [area, tag].forEach((part) => place(part, region.box));
    this.#layers.areas.replaceChildren(...[...this.#mountedRegions.values()].map(({ area }) => area));
    this.#decorateRegions();
  }

  #decorateRegions() {
    /** @type {Map<SceneNode, SVGGElement>} One tag above a node: the selected region's, or else the largest's. */
    const tags = new Map();
    const chosen = [...this.#mountedRegions.keys()].filter(({ id }) => id === this.#emphasis.current);
    const inChosen = new Set(chosen.flatMap((region) => region.nodes));
    for (const [region, { area, tag }] of this.#mountedRegions) {
      const isCurrent = region.id === this.#emphasis.current;
      // The smaller rewrites inside the selected one would only clutter it.
      const isCovered = !isCurrent && region.nodes.every((node) => inChosen.has(node));
      for (const part of [area, tag]) part.classList.toggle("current", isCurrent);
      area.classList.toggle("covered", isCovered);
      if (isCovered) continue;
      const first = firstNode(region);
      if (isCurrent || (!tags.has(first) && !region.style.startsWith("miss"))) tags.set(first, tag);
    }
    this.#layers.tags.replaceChildren(...tags.values());
  }

  /**
   * @param {Tile} tile
   * @param {SVGGElement} group
   */
  #decorate(tile, group) {
    const { selected, tensor, traced, overlay, marks } = this.#emphasis;
    for (const note of group.querySelectorAll(".note")) note.remove();
    group.querySelectorAll(".node").forEach((element, index) => {
      const { id, kind, status, w, h: height } = tile.data.nodes[index];
      const paint = overlay && Object.hasOwn(overlay.paint, id) ? overlay.paint[id] : null;
      const tone = overlay ? (paint ? overlayStyle(overlay, paint[0]) : "tone-faint") : `kind-${kind}`;
      const styles = `node ${tone} ${status ?? ""} ${selected.has(id) ? "selected" : ""} ${traced?.has(id) ? "traced" : ""}`;
      if (element.getAttribute("class") !== styles) element.setAttribute("class", styles);
      const ring = { class: "note ring", x: -3.5, y: -3.5, width: w + 7, height: height + 7 };
      if (selected.has(id))
        element.append(s("rect", { ...ring, rx: tile.data.nodes[index].tensor === undefined ? 9 : 17 }));
      if (paint) element.append(badge(paint[1], "note value", w + 5, 4.5));
      const mark = marks.get(id);
      if (mark && !overlay) {
        const flag = badge(mark.label, `note ${mark.kind}`, w - 8, -9);
        flag.prepend(s("title", {}, mark.text));
        element.append(flag);
      }
    });
    for (const element of /** @type {NodeListOf<SVGElement>} */ (group.querySelectorAll("[data-tensor]"))) {
      const { from = "", to, tensor: name } = element.dataset;
      element.classList.toggle("lit", name === tensor || selected.has(from) || (to !== undefined && selected.has(to)));
      element.classList.toggle("traced", traced !== null && traced.has(from) && (to === undefined || traced.has(to)));
    }
  }
}
