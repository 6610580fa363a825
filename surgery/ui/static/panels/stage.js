// The graph with the controls that float over it.
import { QUANTIZED_OVERLAYS, nodesOf } from "../app.js";
import { button, choice, icon, iconButton, link, tail } from "../controls.js";
import { fill, h, hasFocus } from "../dom.js";
import { STATUS_SIGNS } from "../graph/paint.js";
import { grow, overlaps } from "../graph/scene.js";
import { saveView } from "../graph/snapshot.js";
import { overlayStyle } from "../graph/vectors.js";
import { fold, goBack, openNode, stepThroughDifferences, toggleDiff } from "../navigation.js";
import { openForm } from "./dialog.js";
import { searchBox } from "./search.js";

/** @import { App } from "../app.js" */

/** Pixels. On a narrower stage, a tall legend would cover the middle of the graph. */
const ROOM_FOR_A_LIST = 560;

/** @type {[string, string][]} */
const OVERLAYS = [
  ["", "Op kind"],
  ["flops", "FLOPs"],
  ["bytes", "Parameter bytes"],
  ["dtype", "Element type"],
  ["error", "Parity error"],
  ["latency", "Latency"],
  ["values", "Value range"],
  ["precision", "Precision"],
  ["harm", "Layer harm"],
];

/**
 * Add a node to the selection, or take it out.
 * @param {App} app
 * @param {string} node
 */
function toggleSelected(app, node) {
  const ids = app.selectedNodes.map(({ data }) => data.id);
  const toggled = ids.includes(node) ? ids.filter((id) => id !== node) : [...ids, node];
  app.inspect(toggled.length ? { type: "nodes", ids: toggled } : null);
}

/**
 * @param {App} app
 * @param {MouseEvent} event
 */
function onClick(app, event) {
  const { canvas, scene } = app;
  if (canvas.isBitmap) {
    const { x, y } = canvas.pointAt(event.clientX, event.clientY);
    const near = scene.nodesIn(grow({ x, y, w: 0, h: 0 }, 12 / canvas.camera.scale));
    const distance = (/** @type {Box} */ box) => Math.hypot(box.x + box.w / 2 - x, box.y + box.h / 2 - y);
    const [nearest] = near.sort((a, b) => distance(a) - distance(b));
    return nearest && (event.shiftKey ? toggleSelected(app, nearest.data.id) : app.chooseNode(nearest.data.id));
  }
  const target = /** @type {SVGElement | null} */ (
    /** @type {Element} */ (event.target).closest("[data-open], [data-node], [data-tensor], [data-region]")
  );
  const { open, node, stub, tensor, region } = target?.dataset ?? {};
  // A Shift + click that misses a node leaves the selection as it is.
  if (event.shiftKey) return (node ?? open) !== undefined && toggleSelected(app, node ?? open ?? "");
  if (open !== undefined) return event.detail > 1 || openNode(app, open);
  if (node !== undefined) return event.detail > 1 ? openNode(app, node) : app.chooseNode(node, { reveal: false });
  if (target && stub !== undefined && tensor !== undefined) {
    app.inspect({ type: "tensor", name: tensor });
    return canvas.reveal(scene.find(canvas.vectors.tileOf(target)?.data.stubs[Number(stub)].ends.slice(0, 1) ?? []));
  }
  if (region !== undefined) return app.choose(region, { reveal: false });
  return app.inspect(tensor === undefined ? null : { type: "tensor", name: tensor });
}

/** @param {App} app */
function viewTools(app) {
  const layers = iconButton(
    "fold",
    "Collapse layers",
    () => fold(app, !app.state.view.folded || app.state.view.opened > 0),
    "c",
  );
  const diff = iconButton("diff", "Diff against the original", () => toggleDiff(app), "d");
  const names = OVERLAYS.filter(([name]) => !app.state.comparing || !["error", "latency"].includes(name));
  const colours = choice("Colour by", names, "", (name) => app.chooseOverlay(name));
  colours.title = "Colour by";
  app.on(["state", "overlay"], () => {
    layers.ariaPressed = String(app.state.view.folded);
    diff.ariaPressed = String(app.state.view.diff);
    for (const option of colours.options)
      option.hidden = option.disabled = !app.state.quantization && QUANTIZED_OVERLAYS.includes(option.value);
    colours.value = app.overlay.name;
  });
  return h("div", { class: "island" }, colours, !app.state.comparing && [layers, diff]);
}

/** @param {App} app */
function zoomTools(app) {
  const { camera } = app.canvas;
  const save = () =>
    openForm(app, {
      title: "Save the view",
      fields: [
        {
          name: "format",
          label: "Format",
          options: [
            ["svg", "SVG"],
            ["png", "PNG"],
          ],
          value: "svg",
        },
      ],
      submit: "Save",
      run: ({ format }) => saveView(app.canvas, app.state.name.replace(/\.onnx$/, ""), format),
    });
  return h(
    "div",
    { class: "island zoom" },
    iconButton("minus", "Zoom out", () => camera.zoom(1 / 1.4), "-"),
    iconButton("plus", "Zoom in", () => camera.zoom(1.4), "+"),
    iconButton("fit", "Fit the graph", () => camera.fit(), "f"),
    iconButton("image", "Save the view", save),
  );
}

/** @param {App} app */
function trail(app) {
  const element = h("nav", { class: "island trail", "aria-label": "Open graphs" });
  app.on(["state"], () => {
    const names = ["Model", ...app.state.view.trail];
    const crumbs = names.map((name, depth) =>
      depth === names.length - 1 ? h("b", {}, name) : [link(name, () => goBack(app, depth)), icon("chevron")],
    );
    fill(element, names.length > 1 && [iconButton("back", "Back", () => goBack(app), "Backspace"), ...crumbs.flat()]);
  });
  return element;
}

/** @param {App} app */
function legend(app) {
  const element = h("div", { class: "legend" });
  const overlayLegend = (/** @type {Overlay} */ overlay) => [
    h("h4", {}, overlay.title),
    ...overlay.legend.map((text, at) => h("div", {}, h("i", { class: overlayStyle(overlay, at) }), text)).reverse(),
    overlay.first?.map(([label, id, op]) =>
      h(
        "div",
        { class: "first", title: id },
        h("b", {}, label),
        link(op, () => app.chooseNode(id)),
      ),
    ),
    overlay.top.length > 0 &&
      h(
        "details",
        { open: ["latency", "harm"].includes(app.overlay.name) && app.canvas.surface.clientWidth > ROOM_FOR_A_LIST },
        h("summary", {}, app.overlay.name === "latency" ? "Slowest" : "Largest"),
        overlay.top.map(([id, op, text]) =>
          h(
            "div",
            { class: "top", title: id },
            link(op, () => app.chooseNode(id)),
            tail(text),
          ),
        ),
      ),
    h("small", {}, overlay.note),
  ];
  const diffLegend = () => {
    const statuses = [...app.scene.nodes.values()].map(({ data }) => data.status);
    const whole = app.state.view.modelDifferences.length;
    return [
      h(
        "h4",
        {},
        "Differences",
        iconButton("up", "Previous difference", () => stepThroughDifferences(app, -1), "k"),
        iconButton("down", "Next difference", () => stepThroughDifferences(app, 1), "j"),
      ),
      ...Object.entries(STATUS_SIGNS).map(([status, sign]) =>
        h(
          "div",
          {},
          h("b", { class: `sign ${status}` }, sign),
          `${statuses.filter((other) => other === status).length} ${status}`,
        ),
      ),
      ...(app.state.comparing ? [] : app.state.view.modelDifferences.map(([, , text]) => h("small", {}, text))),
      app.state.comparing && whole > 0 && h("small", {}, `and ${whole} in the model as a whole`),
    ];
  };
  app.on(["state", "overlay"], () => {
    app.canvas.svg.classList.toggle("diff", app.state.view.diff);
    fill(element, app.overlay.data ? overlayLegend(app.overlay.data) : app.state.view.diff && diffLegend());
  });
  return element;
}

/**
 * Approving leaves the view where it is, so the next proposal may be out of sight. This leads to it.
 * @param {App} app
 */
function pointer(app) {
  const show = () => app.currentId && app.choose(app.currentId);
  const element = button("Show the selected proposal", show, {
    icon: "target",
    style: "pointer",
    hint: "Show it on the graph (s)",
  });
  /** @type {Box[] | null} */
  let boxes = null;
  const follow = () => {
    const { view } = app.canvas.camera;
    const isHidden = boxes === null || boxes.some((box) => overlaps(box, view));
    if (isHidden && hasFocus(element)) app.root.focus({ preventScroll: true });
    element.hidden = isHidden;
  };
  app.on(["selection"], () => {
    const { current, inspected, state } = app;
    boxes =
      current && !inspected && !state.view.diff && nodesOf(current).length ? app.scene.find(nodesOf(current)) : null;
  });
  app.canvas.onDraw = follow;
  return element;
}

/** @param {App} app */
export function stage(app) {
  const { surface, minimap } = app.canvas;
  surface.addEventListener("click", (event) => onClick(app, event));
  return h(
    "div",
    { class: "stage" },
    surface,
    minimap.element,
    h("div", { class: "above" }, h("div", { class: "tools" }, searchBox(app), viewTools(app)), trail(app)),
    h("div", { class: "corner" }, legend(app), zoomTools(app)),
    h("div", { class: "below" }, app.notices.element, pointer(app)),
  );
}
