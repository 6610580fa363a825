// Proposals and near misses as tinted, labelled areas behind their nodes.
import { s } from "../dom.js";
import { along, edgeLabels, textWidth } from "./labels.js";
import { curve } from "./paint.js";
import { grow, seams, union } from "./scene.js";

/** @import { Scene, SceneNode } from "./scene.js" */
/** @typedef {{id: string, style: string, label: string, nodes: SceneNode[], box: Box, margin: number}} Region */
/**
 * @typedef {object} PaintedRegion Both elements are relative to the region's box.
 * @property {SVGGElement} area
 * @property {SVGGElement} tag
 * @property {(magnify: number) => Box} tagBox in the scene
 */

const TAG_HEIGHT = 17;

/**
 * One region for each part of each proposal, the largest first so that none is hidden.
 * @param {State} state
 * @param {Scene} scene
 * @returns {Region[]}
 */
export function findRegions(state, scene) {
  /** @type {Region[]} */
  const regions = [];
  /** @type {(id: string, style: string, label: string, ids: string[]) => void} */
  const add = (id, style, label, ids) => {
    const nodes = ids.map((name) => scene.nodes.get(name)).filter((node) => node !== undefined);
    const margin = nodes.length > 5 ? 12 : 7;
    if (nodes.length) regions.push({ id, style, label, nodes, margin, box: grow(union(nodes), margin) });
  };
  if (state.view.diff) return regions;
  for (const { id, title, exact, parts, rejected, heldBy } of state.proposals) {
    let [style, label] = [`proposal ${parts.length > 1 ? "scattered" : ""}`, exact ? title : `≈ ${title}`];
    if (rejected) [style, label] = ["rejected", `Rejected: ${title}`];
    else if (heldBy.length) [style, label] = ["held", `Held back: ${label}`];
    for (const part of parts) add(id, style, label, part);
  }
  for (const miss of state.nearMisses) add(miss.id, "miss", `Not fused: ${miss.title}`, miss.nodes);
  return regions.sort((a, b) => b.nodes.length - a.nodes.length);
}

/**
 * The leftmost node of a region's top rank.
 * @param {Region} region
 */
function firstNode({ nodes }) {
  const top = nodes.reduce((a, b) => (b.y < a.y ? b : a));
  return nodes.filter(({ y }) => y < top.y + top.h).reduce((a, b) => (b.x < a.x ? b : a));
}

/**
 * The edges inside a region and their labels, relative to its box.
 * @param {Region} region
 */
function inside({ nodes, box }) {
  const ids = new Set(nodes.map((node) => node.data.id));
  /** @type {number[][]} */
  const curves = [];
  /** @type {Box[]} */
  const labels = [];
  for (const tile of new Set(nodes.map((node) => node.tile))) {
    /** @type {(owner: Box, points: number[]) => void} */
    const add = (owner, points) =>
      void curves.push(points.map((value, i) => value + (i % 2 ? owner.y - box.y : owner.x - box.x)));
    const tensors = new Set();
    for (const { from, to, part, tensor, points } of tile.data.edges) {
      if (to === null || !ids.has(from) || !ids.has(to) || part === "from-stub") continue;
      add(tile, points);
      tensors.add(tensor);
      if (part !== "from-seam" || !tile.above) continue;
      for (const seam of seams(tile)) if (seam.tensor === tensor) add(tile, seam.points);
      for (const edge of tile.above.data.edges)
        if (edge.tensor === tensor && edge.part === "to-seam") add(tile.above, edge.points);
    }
    for (const { tensor, x, y, w, h } of edgeLabels(tile.data))
      if (tensors.has(tensor)) labels.push({ x: x + tile.x - box.x, y: y + tile.y - box.y, w, h });
  }
  return { curves, labels };
}

/**
 * The boxes that could frame a region, the roomiest first, so that the rim strikes no label or edge through.
 * @param {Box} tight
 * @param {number[][]} curves
 * @param {Box[]} labels
 */
function framesAround(tight, curves, labels) {
  const labelled = union([tight, ...labels.map((label) => grow(label, 5))]);
  const bends = curves.flatMap((points) => [...along(points, 8)].map((at) => grow({ ...at, w: 0, h: 0 }, 7)));
  return [union([labelled, ...bends]), labelled, tight];
}

/**
 * A rounded box where that takes in no other node and little blank, and otherwise a shape that hugs the region's own.
 * @param {Region} region
 * @param {Scene} scene
 * @returns {{frame: Box | undefined, shape: SVGElement[]}}
 */
function outline(region, scene) {
  const { box, nodes, margin } = region;
  const { curves, labels } = inside(region);
  const own = new Set(nodes);
  const isCompact = box.w * box.h < 7 * nodes.reduce((area, { w, h }) => area + w * (h + 40), 0);
  const frames = isCompact ? framesAround({ ...box, x: 0, y: 0 }, curves, labels) : [];
  const frame = frames.find(({ x, y, w, h }) =>
    scene.nodesIn({ x: x + box.x, y: y + box.y, w, h }).every((node) => own.has(node)),
  );
  /** @type {(box: Box, more: object) => SVGElement} */
  const rect = ({ x, y, w, h }, more) => s("rect", { x, y, width: w, height: h, ...more });
  if (frame) return { frame, shape: [rect(frame, { class: "area", rx: 6 + margin / 2 })] };
  const d = curves.map(curve).join("");
  const parts = nodes.map((node) => grow({ ...node, x: node.x - box.x, y: node.y - box.y }, margin));
  /** @type {(style: string, extra: number) => SVGElement} */
  const layer = (style, extra) =>
    s(
      "g",
      { class: style },
      d && s("path", { d, "stroke-width": 2 * (margin + extra) + 4 }),
      parts.map((part) => rect(grow(part, extra), { rx: 6 + margin / 2 + extra })),
    );
  return { frame, shape: [layer("rim", 1.3), layer("tint", 0)] };
}

/**
 * @param {Region} region
 * @param {Scene} scene
 * @returns {PaintedRegion}
 */
export function paintRegion(region, scene) {
  const { box, margin, label, style, id } = region;
  const { frame, shape } = outline(region, scene);
  const first = firstNode(region);
  const width = textWidth(label, 10.5, 600) + 14;
  // The tag ends left of the edge that enters the first node, in the gap between two ranks.
  const limit = first.x + first.w / 2 - box.x - 9;
  const right = Math.min(limit, (frame?.x ?? first.x - margin - box.x) + 8 + width);
  const bottom = (frame?.y ?? first.y - margin - box.y) + 4;
  const attributes = { class: `region ${style}`, "data-region": id };
  const tag = s(
    "g",
    { class: "tag" },
    s("rect", { x: -width, y: -TAG_HEIGHT, width, height: TAG_HEIGHT, rx: 5 }),
    s("text", { x: -width / 2, y: -4.8, "text-anchor": "middle" }, label),
  );
  return {
    area: s("g", attributes, shape),
    tag: s("g", attributes, s("g", { transform: `translate(${right} ${bottom})` }, tag)),
    tagBox(magnify) {
      const [w, h] = [width * magnify, TAG_HEIGHT * magnify];
      return { x: box.x + right - w, y: box.y + bottom - h, w, h };
    },
  };
}
