// How wide text is, and where the shapes on edges go.
import { grow, overlaps } from "./scene.js";

/** @typedef {Box & {tensor: string, text: string}} Label */

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
/** @type {Map<string, number>} */
const widths = new Map();

/**
 * @param {string} text
 * @param {number} size
 * @param {number} weight
 */
export function textWidth(text, size, weight = 400) {
  const key = `${size} ${weight} ${text}`;
  if (!widths.has(key)) {
    ruler.font = `${weight} ${size}px Inter, system-ui, sans-serif`;
    widths.set(key, ruler.measureText(text).width);
  }
  return widths.get(key) ?? 0;
}

/** @type {WeakMap<TileData, Label[]>} */
const placed = new WeakMap();

/**
 * Each tensor's shape once, below its producer and clear of boxes and other labels.
 * @param {TileData} data
 */
export function edgeLabels(data) {
  if (!placed.has(data)) placed.set(data, place(data));
  return placed.get(data) ?? [];
}

/**
 * @param {TileData} data
 * @returns {Label[]}
 */
function place({ nodes, stubs, edges }) {
  /** @type {Box[]} */
  const taken = [...nodes, ...stubs];
  /** @type {Map<string, EdgeData[]>} */
  const leaving = new Map();
  for (const edge of edges)
    if (edge.label && !edge.part.startsWith("from-"))
      leaving.set(edge.tensor, [...(leaving.get(edge.tensor) ?? []), edge]);
  return [...leaving.values()].flatMap((group) => {
    const { label, tensor } = group[0];
    const w = textWidth(label, 10);
    const y = Math.max(...group.map((edge) => edge.points[1])) + 15;
    const xs = group.flatMap(({ points }) => [y, y + 10].map((level) => crossing(points, level)));
    const spots = [Math.max(...xs) + 6, Math.min(...xs) - 6 - w].map((x) => ({ x, y, w, h: 10 }));
    const spot = spots.find((box) => !taken.some((other) => overlaps(grow(box, 2), other)));
    if (!spot) return [];
    taken.push(spot);
    return [{ ...spot, tensor, text: label }];
  });
}

/**
 * Points along a spline, from its start to its end.
 * @param {number[]} points
 * @param {number} steps for each piece
 */
export function* along(points, steps) {
  for (let at = 0; at + 7 < points.length; at += 6)
    for (let t = 0; t <= 1; t += 1 / steps) {
      const u = 1 - t;
      const mix = (/** @type {number} */ i) =>
        u ** 3 * points[i] + 3 * u * u * t * points[i + 2] + 3 * u * t * t * points[i + 4] + t ** 3 * points[i + 6];
      yield { x: mix(at), y: mix(at + 1) };
    }
}

/**
 * Where a spline first reaches a height.
 * @param {number[]} points
 * @param {number} level
 */
function crossing(points, level) {
  for (const { x, y } of along(points, 32)) if (y >= level) return x;
  return points[points.length - 2];
}
