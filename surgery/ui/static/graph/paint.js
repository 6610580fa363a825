// A tile as SVG.
import { s } from "../dom.js";
import { edgeLabels, textWidth } from "./labels.js";
import { grow, overlaps, seams } from "./scene.js";

/**
 * @typedef {object} Piece
 * @property {Box} box
 * @property {() => SVGElement} paint
 * @property {NodeData} [node]
 * @property {(box: Box) => boolean} [isFree] for a node: whether a box, given from its corner, is clear of the others
 * @property {() => string} [look] equal for two pieces whose elements differ only by a move to their box
 */

const HEADER = 26;
const ROW = 15;
const RADIUS = 6;
const ARROW = 6.5;
export const STATUS_SIGNS = { added: "+", removed: "−", changed: "~" };

/** @param {number[]} points a start, then two controls and an end for each piece */
export function curve(points) {
  return `M${points[0]} ${points[1]}C${points.slice(2).join(" ")}`;
}

/**
 * @param {number[]} points
 * @param {number} size
 */
function arrowhead(points, size) {
  const [x, y] = points.slice(-2);
  let at = points.length - 4;
  while (at > 0 && Math.hypot(x - points[at], y - points[at + 1]) < size) at -= 2;
  const angle = Math.atan2(y - points[at + 1], x - points[at]);
  const corner = (/** @type {number} */ turn) =>
    `${(x - size * Math.cos(angle + turn)).toFixed(1)} ${(y - size * Math.sin(angle + turn)).toFixed(1)}`;
  return `M${x} ${y}L${corner(0.42)}L${corner(-0.42)}z`;
}

/**
 * The top of a box, with rounded upper corners.
 * @param {number} w
 */
function cap(w) {
  const arc = `a${RADIUS} ${RADIUS} 0 0 1`;
  return `M0 ${HEADER}V${RADIUS}${arc} ${RADIUS} ${-RADIUS}H${w - RADIUS}${arc} ${RADIUS} ${RADIUS}V${HEADER}z`;
}

/** @param {NodeData} node */
function paintNode(node) {
  const { w, h, rows } = node;
  const rx = node.tensor === undefined ? RADIUS : h / 2;
  const middle = Math.min(h, HEADER) / 2;
  const titleX = rows.length ? 10 : w / 2 - (node.opens ? 8 : 0);
  return s(
    "g",
    {
      class: `node kind-${node.kind} ${node.status ?? ""}`,
      transform: `translate(${node.x} ${node.y})`,
      "data-node": node.id,
    },
    s("title", {}, node.members ? node.title : (node.tensor ?? node.id)),
    node.members && [6, 3].map((by) => s("rect", { class: "sheet", x: by, y: by, width: w, height: h, rx })),
    s("rect", { class: rows.length ? "body" : "head", width: w, height: h, rx }),
    rows.length > 0 && s("path", { class: "head", d: cap(w) }),
    s("text", { class: "title", x: titleX, y: middle + 4.3, "text-anchor": rows.length ? null : "middle" }, node.title),
    rows.map(([key, value], index) => {
      const y = HEADER + (index + 1) * ROW - 1;
      return [
        s("text", { class: "row key", x: 10, y }, key),
        s("text", { class: "row", x: w - 10, y, "text-anchor": "end" }, value),
      ];
    }),
    node.opens &&
      s(
        "g",
        { class: "opener", transform: `translate(${w - 14} ${middle})`, "data-open": node.id },
        s("circle", { r: 8 }),
        s("path", { d: node.members ? "M-3.5 0h7M0-3.5v7" : "m-1.5-3.5 3.5 3.5-3.5 3.5" }),
      ),
    node.status && badge(STATUS_SIGNS[node.status], `sign ${node.status}`, () => [[-9, -9]]),
  );
}

/**
 * A small pill of text, wrapped if it is long, in the first of some places that is free, or else in the last.
 * @param {string} text
 * @param {string} style
 * @param {(width: number, height: number) => number[][]} places of its top left corner
 * @param {Piece["isFree"]} isFree
 */
export function badge(text, style, places, isFree = () => true) {
  const lines = (text.match(/\S.{0,27}(?=\s|$)|\S{1,28}/g) ?? []).slice(0, 6);
  const width = Math.max(17, ...lines.map((line) => textWidth(line, 10, 600) + 11));
  const height = 4 + 13 * lines.length;
  const all = places(width, height);
  const [x, y] = all.find(([x, y]) => isFree({ x, y, w: width, h: height })) ?? all[all.length - 1];
  return s(
    "g",
    { class: `badge ${style}`, transform: `translate(${x} ${y})` },
    s("rect", { width, height, rx: 8.5 }),
    lines.map((line, at) => s("text", { x: width / 2, y: 12 + 13 * at, "text-anchor": "middle" }, line)),
  );
}

/**
 * @param {{tensor: string, points: number[], from?: string, to?: string | null}} edge
 * @param {number} arrowSize
 */
function paintEdge({ tensor, points, from, to }, arrowSize) {
  const d = curve(points);
  return s(
    "g",
    { class: "edge", "data-tensor": tensor, "data-from": from, "data-to": to },
    s("path", { class: "reach", d }),
    s("path", { class: "line", d }),
    to != null && s("path", { class: "arrow", d: arrowhead(points, arrowSize) }),
  );
}

/** @param {import("./labels.js").Label} label */
function paintLabel({ x, y, tensor, text }) {
  return s("text", { class: "shape", transform: `translate(${x} ${y})`, y: 9, "data-tensor": tensor }, text);
}

/**
 * @param {StubData} stub
 * @param {number} index
 */
function paintStub({ x, y, w, h, tensor, text }, index) {
  return s(
    "g",
    { class: "stub", transform: `translate(${x} ${y})`, "data-stub": index, "data-tensor": tensor },
    s("title", {}, `${tensor}\nClick to go to the other end`),
    s("rect", { width: w, height: h, rx: h / 2 }),
    s("text", { x: w / 2, y: 12.5, "text-anchor": "middle" }, text),
  );
}

/** @param {number[]} points */
function hull(points) {
  const [xs, ys] = [0, 1].map((axis) => points.filter((_, at) => at % 2 === axis));
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  return { x, y, w: Math.max(...xs) - x, h: Math.max(...ys) - y };
}

/**
 * All that a tile shows, from the bottom layer up.
 * @param {import("./scene.js").Tile} tile
 * @param {{compact?: boolean}} options
 * @returns {Piece[]}
 */
export function piecesOf(tile, { compact = false } = {}) {
  const { data } = tile;
  const producers = new Map(data.edges.map((edge) => [edge.tensor, edge.from]));
  const edges = [...seams(tile).map((seam) => ({ ...seam, from: producers.get(seam.tensor) })), ...data.edges];
  return [
    ...edges.map((edge) => ({ box: hull(edge.points), paint: () => paintEdge(edge, compact ? 5 : ARROW) })),
    ...(compact ? [] : edgeLabels(data)).map((label) => ({
      box: label,
      paint: () => paintLabel(label),
      look: () => JSON.stringify([label.tensor, label.text]),
    })),
    ...data.stubs.map((stub, index) => ({ box: stub, paint: () => paintStub(stub, index) })),
    ...data.nodes.map((node) => ({
      box: node,
      node,
      paint: () => paintNode(node),
      isFree: (/** @type {Box} */ box) =>
        !data.nodes.some(
          (other) => other !== node && overlaps(other, { ...box, x: node.x + box.x, y: node.y + box.y }),
        ),
      look: () => JSON.stringify({ ...node, x: 0, y: 0, ins: 0, outs: 0 }),
    })),
  ];
}

/**
 * A small whole graph, shrunk to fit its place.
 * @param {import("./scene.js").Scene} scene
 * @param {string} name
 */
export function paintThumbnail(scene, name) {
  const { x, y, w, h } = grow(scene.bounds, 3);
  const tiles = scene.tiles.map((tile) =>
    s(
      "g",
      { transform: `translate(${tile.x} ${tile.y})` },
      piecesOf(tile, { compact: true }).map(({ paint }) => paint()),
    ),
  );
  const attributes = { class: "graph thumbnail", viewBox: `${x} ${y} ${w} ${h}`, width: w, role: "img" };
  return s("svg", { ...attributes, "aria-label": name }, tiles);
}
