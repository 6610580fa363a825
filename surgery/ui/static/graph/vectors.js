// The part of the graph near the view, as SVG. Style, layout and paint cost time for each element in the document.
import { s, setChildren } from "../dom.js";
import { badge, piecesOf } from "./paint.js";
import { paintRegion } from "./regions.js";
import { contains, grow, overlaps } from "./scene.js";

/** @import { Piece } from "./paint.js" */
/** @import { Scene, Tile } from "./scene.js" */
/** @import { PaintedRegion, Region } from "./regions.js" */
/**
 * @typedef {object} Emphasis What is drawn over the graph.
 * @property {string | null} current the selected region
 * @property {Set<string>} selected nodes
 * @property {string | null} tensor
 * @property {Set<string> | null} traced
 * @property {Overlay | null} overlay
 * @property {Map<string, Mark>} marks
 */
/** @typedef {{group: SVGGElement, pieces: Piece[], shown: Map<Piece, SVGElement>}} MountedTile */

/** Of the view's height: how far past its edges the graph is drawn, once the view has started to move. */
const RESERVE = 0.3;
/** Nodes. The browser's own search and a screen reader can then reach all of a small graph. */
const DRAWN_WHOLE = 110;
/** Labels and badges reach this far out of their boxes. */
const OVERHANG = { x: 200, y: 60 };

/**
 * @param {Overlay} overlay
 * @param {number} index
 */
export function overlayStyle(overlay, index) {
  if (index === overlay.alarm) return "tone-alarm";
  return overlay.ordered ? `heat-${index}` : `class-${index % 6}`;
}

export class Vectors {
  /** @type {Emphasis} */
  emphasis = { current: null, selected: new Set(), tensor: null, traced: null, overlay: null, marks: new Map() };
  /** @type {Map<Tile, MountedTile>} */
  #tiles = new Map();
  /** @type {Map<Region, PaintedRegion>} */
  #regions = new Map();
  /** @type {MountedTile[]} The last scene's, still in the document. Text that stays there is not laid out again. */
  #retired = [];
  /** @type {Box | null} What is in the document. */
  #covered = null;
  /** SVG keeps coordinates in single precision, so they are given from a height near the view. */
  #origin = 0;
  #magnify = 1;
  #layers = { areas: s("g"), tiles: s("g"), tags: s("g") };
  element = s("g", { class: "world" }, Object.values(this.#layers));

  clear() {
    this.retire();
    this.#retired = [];
    for (const layer of Object.values(this.#layers)) layer.replaceChildren();
  }

  /** Forget the scene, but keep its elements for the next one to take over. */
  retire() {
    this.#retired.push(...this.#tiles.values());
    [this.#tiles, this.#regions, this.#covered] = [new Map(), new Map(), null];
  }

  /**
   * Call `retire` first if the scene or the regions are new.
   * @param {{scene: Scene, regions: Region[]}} subject
   * @param {Box} view
   * @param {number} scale
   * @param {number} magnify of the regions' tags
   */
  show(subject, view, scale, magnify) {
    const [covered, isResized] = [this.#covered, magnify !== this.#magnify];
    this.#magnify = magnify;
    if (!covered || !contains(covered, view) || covered.h > 3 * view.h) this.#cover(subject, view);
    else if (isResized) this.#decorateRegions();
    const shift = `${-view.x * scale} ${(this.#origin - view.y) * scale}`;
    this.element.setAttribute("transform", `translate(${shift}) scale(${scale})`);
    this.#layers.tags.style.setProperty("--magnify", String(magnify));
  }

  /** @param {Emphasis} emphasis */
  emphasise(emphasis) {
    this.emphasis = emphasis;
    for (const { shown } of this.#tiles.values()) for (const [piece, element] of shown) this.#decorate(piece, element);
    this.#decorateRegions();
  }

  /** @param {Element} element */
  tileOf(element) {
    return [...this.#tiles].find(([, { group }]) => group.contains(element))?.[0];
  }

  /**
   * @param {{scene: Scene, regions: Region[]}} subject
   * @param {Box} view
   */
  #cover({ scene, regions }, view) {
    this.#covered = grow(view, this.#covered ? RESERVE * view.h : 1);
    const { x, y, w, h } = scene.nodes.size <= DRAWN_WHOLE ? scene.bounds : this.#covered;
    const reach = { x: x - OVERHANG.x, y: y - OVERHANG.y, w: w + 2 * OVERHANG.x, h: h + 2 * OVERHANG.y };
    if (Math.abs(view.y - this.#origin) > 100_000) this.#origin = Math.round(view.y);

    const tiles = scene.tilesIn(reach);
    for (const [tile, { group }] of this.#tiles) {
      if (tiles.includes(tile)) continue;
      group.remove();
      this.#tiles.delete(tile);
    }
    for (const tile of tiles) this.#coverTile(tile, { ...reach, x: reach.x - tile.x, y: reach.y - tile.y });
    for (const { group } of this.#retired.splice(0)) group.remove();

    const near = regions.filter((region) => overlaps(region.box, reach));
    this.#regions = new Map(near.map((region) => [region, this.#regions.get(region) ?? paintRegion(region, scene)]));
    for (const [{ box }, { area, tag }] of this.#regions) for (const part of [area, tag]) this.#place(part, box);
    setChildren(
      this.#layers.areas,
      [...this.#regions.values()].map(({ area }) => area),
    );
    this.#decorateRegions();
  }

  /**
   * @param {Tile} tile
   * @param {Box} reach in the tile's coordinates
   */
  #coverTile(tile, reach) {
    const mounted = this.#tiles.get(tile) ?? this.#mount(tile);
    const { group, pieces, shown } = mounted;
    const near = pieces.filter(({ box }) => overlaps(box, reach));
    mounted.shown = new Map(near.map((piece) => [piece, shown.get(piece) ?? this.#decorate(piece, piece.paint())]));
    setChildren(group, [...mounted.shown.values()]);
    this.#place(group, tile);
  }

  /**
   * Give a tile a group. It takes over the retired one that shows some of its nodes, with all that looks the same.
   * @param {Tile} tile
   */
  #mount(tile) {
    const ids = new Set(tile.data.nodes.map(({ id }) => id));
    const old = this.#retired.find(({ shown }) => [...shown.keys()].some(({ node }) => node && ids.has(node.id)));
    this.#retired = this.#retired.filter((each) => each !== old);
    const group = old?.group ?? this.#layers.tiles.appendChild(s("g", { class: "tile" }));
    /** @type {MountedTile} */
    const mounted = { group, pieces: piecesOf(tile), shown: new Map() };
    const elements = new Map([...(old?.shown ?? [])].map(([piece, element]) => [piece.look?.(), element]));
    for (const piece of old ? mounted.pieces : []) {
      const element = piece.look && elements.get(piece.look());
      element?.setAttribute("transform", `translate(${piece.box.x} ${piece.box.y})`);
      if (element) mounted.shown.set(piece, this.#decorate(piece, element));
    }
    this.#tiles.set(tile, mounted);
    return mounted;
  }

  /**
   * @param {SVGGElement} element
   * @param {Box} box
   */
  #place(element, { x, y }) {
    const transform = `translate(${x} ${y - this.#origin})`;
    if (element.getAttribute("transform") !== transform) element.setAttribute("transform", transform);
  }

  #decorateRegions() {
    /** @type {Map<SVGGElement, Box>} Of tags that would overlap, the selected region's stays, or else the largest's. */
    const tags = new Map();
    const chosen = [...this.#regions.keys()].filter(({ id }) => id === this.emphasis.current);
    const inChosen = new Set(chosen.flatMap((region) => region.nodes));
    for (const region of new Set([...chosen, ...this.#regions.keys()])) {
      const { area, tag, tagBox } = /** @type {PaintedRegion} */ (this.#regions.get(region));
      const isCurrent = region.id === this.emphasis.current;
      // The smaller rewrites inside the selected one would only clutter it.
      const isCovered = !isCurrent && region.nodes.every((node) => inChosen.has(node));
      for (const part of [area, tag]) part.classList.toggle("current", isCurrent);
      area.classList.toggle("covered", isCovered);
      if (isCovered || (!isCurrent && region.style.startsWith("miss"))) continue;
      const box = tagBox(this.#magnify);
      if (![...tags.values()].some((other) => overlaps(grow(box, 1), other))) tags.set(tag, box);
    }
    setChildren(this.#layers.tags, [...tags.keys()]);
  }

  /**
   * @param {Piece} piece
   * @param {SVGElement} element
   */
  #decorate({ node, isFree }, element) {
    const { selected, tensor, traced, overlay, marks } = this.emphasis;
    if (!node) {
      const { from = "", to, tensor: name } = element.dataset;
      element.classList.toggle("lit", name === tensor || selected.has(from) || (to !== undefined && selected.has(to)));
      element.classList.toggle("traced", traced !== null && traced.has(from) && (to === undefined || traced.has(to)));
      return element;
    }
    for (const note of element.querySelectorAll(".note")) note.remove();
    const { id, kind, status, w, h } = node;
    const paint = overlay && Object.hasOwn(overlay.paint, id) ? overlay.paint[id] : null;
    const tone = overlay ? (paint ? overlayStyle(overlay, paint[0]) : "tone-faint") : `kind-${kind}`;
    const styles = `node ${tone} ${status ?? ""} ${selected.has(id) ? "selected" : ""} ${traced?.has(id) ? "traced" : ""}`;
    if (element.getAttribute("class") !== styles) element.setAttribute("class", styles);
    const ring = { class: "note ring", x: -3.5, y: -3.5, width: w + 7, height: h + 7 };
    if (selected.has(id)) element.append(s("rect", { ...ring, rx: node.tensor === undefined ? 9 : 17 }));
    /** @type {(first: number[]) => (width: number, height: number) => number[][]} A neighbour would cover it. */
    const orAbove = (first) => (width, height) => [first, [w - 20, -height - 1], [w + 4 - width, 4 - height]];
    if (paint) element.append(badge(paint[1], "note value", orAbove([w + 5, 4.5]), isFree));
    const mark = marks.get(id);
    if (mark && !overlay) {
      const flag = badge(mark.label, `note ${mark.kind}`, orAbove([w - 8, -9]), isFree);
      flag.prepend(s("title", {}, mark.text));
      element.append(flag);
    }
    return element;
  }
}
