// What differs between two files: in the models as a whole, and in the nodes on show.
import { link, tail } from "../controls.js";
import { fill, h } from "../dom.js";
import { STATUS_SIGNS } from "../graph/paint.js";
import { nameOf } from "../graph/scene.js";

const PAGE = 200;

/**
 * A row for each difference that belongs to no node: inputs, outputs, opsets and metadata.
 * @param {import("../app.js").App} app
 */
function modelDifferenceRows(app) {
  return app.state.view.modelDifferences.map(([kind, status, text]) =>
    h(
      "div",
      { class: "row whole-model" },
      h(
        "span",
        { class: "main" },
        h("b", { class: `sign ${status}`, title: status }, STATUS_SIGNS[status]),
        `Model: ${kind}`,
      ),
      h("span", { class: "sub" }, text),
    ),
  );
}

/** @param {import("../app.js").App} app */
export function differencesTab(app) {
  const list = h("div", { class: "scroll" });
  let limit = PAGE;
  const draw = () => {
    const nodes = [...app.scene.nodes.values()].filter(({ data }) => data.status).sort((a, b) => a.y - b.y);
    const selected = new Set(app.selectedNodes);
    const rows = nodes.slice(0, limit).map((node) => {
      const { id, title, status = "changed", differences } = node.data;
      return h(
        "button",
        {
          type: "button",
          class: "row",
          "aria-current": selected.has(node) ? "true" : null,
          onclick: () => app.chooseNode(id),
        },
        h("span", { class: "main" }, h("b", { class: `sign ${status}`, title: status }, STATUS_SIGNS[status]), title),
        differences ? h("span", { class: "sub" }, differences.join("; ")) : tail(nameOf(node.data)),
      );
    });
    const whole = modelDifferenceRows(app);
    const same =
      whole.length || app.state.view.trail.length ? "No node of this graph differs." : "The two models are the same.";
    fill(
      list,
      whole,
      !nodes.length && h("p", { class: "empty" }, `${same} Names, node order and other spellings do not count.`),
      rows,
      nodes.length > limit && link(`Show more of the ${nodes.length}`, () => ((limit += PAGE), draw())),
    );
  };
  app.on(["state", "selection"], draw);
  return h("div", { class: "pane" }, list);
}
