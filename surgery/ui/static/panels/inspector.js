// The inspectors of a node, a tensor and the model. What the drawing holds shows at once; the kernel adds the rest.
import { button, callout, capital, facts, link, section, tail } from "../controls.js";
import { count, h } from "../dom.js";
import { nameOf } from "../graph/scene.js";
import { openNode } from "../navigation.js";
import { modelBuilding, tensorBuilding } from "./building.js";
import { heading } from "./card.js";
import { modelEdits, nodeEdits, selectionEdits, tensorEdits } from "./edits.js";
import { histogramChart } from "./histogram.js";
import { later } from "./later.js";
import { layerCard } from "./layer.js";
import { paged } from "./paged.js";
import { findAllButton } from "./teach.js";
import { lookButton, valuesSection } from "./values.js";
import { weightTools } from "./weight.js";

/** @import { App } from "../app.js" */
/** @typedef {[string, string][]} Facts */

/**
 * @param {App} app
 * @param {Port} port
 * @param {boolean} isOfModel
 */
function portRow(app, [slot, name, type, constant], isOfModel = false) {
  const onclick = () => (isOfModel ? app.choosePort(name) : app.chooseTensor(name));
  return h(
    "div",
    { class: "port" },
    h("span", { class: "slot" }, slot),
    h(
      "div",
      {},
      h("button", { type: "button", class: "link", "aria-label": `Tensor ${name}`, onclick }, tail(name)),
      h("div", { class: "type" }, type, constant !== undefined && !constant.includes("⟨") && ` = ${constant}`),
    ),
  );
}

/**
 * @param {App} app
 * @param {NodeData[]} nodes
 */
function nodeRows(app, nodes) {
  return paged(nodes, (node) =>
    h(
      "button",
      { type: "button", class: "result", onclick: () => app.chooseNode(node.id) },
      h("span", { class: `chip kind-${node.kind}` }, node.tensor === undefined ? node.title : node.kind),
      tail(nameOf(node)),
    ),
  );
}

/** @param {App} app */
function traceButtons(app) {
  return /** @type {const} */ (["up", "down"]).map((direction) => {
    const name = `Trace ${direction}stream`;
    const control = button(`${capital(direction)}stream`, () => app.toggleTrace(direction), {
      icon: direction,
      style: "small",
      name,
    });
    control.ariaPressed = String(app.tracing === direction);
    return control;
  });
}

/**
 * @param {string} title
 * @param {Facts | undefined} pairs
 */
function factSection(title, pairs) {
  return pairs && pairs.length > 0 && section(title, facts(pairs));
}

/**
 * @param {App} app
 * @param {NodeData} node
 */
export function nodeInspector(app, node) {
  const { id, title, op, kind, ins = [], outs = [], opens = [], attrs, members, status, differences = [] } = node;
  if (node.tensor !== undefined) return tensorInspector(app, node.tensor, node);
  const neighbours = (/** @type {"up" | "down"} */ direction) =>
    app.scene.find(app.scene.neighbours(id, direction)).map(({ data }) => data);
  const [producers, readers] = [neighbours("up"), neighbours("down")];
  const openers = opens.map((part) =>
    button(members ? "Expand" : `Open ${part}`, () => openNode(app, id, part), {
      icon: members ? "plus" : "chevron",
      style: "small",
    }),
  );
  /** @type {[string, object]} */
  const question = ["node", { id }];
  return [
    heading(
      members ? "Collapsed layer" : kind === "function" ? "Function" : "Node",
      op ?? title,
      h("div", { class: "identity" }, nameOf(node)),
    ),
    h(
      "div",
      { class: "actions" },
      openers,
      traceButtons(app),
      outs.length > 0 && lookButton(app),
      members && findAllButton(app, members),
    ),
    status &&
      callout(
        "note",
        capital(status),
        differences.map((text) => h("small", {}, text)),
      ),
    app.state.marks
      .filter((mark) => mark.node === id)
      .map(({ kind, label, text }) =>
        kind === "wide"
          ? callout("note", `Why it is ${label}`, h("small", {}, capital(text)))
          : callout("warning", capital(label), h("small", {}, text)),
      ),
    app.state.nearMisses
      .filter(({ culprit }) => culprit === id)
      .map((miss) => callout("warning", `Not fused: ${miss.title}`, h("small", {}, miss.reason))),
    layerCard(app, id),
    app.isLooking && outs.length > 0 && valuesSection(app, outs[0][1], outs.length > 1 ? "First result" : "Result"),
    later(app, question, (answer) => factSection("Attributes", answer.attributes), factSection("Attributes", attrs)),
    ins.length > 0 &&
      section(
        "Inputs",
        paged(ins, (port) => portRow(app, port)),
      ),
    outs.length > 0 &&
      section(
        "Outputs",
        paged(outs, (port) => portRow(app, port)),
      ),
    producers.length > 0 && section("Comes from", nodeRows(app, producers)),
    readers.length > 0 && section("Goes to", nodeRows(app, readers)),
    later(app, ["cost", { id }], (cost) => factSection("Cost", cost)),
    later(app, question, (answer) => [
      factSection("Contents", answer.contents),
      answer.editable && nodeEdits(app, node, answer),
      factSection("Metadata", answer.metadata),
      answer.documentation && section(answer.documented, h("div", { class: "documentation" }, answer.documentation)),
    ]),
  ];
}

/** @param {App} app */
export function selectionInspector(app) {
  const nodes = app.selectedNodes.map(({ data }) => data);
  return [
    heading("Selection", count(nodes.length, "node")),
    section("Selected", nodeRows(app, nodes)),
    selectionEdits(app, nodes),
  ];
}

/**
 * @param {App} app
 * @param {string} name
 * @param {NodeData} [terminal] the input or output box that was selected
 */
export function tensorInspector(app, name, terminal) {
  const { producer, readers, port } = app.scene.tensor(name);
  const box = terminal ?? (producer?.data.tensor === undefined ? undefined : producer.data);
  const eyebrow = box
    ? ({ input: "Input", output: "Output" }[box.kind] ?? "From the outer graph")
    : port?.[3] === undefined
      ? "Tensor"
      : "Weight";
  return [
    heading(eyebrow, name, h("div", { class: "identity" }, port?.[2])),
    terminal && h("div", { class: "actions" }, traceButtons(app)),
    terminal?.status &&
      callout(
        "note",
        capital(terminal.status),
        terminal.differences?.map((text) => h("small", {}, text)),
      ),
    eyebrow === "Weight" ? weightTools(app, name) : valuesSection(app, name),
    later(app, ["tensor", { name }], (answer) => [
      answer.isWeight && eyebrow !== "Weight" && weightTools(app, name), // an input's default
      answer.histogram && histogramChart(answer.histogram),
      factSection("Statistics", answer.statistics),
      answer.values && section("Values", h("div", { class: "documentation code" }, answer.values)),
      factSection("Shape range", answer.range),
      factSection("Metadata", answer.metadata),
    ]),
    producer && producer.data !== box && section("Made by", nodeRows(app, [producer.data])),
    readers.length > 0 &&
      terminal?.kind !== "output" &&
      section(
        "Read by",
        nodeRows(
          app,
          readers.map(({ data }) => data),
        ),
      ),
    later(
      app,
      ["tensor", { name }],
      (answer) => answer.editable && [tensorEdits(app, name, answer), tensorBuilding(app, name, answer)],
    ),
  ];
}

/** @param {App} app */
export function modelInspector(app) {
  /** @param {{facts: Facts, inputs: Port[], outputs: Port[], ops: [string, string, number][], metadata: Facts, doc: string}} answer */
  const draw = (answer) => {
    const most = Math.max(...answer.ops.map((op) => op[2]));
    const searchFor = (/** @type {string} */ op) => {
      const input = /** @type {HTMLInputElement} */ (app.root.querySelector(".search input"));
      input.value = op;
      input.focus();
    };
    const bars = answer.ops.map(([op, kind, number]) => [
      link(op, () => searchFor(op)),
      h("span", {}, h("i", { class: `kind-${kind}`, style: `width: ${(100 * number) / most}%` })),
      h("span", {}, number.toLocaleString("en")),
    ]);
    return [
      answer.doc && h("div", { class: "documentation" }, answer.doc),
      facts(answer.facts),
      later(app, ["cost", { id: null }], (cost) => factSection("Cost", cost)),
      section(
        "Inputs",
        answer.inputs.map((port) => portRow(app, port, true)),
      ),
      section(
        "Outputs",
        answer.outputs.map((port) => portRow(app, port, true)),
      ),
      section("Operators", h("div", { class: "bars" }, bars)),
      factSection("Metadata", answer.metadata),
      ...(app.state.comparing ? [] : [modelEdits(app, answer), modelBuilding(app)]),
    ];
  };
  const { current } = app;
  return [
    heading("Model", app.state.name),
    current &&
      h(
        "p",
        {},
        link(`Back to ${current.title}`, () => app.inspect(null)),
      ),
    later(app, ["model", {}], draw),
  ];
}
