// The keyboard. These keys work only while the workbench has the focus, and JupyterLab does not see them.
import { h } from "./dom.js";
import { fold, goBack, openNode, stepThroughDifferences, toggleDiff, toggleFullScreen } from "./navigation.js";
import { openDialog, topDialog } from "./panels/dialog.js";
import { openExport } from "./panels/export.js";
import { decideCurrent, stepThrough, travel } from "./review.js";

/** @import { App } from "./app.js" */
/** @typedef {{keys: string[], does: string, run: (app: App, key: string) => unknown, queued?: boolean}} Binding */

const PAN_PIXELS = 90;

/** @type {(app: App, by: 1 | -1) => void} */
const step = (app, by) => (app.state.view.diff ? stepThroughDifferences(app, by) : stepThrough(app, by));

/**
 * Follow an edge from the selected node, or pan when none is selected.
 * @param {App} app
 * @param {string} key
 */
function arrow(app, key) {
  const [dx, dy] = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] }[key] ?? [0, 0];
  const [node] = app.selectedNodes;
  if (!node) return app.canvas.camera.pan(dx * PAN_PIXELS, dy * PAN_PIXELS);
  const row = { x: dx < 0 ? node.x - 5000 : node.x + node.w, y: node.y, w: 5000, h: node.h };
  const options = dy
    ? app.scene.find(app.scene.neighbours(node.data.id, dy < 0 ? "up" : "down"))
    : app.scene.nodesIn(row);
  const distance = (/** @type {Box} */ box) => Math.hypot(box.x - node.x, box.y - node.y);
  const [next] = options.filter((other) => other !== node).sort((a, b) => distance(a) - distance(b));
  if (next) app.chooseNode(next.data.id);
}

/** @param {App} app */
function escape(app) {
  if (app.inspected) app.inspect(null);
  else if (app.root.classList.contains("full")) toggleFullScreen(app);
  else /** @type {HTMLElement | null} */ (app.root.closest(".jp-Cell"))?.focus({ preventScroll: true });
}

/** @type {Record<string, Binding[]>} */
const BINDINGS = {
  Review: [
    { keys: ["j", "n"], does: "Next proposal", run: (app) => step(app, 1) },
    { keys: ["k", "p"], does: "Previous proposal", run: (app) => step(app, -1) },
    { keys: ["s"], does: "Show it on the graph", run: (app) => app.currentId && app.choose(app.currentId) },
    { keys: ["a"], does: "Approve", run: (app) => decideCurrent(app, "approve"), queued: true },
    {
      keys: ["r"],
      does: "Reject, or take a rejection back",
      run: (app) => decideCurrent(app, app.decidable?.rejected ? "restore" : "reject"),
      queued: true,
    },
    { keys: ["u"], does: "Undo", run: (app) => travel(app, "undo"), queued: true },
    { keys: ["U"], does: "Redo", run: (app) => travel(app, "redo"), queued: true },
    { keys: ["e"], does: "Export", run: (app) => app.state.comparing || openExport(app) },
    { keys: ["?"], does: "This help", run: openHelp },
    { keys: ["Escape"], does: "Deselect, then back to the notebook", run: escape },
  ],
  Look: [
    {
      keys: ["/"],
      does: "Search",
      run: (app) => /** @type {HTMLElement} */ (app.root.querySelector(".search input")).focus(),
    },
    { keys: ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"], does: "Pan, or walk from a node", run: arrow },
    { keys: ["+", "=", "-"], does: "Zoom", run: (app, key) => app.canvas.camera.zoom(key === "-" ? 1 / 1.3 : 1.3) },
    { keys: ["f"], does: "Fit the graph", run: (app) => app.canvas.camera.fit() },
    {
      keys: ["[", "]"],
      does: "Trace upstream, downstream",
      run: (app, key) => app.toggleTrace(key === "[" ? "up" : "down"),
    },
    { keys: ["o"], does: "Open the selected node", run: (app) => openNode(app, app.selectedNodes[0]?.data.id) },
    { keys: ["Backspace"], does: "Come back out", run: (app) => goBack(app) },
    { keys: ["c"], does: "Collapse layers", run: (app) => app.state.comparing || fold(app, !app.state.view.folded) },
    { keys: ["d"], does: "Diff against the original", run: toggleDiff },
    { keys: ["F"], does: "Full screen", run: toggleFullScreen },
  ],
};

/** @type {Record<string, string>} */
const KEY_NAMES = {
  ArrowUp: "↑",
  ArrowDown: "↓",
  ArrowLeft: "←",
  ArrowRight: "→",
  Escape: "Esc",
  U: "Shift U",
  F: "Shift F",
};

/** @param {App} app */
export function openHelp(app) {
  const row = (/** @type {Binding} */ { keys, does }) => [
    h("dt", {}, does),
    h(
      "dd",
      {},
      keys.filter((key) => key !== "=").map((key) => h("kbd", {}, KEY_NAMES[key] ?? key)),
    ),
  ];
  const columns = Object.entries(BINDINGS).map(([title, bindings]) =>
    h("section", { class: "section" }, h("h4", {}, title), h("dl", { class: "keys" }, bindings.map(row))),
  );
  const mouse =
    "Drag to pan. Ctrl + wheel or a pinch zooms. The wheel pans once you have clicked the graph. " +
    "Shift + click selects several nodes, and a double click opens one.";
  openDialog(app, "Keyboard and mouse", { wide: true }).show([
    h("div", { class: "columns" }, columns),
    h("p", { class: "muted" }, mouse),
  ]);
}

/** @param {App} app */
export function attachKeys(app) {
  const bindings = Object.values(BINDINGS).flat();
  /** @type {Promise<unknown>} */
  let queue = Promise.resolve();
  let [unfinished, waiting] = [0, 0];
  app.root.addEventListener("keydown", (event) => {
    const isAltGraph = event.getModifierState("AltGraph");
    const isChord = !isAltGraph && (event.ctrlKey || event.metaKey || event.altKey);
    const isTyping = /** @type {Element} */ (event.target).closest("input, select, textarea, .dialog") !== null;
    // Lumino's attribute hides keys from JupyterLab's shortcuts. Chords such as Ctrl S stay with JupyterLab.
    app.root.toggleAttribute("data-lm-suppress-shortcuts", isTyping || !isChord);
    if (event.defaultPrevented || isChord) return;
    event.stopPropagation();
    if (isTyping) return;
    // A click beside a dialog takes the focus from it, but what it covers must stay out of reach.
    const dialog = topDialog(app);
    if (dialog) return void (event.key === "Escape" ? dialog.close() : dialog.focus());
    const binding = bindings.find(({ keys }) => keys.includes(event.key));
    if (!binding) return;
    event.preventDefault();
    if (!binding.queued) return void binding.run(app, event.key);
    if (event.repeat) return;
    // A second decision on the same proposal is meant for the one that follows it, so it waits its turn.
    const run = () => binding.run(app, event.key);
    const isIndependent = !waiting && "ar".includes(event.key) && !app.pending.has(app.currentId ?? "");
    const later = async () => {
      waiting++;
      await queue.finally(() => waiting--);
      return run();
    };
    const turn = unfinished && !isIndependent ? later() : run();
    unfinished++;
    queue = Promise.all([queue, turn]).finally(() => unfinished--);
  });
}
