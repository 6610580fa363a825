// The nodes that differ between two files.
import { link } from "../controls.js";
import { fill, h } from "../dom.js";
import { STATUS_SIGNS } from "../graph/paint.js";
import { nameOf } from "../graph/scene.js";
import { tail } from "./proposals.js";

const PAGE = 200;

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
    fill(
      list,
      !nodes.length && h("p", { class: "empty" }, "The two graphs have the same nodes, attributes and weights."),
      rows,
      nodes.length > limit && link(`Show more of the ${nodes.length}`, () => ((limit += PAGE), draw())),
    );
  };
  app.on(["selection"], draw);
  return h("div", { class: "pane" }, list);
}
