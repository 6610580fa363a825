// Moving between graphs and ways of seeing one.

/** @import { App } from "./app.js" */

/**
 * Expand a collapsed layer, or go into a function or a body.
 * @param {App} app
 * @param {string} id
 * @param {string} [part]
 */
export function openNode(app, id, part) {
  const node = app.scene.nodes.get(id)?.data;
  if (node?.opens) app.act("open", { node: id, part: part ?? node.opens[0] }, "Opening");
}

/**
 * @param {App} app
 * @param {number} depth how many levels stay open
 */
export function goBack(app, depth = app.state.view.trail.length - 1) {
  if (depth >= 0) app.act("back", { depth }, "Going back");
}

/**
 * @param {App} app
 * @param {boolean} folded
 */
export async function fold(app, folded) {
  if ((await app.act("fold", { folded }, "Laying out")) && folded)
    app.canvas.reveal([...app.scene.nodes.values()], { jump: true });
}

/** @param {App} app */
export async function toggleDiff(app) {
  if (!app.state.comparing) await app.act("diff", { shown: !app.state.view.diff }, "Comparing");
}

/**
 * Select the next or previous node that differs.
 * @param {App} app
 * @param {1 | -1} by
 */
export function stepThroughDifferences(app, by) {
  const nodes = [...app.scene.nodes.values()].filter(({ data }) => data.status).sort((a, b) => a.y - b.y);
  const at = nodes.indexOf(app.selectedNodes[0]);
  if (nodes.length) app.chooseNode(nodes[at < 0 ? 0 : (at + by + nodes.length) % nodes.length].data.id);
}

/**
 * Fill the window, from the browser's top layer: a notebook clips anything less.
 * @param {App} app
 */
export function toggleFullScreen({ root }) {
  const isFull = root.classList.toggle("full");
  if (isFull) {
    root.popover = "manual";
    root.showPopover();
  } else {
    root.popover = null;
  }
  root.focus({ preventScroll: true });
}
