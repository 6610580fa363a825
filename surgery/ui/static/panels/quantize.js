// Quantising: the form, and the review of the result with its plot and its layers.
import { button, callout, capital, link, section, table } from "../controls.js";
import { count, h } from "../dom.js";
import { onDrop } from "../drop.js";
import { fieldset, openDialog, refusal } from "./dialog.js";
import { chooseInputs, inputLinks } from "./feeds.js";
import { startJob } from "./job.js";
import { paged } from "./paged.js";
import { tradeOffPlot } from "./tradeoff.js";

/** @import { App } from "../app.js" */
/**
 * @typedef {{loss: string, size: string, time: string, mix: string, measured: string, budget: string | null, isOver: boolean, isSlower: boolean}} Figures
 * @typedef {{name: string, op: string, nodes: string[], parameters: string, work: string, harm: string, precision: string, choices: string[], reason: string}} Layer
 * @typedef {{number: number, chosen: boolean, cells: string[]}} Point
 * @typedef {Figures & {scheme: string, cautions: string[], plot: string, points: Point[], layers: Layer[], before?: Figures}} Review
 * @typedef {ReturnType<typeof openDialog>} Dialog
 */

const FIRST_LAYERS = 8;

/** @type {import("./dialog.js").Field[]} */
const FIELDS = [
  {
    name: "scheme",
    label: "Scheme",
    value: "auto",
    options: [
      ["auto", "Automatic: the fastest, then the smallest"],
      ["int8", "int8: calibrated, as an NPU needs"],
      ["int8-dynamic", "int8-dynamic: ranges found in each run"],
      ["int8-weights", "int8-weights: smaller, at the same speed"],
      ["int8-blocks", "int8-blocks: for language models"],
      ["int4-blocks", "int4-blocks: for language models, smallest"],
    ],
  },
  {
    name: "metric",
    label: "Metric",
    value: "error",
    options: [
      ["error", "Largest relative error (strict)"],
      ["top1", "Top-1: share of changed answers"],
      ["cosine", "Cosine distance, for embeddings"],
      ["kl", "KL divergence, for logits"],
    ],
  },
  {
    name: "budget",
    label: "Budget",
    value: "0.02",
    width: "third",
    hint: "The largest mean loss by that metric. Leave it empty to quantise every layer.",
  },
  {
    name: "time_limit",
    label: "Time limit in seconds",
    value: "600",
    width: "third",
    hint: "The search then settles for the best so far.",
  },
];

/**
 * The three figures, each with the one that it replaces.
 * @param {Figures} now
 * @param {Figures} [before]
 */
export function figureTiles(now, before) {
  const tiles = /** @type {const} */ (["loss", "size", "time"]).map((key) =>
    h(
      "div",
      { class: { loss: now.isOver, size: false, time: now.isSlower }[key] && "over" },
      h("span", { class: "eyebrow" }, key),
      h("b", {}, now[key]),
      before && h("small", {}, `was ${before[key]}`),
    ),
  );
  const budget = now.budget === null ? "" : `, ${now.isOver ? "over" : "within"} the budget of ${now.budget}`;
  return h(
    "div",
    { class: "quantized" },
    h("div", { class: "figures" }, tiles),
    h("small", {}, `${capital(now.measured)}${budget}. The float model is 100%.`),
  );
}

/**
 * @param {App} app
 * @param {Dialog} dialog
 * @param {Layer[]} layers
 */
function layerList(app, dialog, layers) {
  const row = (/** @type {Layer} */ { name, op, nodes, harm, work, precision, reason }) => {
    const show = () => (dialog.close(), app.chooseNode(nodes[0]));
    return h(
      "div",
      { class: "layer" },
      h(
        "div",
        {},
        nodes.length ? link(name, show) : name,
        h("span", { class: "muted" }, ` ${op}`),
        reason && h("small", {}, capital(reason)),
      ),
      [precision, harm, work].map((text) => h("span", {}, text)),
    );
  };
  const head = ["Layer", "Precision", "Harm", "Work"].map((text) => h("span", {}, text));
  return h(
    "div",
    { class: "layers" },
    h("div", { class: "layer muted" }, head),
    paged(layers, row, { first: FIRST_LAYERS }),
  );
}

/**
 * @param {App} app
 * @param {Dialog} dialog
 * @param {Review} review
 * @param {unknown} [error] why the last choice was not made
 */
function showReview(app, dialog, review, error) {
  const pick = async (/** @type {number} */ point) => {
    if (review.points.find(({ number }) => number === point)?.chosen) return;
    const job = startJob(app, "requantize", { point, layers: {} }, `Measuring point ${point}`);
    dialog.show(job.element, job.stop);
    await job.result.then(
      (next) => finished(app, dialog, next),
      (reason) => (dialog.isOpen() ? showReview(app, dialog, review, reason) : app.notices.error(reason)),
    );
  };
  const points = table({
    head: ["Point", "Layers", "Loss", "Size", "Time"],
    rows: review.points.map(({ number, cells }) => [String(number), ...cells]),
  });
  review.points.forEach(({ number, chosen }, at) =>
    points.rows[at + 1].cells[0].replaceChildren(
      chosen ? h("b", {}, `${number}, in use`) : link(`Use ${number}`, () => pick(number)),
    ),
  );
  const overlay = (/** @type {string} */ name) => () => (dialog.close(), app.chooseOverlay(name));
  dialog.show(
    [
      refusal(error),
      figureTiles(review, review.before),
      review.plot &&
        h(
          "div",
          {},
          tradeOffPlot(review.plot, pick),
          h(
            "small",
            {},
            "Each point is a mix, measured on the search's feeds. Click one to use it and measure it.",
            !review.points.some(({ chosen }) => chosen) && " The mix in use is not among them.",
          ),
          h("details", {}, h("summary", {}, `The ${count(review.points.length, "point")} as a table`), points),
        ),
      review.cautions.length > 0 && callout("warning", null, review.cautions.join("\n")),
      section(`${count(review.layers.length, "layer")}: ${review.mix}`, layerList(app, dialog, review.layers)),
    ],
    [
      button("Colour by precision", overlay("precision")),
      button("Colour by harm", overlay("harm")),
      button("Done", dialog.close, { style: "primary" }),
    ],
  );
}

/**
 * @param {App} app
 * @param {Dialog} dialog
 * @param {Review} review
 */
function finished(app, dialog, review) {
  if (dialog.isOpen()) showReview(app, dialog, review);
  else app.notices.say(`Quantised: loss ${review.loss}, size ${review.size}`, ["Review", () => openReview(app)]);
}

/** @param {App} app */
export async function openReview(app) {
  const answer = await app.act("quantization", {}, "Opening the review");
  if (answer) showReview(app, openDialog(app, "Quantisation", { wide: true }), answer.result);
}

/** @param {App} app */
function openQuantize(app) {
  const dialog = openDialog(app, "Quantisation", { wide: true });
  const form = fieldset(FIELDS);
  /** @param {unknown} [error] */
  const ask = (error) => {
    const { hasOwnInputs } = app.state;
    const change = inputLinks(app, ask);
    const data = hasOwnInputs
      ? callout("note", null, "Half of your own inputs calibrate, and the other half judge the loss.", change)
      : callout("warning", null, "On generated inputs the loss may say little, and int8 cannot be calibrated.", change);
    const left = app.openProposals.filter(({ exact }) => exact).length;
    dialog.show(
      [
        h("p", { class: "muted" }, "Chooses a precision for each layer, by its measured loss and time on the target."),
        form.element,
        data,
        left > 0 &&
          callout("note", null, `${count(left, "proposal")} left. Decide first: quantised layers seldom fuse.`),
        refusal(error),
      ],
      [button("Cancel", dialog.close), button("Start", run, { style: "primary", once: true })],
    );
  };
  const run = async () => {
    const job = startJob(app, "quantize", form.values(), "Searching");
    dialog.show(job.element, job.stop);
    await job.result.then(
      (review) => finished(app, dialog, review),
      (error) => (dialog.isOpen() ? ask(error) : app.notices.error(error)),
    );
  };
  // Files that are dropped on this form are meant for it, and not only to be looked at.
  onDrop(
    dialog.veil,
    (files) => form.element.isConnected && chooseInputs(app, { files, forChecks: true, onDone: ask }),
  );
  ask();
}

/** @param {App} app */
export function quantizeButton(app) {
  return app.state.quantization
    ? button("Review the quantisation", () => openReview(app), { style: "small" })
    : button("Quantise…", () => openQuantize(app), { style: "small", name: "Quantise" });
}
