// Proposals and near misses as tinted, labelled areas behind their nodes.
import { s } from "../dom.js";
import { curve, textWidth } from "./paint.js";
import { grow, seams, union } from "./scene.js";

/** @import { Scene, SceneNode } from "./scene.js" */
/** @typedef {{id: string, style: string, label: string, nodes: SceneNode[], box: Box, margin: number}} Region */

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
  for (const { id, title, exact, parts, rejected } of state.proposals) {
    const style = rejected ? "rejected" : `proposal ${parts.length > 1 ? "scattered" : ""}`;
    for (const part of parts) add(id, style, rejected ? `Rejected: ${title}` : exact ? title : `≈ ${title}`, part);
  }
  for (const miss of state.nearMisses) add(miss.id, "miss", `Not fused: ${miss.title}`, miss.nodes);
  return regions.sort((a, b) => b.nodes.length - a.nodes.length);
}

/**
 * The leftmost node of a region's top rank.
 * @param {Region} region
 */
export function firstNode({ nodes }) {
  const top = nodes.reduce((a, b) => (b.y < a.y ? b : a));
  return nodes.filter(({ y }) => y < top.y + top.h).reduce((a, b) => (b.x < a.x ? b : a));
}

/**
 * The edges inside a region, so that its nodes join into one shape.
 * @param {Region} region
 */
function bridges({ nodes, box }) {
  const ids = new Set(nodes.map((node) => node.data.id));
  /** @type {string[]} */
  const paths = [];
  for (const tile of new Set(nodes.map((node) => node.tile))) {
    /** @type {(owner: Box, points: number[]) => void} */
    const add = (owner, points) =>
      void paths.push(curve(points.map((value, i) => value + (i % 2 ? owner.y - box.y : owner.x - box.x))));
    for (const { from, to, part, tensor, points } of tile.data.edges) {
      if (to === null || !ids.has(from) || !ids.has(to) || part === "from-stub") continue;
      add(tile, points);
      if (part !== "from-seam" || !tile.above) continue;
      for (const seam of seams(tile)) if (seam.tensor === tensor) add(tile, seam.points);
      for (const edge of tile.above.data.edges)
        if (edge.tensor === tensor && edge.part === "to-seam") add(tile.above, edge.points);
    }
  }
  return paths.join("");
}

/**
 * A rounded box where that takes in no other node and little blank, and otherwise a shape that hugs the region's own.
 * @param {Region} region
 * @param {Scene} scene
 */
function outline(region, scene) {
  const { box, nodes, margin } = region;
  const own = new Set(nodes);
  const isCompact = box.w * box.h < 7 * nodes.reduce((area, { w, h }) => area + w * (h + 40), 0);
  if (isCompact && scene.nodesIn(box).every((node) => own.has(node)))
    return { isBox: true, shape: [s("rect", { class: "area", width: box.w, height: box.h, rx: 6 + margin / 2 })] };
  const d = bridges(region);
  /** @type {(style: string, extra: number) => SVGElement} */
  const layer = (style, extra) =>
    s(
      "g",
      { class: style },
      d && s("path", { d, "stroke-width": 2 * (margin + extra) + 4 }),
      nodes.map((node) => {
        const { x, y, w, h } = grow(node, margin + extra);
        return s("rect", { x: x - box.x, y: y - box.y, width: w, height: h, rx: 6 + margin / 2 + extra });
      }),
    );
  return { isBox: false, shape: [layer("rim", 1.3), layer("tint", 0)] };
}

/**
 * @param {Region} region
 * @param {Scene} scene
 * @returns {{area: SVGGElement, tag: SVGGElement}} both relative to the region's box
 */
export function paintRegion(region, scene) {
  const { box, margin, label, style, id } = region;
  const { isBox, shape } = outline(region, scene);
  const first = firstNode(region);
  const width = textWidth(label, 10.5, 600) + 14;
  // The tag ends left of the edge that enters the first node, in the gap between two ranks.
  const limit = first.x + first.w / 2 - box.x - 9;
  const right = Math.min(limit, (isBox ? 0 : first.x - margin - box.x) + 8 + width);
  const top = (isBox ? 0 : first.y - margin - box.y) + 4;
  const attributes = { class: `region ${style}`, "data-region": id };
  const tag = s(
    "g",
    { class: "tag" },
    s("rect", { x: -width, y: -17, width, height: 17, rx: 5 }),
    s("text", { x: -width / 2, y: -4.8, "text-anchor": "middle" }, label),
  );
  return {
    area: s("g", attributes, shape),
    tag: s("g", attributes, s("g", { transform: `translate(${right} ${top})` }, tag)),
  };
}
