// The card of a quantised model's layer: its precision, the reason for it, and the way to overrule it.
import { button, callout, capital, choice, facts, link, section } from "../controls.js";
import { enable, h } from "../dom.js";
import { runInDialog } from "./job.js";
import { later } from "./later.js";
import { figureTiles, openReview } from "./quantize.js";

/** @import { App } from "../app.js" */
/** @import { Layer, Review } from "./quantize.js" */

/**
 * @param {App} app
 * @param {Layer} layer
 * @param {string} precision
 */
function overrule(app, { name }, precision) {
  /** @param {Review} review */
  const draw = (review) => {
    const [node] = review.layers.find((layer) => layer.name === name)?.nodes ?? [];
    if (node && !app.inspected) app.chooseNode(node); // the layer's nodes are new ones
    return [figureTiles(review, review.before), h("p", { class: "muted" }, "Undo brings the earlier mix back.")];
  };
  const args = { point: null, layers: { [name]: precision } };
  runInDialog(app, { title: `${name} in ${precision}`, action: "requantize", args, draw });
}

/**
 * @param {App} app
 * @param {string} node
 */
export function layerCard(app, node) {
  /** @param {Layer & {scheme: string}} layer */
  const draw = (layer) => {
    const { precision, choices, reason, scheme } = layer;
    const menu = choice("Precision", choices, precision, (value) => enable(apply, value !== precision));
    const apply = button("Overrule and measure", () => overrule(app, layer, menu.value), {
      style: "small",
      disabled: true,
      once: true,
    });
    // A layer that is still in float32 has a mark, whose own callout gives the reason.
    const isSaid = app.state.marks.some((mark) => mark.node === node && mark.text === reason);
    return section(
      "Quantisation",
      reason && !isSaid && callout("note", `Why it is ${precision}`, h("small", {}, capital(reason))),
      facts([
        ["Precision", precision],
        [`Harm in ${scheme}`, layer.harm],
        ["Share of the work", layer.work],
        ["Weights", layer.parameters],
      ]),
      choices.length > 1 && h("div", { class: "actions" }, menu, apply),
      h(
        "div",
        { class: "actions" },
        link("All layers, and the plot", () => openReview(app)),
      ),
    );
  };
  const { quantization, view } = app.state;
  const applies = quantization && !view.inFunction && !view.diff;
  return applies && later(app, ["quantized_layer", { node }], (layer) => layer && draw(layer));
}
