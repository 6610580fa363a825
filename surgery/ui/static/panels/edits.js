// Hand edits on what is selected. Each is one call on the Editor, which refuses what it cannot show to be valid.
import { actions, section } from "../controls.js";
import { h } from "../dom.js";
import { asking, direct } from "./perform.js";
import { findAllButton } from "./teach.js";
import { NO_INPUT, attributes, lines, literal, namedShape, operandsIn, tensorNames } from "./typed.js";

/** @import { App } from "../app.js" */
/** @import { Field, openForm } from "./dialog.js" */
/** @import { Call } from "./perform.js" */
/** @typedef {{name: string, value: string, about: string}} Settable */

/**
 * @param {App} app
 * @param {string} name
 * @param {"node" | "tensor"} kind
 */
function rename(app, name, kind) {
  const fields = [{ name: "to", label: "New name", value: name }];
  return asking(app, "Rename", { fields }, ({ to }) => ["rename", name, to.trim(), kind]);
}

/**
 * @param {App} app
 * @param {string[]} inputs
 * @param {string[]} outputs
 */
function cut(app, inputs, outputs) {
  const hint = "One tensor a line. Leave it empty to keep the model's own.";
  const fields = [
    { name: "from", label: "New inputs", value: inputs.join("\n"), lines: 3, hint },
    { name: "to", label: "New outputs", value: outputs.join("\n"), lines: 3, hint },
  ];
  const named = (/** @type {string} */ text) => (lines(text).length ? tensorNames(app, text) : null);
  return asking(app, "Cut out", { note: "Keeps what lies between these tensors.", fields }, ({ from, to }) => [
    "cut",
    named(from),
    named(to),
  ]);
}

/** @type {Field[]} */
export const NEW_NODE = [
  { name: "op", label: "Op", hint: "Such as Relu, Clip or Transpose" },
  {
    name: "inputs",
    label: "Further inputs",
    lines: 2,
    hint: `One a line: a tensor's name, a number, a [list], or ${NO_INPUT} to skip an optional input`,
  },
  { name: "attributes", label: "Attributes", lines: 2, hint: "One a line, as name=value" },
];

/** @param {...import("../dom.js").Leaf} buttons */
const edits = (...buttons) => section("Edit", actions(...buttons));

/**
 * @param {App} app
 * @param {NodeData} node
 * @param {{settable: Settable[], expandable: boolean, operands: string[], passable: [number, string][]}} answer
 */
export function nodeEdits(app, { id, op }, { settable, expandable, operands, passable }) {
  const [first] = settable;
  /** @param {ReturnType<typeof openForm>} form */
  const followChoice = ({ controls: [menu, value], element }) =>
    menu.addEventListener("change", () => {
      const chosen = settable.find(({ name }) => name === menu.value);
      value.value = chosen?.value ?? "";
      element.querySelector("small")?.replaceChildren(chosen?.about ?? "");
    });
  const attributeForm = first && {
    fields: [
      {
        name: "name",
        label: "Attribute",
        options: settable.map(({ name }) => name),
        value: first.name,
        hint: first.about || " ",
      },
      {
        name: "value",
        label: "Value",
        value: first.value,
        hint: "A list takes commas. Leave it empty to remove the attribute.",
      },
    ],
    onOpen: followChoice,
  };
  const listed = operands.map((name) => name || NO_INPUT).join("\n");
  const replacement = [
    { ...NEW_NODE[0], value: op },
    { ...NEW_NODE[1], label: "Inputs", lines: 3, value: listed },
    NEW_NODE[2],
  ];
  /** @type {Field} */
  const passedOn = {
    name: "input",
    label: "Input to hand on",
    options: passable.map(([position, name]) => [String(position), name]),
    hint: "What read this node will read that tensor instead.",
  };
  const buttons = actions(
    first &&
      asking(app, "Set an attribute", attributeForm, ({ name, value }) => [
        "set_attribute",
        id,
        name,
        value.trim() || null,
      ]),
    rename(app, id, "node"),
    asking(app, "Replace", { fields: replacement }, (values) => [
      "replace",
      id,
      values.op.trim(),
      values.inputs === listed ? operands : operandsIn(app, values.inputs),
      attributes(values.attributes),
    ]),
    passable.length > 1
      ? asking(app, "Bypass", { fields: [passedOn] }, ({ input }) => ["bypass", id, Number(input)])
      : direct(app, "Bypass", ["bypass", id]),
    direct(app, "Delete", ["delete", [id]]),
    expandable && direct(app, "Expand into its parts", ["expand", [id]]),
  );
  return section("Edit", buttons, h("small", {}, "Shift + click more nodes to fuse them, or to find all like them."));
}

/**
 * @param {App} app
 * @param {NodeData[]} nodes
 */
export function selectionEdits(app, nodes) {
  const { view } = app.state;
  if (view.diff || view.inFunction) return null;
  const ids = nodes.flatMap(({ id, members, tensor }) => members ?? (tensor === undefined ? [id] : []));
  const names = (/** @type {Port[]} */ ports) =>
    new Set(ports.filter((port) => port[3] === undefined).map((port) => port[1]));
  const [read, made] = [names(nodes.flatMap(({ ins = [] }) => ins)), names(nodes.flatMap(({ outs = [] }) => outs))];
  // Nodes that are not neighbours mark the two ends of a stretch, and what lies between them is kept too.
  const selected = new Set(nodes.map(({ id }) => id));
  const isEnd = (/** @type {NodeData} */ { id }, /** @type {"up" | "down"} */ way) =>
    ![...app.scene.trace(id, way)].some((other) => other !== id && selected.has(other));
  const starts = names(nodes.filter((node) => isEnd(node, "up")).flatMap(({ ins = [] }) => ins));
  const ends = names(nodes.filter((node) => isEnd(node, "down")).flatMap(({ outs = [] }) => outs));
  return edits(
    findAllButton(app, ids),
    asking(app, "Fuse into a function", { fields: [{ name: "name", label: "Function name" }] }, ({ name }) => [
      "fuse",
      ids,
      name.trim(),
    ]),
    cut(
      app,
      [...starts].filter((name) => !made.has(name)),
      [...ends].filter((name) => !read.has(name)),
    ),
    direct(app, "Delete", ["delete", ids]),
  );
}

/**
 * @param {App} app
 * @param {string} name
 * @param {{isInput: boolean, isWeight: boolean, inMainGraph: boolean, outputs: string[], dims: string, otherInputs: [string, string][]}} answer
 */
export function tensorEdits(app, name, { isInput, isWeight, inMainGraph, outputs, dims, otherInputs }) {
  const isOutput = outputs.includes(name);
  const isInner = inMainGraph && !isInput && !isWeight;
  const value = [{ name: "value", label: "Value", hint: "A number, a [list] or the path of a .npy file" }];
  const others = otherInputs.map(([other, sizes]) => `${other}: [${sizes}]`);
  /** @type {Field[]} */
  const shape = [
    { name: "shape", label: "Shape", value: dims, hint: "A name makes a size dynamic, as in batch, 3, 224, 224" },
  ];
  if (others.length) {
    const hint = "Change those that share a size with it too.";
    shape.push({
      name: "others",
      label: "Other inputs",
      value: others.join("\n"),
      lines: Math.min(6, others.length + 1),
      hint,
    });
  }
  /** @type {(values: Record<string, string>) => Call} */
  const setShapes = (values) => {
    const changed = lines(values.others ?? "").filter((line) => !others.includes(line));
    return ["set_shape", { [name]: values.shape, ...Object.fromEntries(changed.map(namedShape)) }];
  };
  return edits(
    rename(app, name, "tensor"),
    isWeight &&
      asking(app, "Replace the values", { fields: value }, (values) => ["set_weight", name, literal(values.value)]),
    isInput && asking(app, "Set the shape", { fields: shape }, setShapes),
    isInput && asking(app, "Freeze", { fields: value }, (values) => ["freeze", name, literal(values.value)]),
    isInner && !isOutput && direct(app, "Expose as an output", ["expose", name]),
    isOutput &&
      outputs.length > 1 &&
      direct(app, "Remove this output", ["set_outputs", outputs.filter((other) => other !== name)]),
    isInner && !isOutput && direct(app, "End the model here", ["cut", null, [name]]),
    isInner && cut(app, isOutput ? [] : [name], isOutput ? [name] : []),
    asking(app, "Insert a node after it", { fields: NEW_NODE }, (values) => [
      "insert",
      name,
      values.op.trim(),
      operandsIn(app, values.inputs),
      attributes(values.attributes),
    ]),
  );
}

/**
 * @param {App} app
 * @param {{inputs: Port[], outputs: Port[], metadata: [string, string][]}} answer
 */
export function modelEdits(app, { inputs, outputs, metadata }) {
  /** @type {(side: string, ports: Port[]) => HTMLElement} */
  const arrange = (side, ports) => {
    const value = ports.map((port) => port[1]).join("\n");
    const fields = [
      { name: "names", label: "Names", value, lines: 6, hint: "One a line. Reorder them, or take lines out." },
    ];
    return asking(app, `Arrange the ${side}`, { fields }, ({ names }) => [`set_${side}`, tensorNames(app, names)]);
  };
  const entry = [
    { name: "key", label: "Key", suggestions: metadata.map(([key]) => key) },
    { name: "value", label: "Value", lines: 3, hint: "Leave it empty to remove the key." },
  ];
  const dimension = [
    { name: "from", label: "Dimension" },
    { name: "to", label: "New name" },
  ];
  return edits(
    arrange("inputs", inputs),
    arrange("outputs", outputs),
    cut(app, [], []),
    asking(app, "Rename a dimension", { fields: dimension }, ({ from, to }) => [
      "rename",
      from.trim(),
      to.trim(),
      "dimension",
    ]),
    asking(app, "Set metadata", { fields: entry }, ({ key, value }) => ["set_metadata", key.trim(), value || null]),
  );
}
