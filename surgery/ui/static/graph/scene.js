// The laid-out graph, indexed for lookups. It holds no elements.

/** @typedef {Box & {key: string, data: TileData, above: Tile | null, nodes: SceneNode[]}} Tile */
/** @typedef {Box & {data: NodeData, tile: Tile}} SceneNode */

/**
 * A box's name, without what only makes its id unique.
 * @param {NodeData} node
 */
export function nameOf({ id, tensor, members }) {
  const name = tensor ?? id.replace(/^⟨\w+⟩/, "");
  return members ? name.replace(/ from .*/s, "") : name;
}

/** @param {Box[]} boxes */
export function union(boxes) {
  let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const { x, y, w, h } of boxes) {
    left = Math.min(left, x);
    top = Math.min(top, y);
    right = Math.max(right, x + w);
    bottom = Math.max(bottom, y + h);
  }
  return boxes.length ? { x: left, y: top, w: right - left, h: bottom - top } : { x: 0, y: 0, w: 1, h: 1 };
}

/**
 * @param {Box} box
 * @param {number} margin
 */
export function grow({ x, y, w, h }, margin) {
  return { x: x - margin, y: y - margin, w: w + 2 * margin, h: h + 2 * margin };
}

/**
 * @param {Box} a
 * @param {Box} b
 */
export function overlaps(a, b) {
  return a.x < b.x + b.w && b.x < a.x + a.w && a.y < b.y + b.h && b.y < a.y + a.h;
}

/**
 * @param {Box} outer
 * @param {Box} inner
 */
export function contains(outer, { x, y, w, h }) {
  return x >= outer.x && y >= outer.y && x + w <= outer.x + outer.w && y + h <= outer.y + outer.h;
}

/**
 * The curves that join a tile to the one above, in the tile's own coordinates.
 * @param {Tile} tile
 */
export function seams({ above, data, x, y }) {
  if (!above) return [];
  return Object.entries(data.top).map(([tensor, [x1, y1]]) => {
    const [x0, y0] = [above.data.bottom[tensor][0] + above.x - x, above.data.bottom[tensor][1] + above.y - y];
    const middle = (y0 + y1) / 2;
    return { tensor, points: [x0, y0, x0, middle, x1, middle, x1, y1] };
  });
}

export class Scene {
  /** @type {Tile[]} */
  tiles = [];
  /** @type {Map<string, SceneNode>} */
  nodes = new Map();
  /** @type {Map<string, SceneNode>} The collapsed group that holds each hidden node. */
  #holders = new Map();
  /** @type {{up: Map<string, string[]>, down: Map<string, string[]>} | null} */
  #links = null;

  /** @param {{layout: Placement[], tiles: Record<string, TileData>}} drawing */
  constructor({ layout, tiles }) {
    for (const [key, x, y] of layout) {
      const data = tiles[key];
      /** @type {Tile} */
      const tile = { key, data, x, y, w: data.w, h: data.h, above: this.tiles.at(-1) ?? null, nodes: [] };
      tile.nodes = data.nodes.map((node) => ({ data: node, tile, x: x + node.x, y: y + node.y, w: node.w, h: node.h }));
      for (const node of tile.nodes) {
        this.nodes.set(node.data.id, node);
        for (const member of node.data.members ?? []) this.#holders.set(member, node);
      }
      this.tiles.push(tile);
    }
    this.bounds = union(this.tiles);
  }

  /**
   * The boxes of these nodes, or of the collapsed groups that hold them.
   * @param {string[]} ids
   */
  find(ids) {
    const found = ids.map((id) => this.nodes.get(id) ?? this.#holders.get(id));
    return [...new Set(found)].filter((node) => node !== undefined);
  }

  /** @param {{y: number, h: number}} band */
  tilesIn({ y, h }) {
    return this.tiles.filter((tile) => tile.y + tile.h >= y && (tile.above ? tile.above.y + tile.above.h : 0) <= y + h);
  }

  /** @param {Box} box */
  nodesIn(box) {
    return this.tilesIn(box).flatMap((tile) => tile.nodes.filter((node) => overlaps(node, box)));
  }

  /** @param {string} name */
  tensor(name) {
    const all = [...this.nodes.values()];
    const has = (/** @type {Port[] | undefined} */ ports) => ports?.find((port) => port[1] === name);
    const producer = all.find((node) => has(node.data.outs));
    const readers = all.filter((node) => has(node.data.ins));
    return { producer, readers, port: has(producer?.data.outs) ?? has(readers[0]?.data.ins) };
  }

  /**
   * @param {string} id
   * @param {"up" | "down"} direction
   */
  neighbours(id, direction) {
    if (!this.#links) {
      const [up, down] = [new Map(), new Map()];
      for (const node of this.nodes.keys()) [up, down].forEach((links) => links.set(node, []));
      for (const { from, to } of this.tiles.flatMap((tile) => tile.data.edges)) {
        if (to === null) continue;
        up.get(to).push(from);
        down.get(from).push(to);
      }
      this.#links = { up, down };
    }
    return this.#links[direction].get(id) ?? [];
  }

  /**
   * A node and all that it depends on, or all that depends on it.
   * @param {string} id
   * @param {"up" | "down"} direction
   */
  trace(id, direction) {
    const reached = new Set([id]);
    for (const node of reached) for (const next of this.neighbours(node, direction)) reached.add(next);
    return reached;
  }
}
