// Hand edits on what is selected. Each is one call on the Editor, which refuses what it cannot show to be valid.
import { button, section } from "../controls.js";
import { h } from "../dom.js";
import { sentence } from "../notices.js";
import { travel } from "../review.js";
import { openForm } from "./dialog.js";

/** @import { App } from "../app.js" */
/** @import { Field } from "./dialog.js" */
/** @typedef {[string, ...unknown[]]} Call the Editor's method and its arguments */
/** @typedef {{name: string, value: string, about: string}} Settable */

/** @param {string} text */
const lines = (text) => text.split("\n").filter((line) => line.trim());

/** @param {string} text lines of name=value */
function attributes(text) {
  return Object.fromEntries(
    lines(text).map((line) => {
      const at = line.indexOf("=");
      if (at < 0) throw new Error(`"${line}" is not an attribute. Write it as name=value.`);
      return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
    }),
  );
}

/**
 * A number or a list where the text is one, and otherwise the text: a tensor's name or a file.
 * @param {string} text
 */
function literal(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text.trim();
  }
}

/**
 * @param {App} app
 * @param {Call} call
 */
async function perform(app, [call, ...args]) {
  const step = await app.kernel.request("edit", { call, arguments: args }, { label: "Editing" });
  const [made] = app.scene.find(step.nodes);
  if (!app.inspected && made) app.inspect({ type: "nodes", ids: [made.data.id] });
  const text = `${step.title}${step.detail && `: ${step.detail}`}${step.exact ? "" : ". This changes results."}`;
  app.notices.say(text, ["Take it back", () => travel(app, "undo")]);
}

/**
 * @param {App} app
 * @param {string} label
 * @param {Call} call
 */
function direct(app, label, call) {
  const run = () => perform(app, call).catch((error) => app.notices.error(sentence(error)));
  return button(label, run, { style: "small", once: true });
}

/**
 * @param {App} app
 * @param {string} label
 * @param {{note?: string, fields: Field[], onOpen?: (form: ReturnType<typeof openForm>) => void}} form
 * @param {(values: Record<string, string>) => Call} toCall
 */
function asking(app, label, { note, fields, onOpen }, toCall) {
  const open = () => {
    const form = openForm(app, {
      title: label,
      note,
      fields,
      submit: "Apply",
      run: async (values) => perform(app, toCall(values)),
    });
    onOpen?.(form);
  };
  return button(`${label}…`, open, { style: "small", name: label });
}

/**
 * @param {App} app
 * @param {string} name
 * @param {"node" | "tensor"} kind
 */
function rename(app, name, kind) {
  const fields = [{ name: "to", label: "New name", value: name }];
  return asking(app, "Rename", { fields }, ({ to }) => ["rename", name, to, kind]);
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
  const named = (/** @type {string} */ text) => (lines(text).length ? lines(text) : null);
  return asking(app, "Cut out", { note: "Keeps what lies between these tensors.", fields }, ({ from, to }) => [
    "cut",
    named(from),
    named(to),
  ]);
}

/** @type {Record<string, boolean | null>} the choices for `follow` in `set_shape` */
const FOLLOW = { Ask: null, "Follow the new size (follow=True)": true, "Keep them (follow=False)": false };

/** @type {Field[]} */
const NEW_NODE = [
  { name: "op", label: "Op", hint: "Such as Relu, Clip or Transpose" },
  { name: "inputs", label: "Further inputs", lines: 2, hint: "One a line: a tensor's name, a number or a [list]" },
  { name: "attributes", label: "Attributes", lines: 2, hint: "One a line, as name=value" },
];

/** @param {...import("../dom.js").Leaf} buttons */
const edits = (...buttons) => section("Edit", h("div", { class: "actions" }, buttons));

/**
 * @param {App} app
 * @param {NodeData} node
 * @param {{settable: Settable[], expandable: boolean}} answer
 */
export function nodeEdits(app, { id, op, ins = [] }, { settable, expandable }) {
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
  const replacement = [
    { ...NEW_NODE[0], value: op },
    { ...NEW_NODE[1], label: "Inputs", lines: 3, value: ins.map((port) => port[1]).join("\n") },
    NEW_NODE[2],
  ];
  const known = new Set(ins.map((port) => port[1]));
  return edits(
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
      lines(values.inputs).map((line) => (known.has(line) ? line : operand(app, line))),
      attributes(values.attributes),
    ]),
    direct(app, "Bypass", ["bypass", id]),
    direct(app, "Delete", ["delete", [id]]),
    expandable && direct(app, "Expand into its parts", ["expand", [id]]),
  );
}

/**
 * Exporters do name tensors 123, so a tensor wins over a number.
 * @param {App} app
 * @param {string} text
 */
function operand(app, text) {
  return app.scene.tensor(text.trim()).port ? text.trim() : literal(text);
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
 * @param {{isInput: boolean, isWeight: boolean, inMainGraph: boolean, outputs: string[], dims: string}} answer
 */
export function tensorEdits(app, name, { isInput, isWeight, inMainGraph, outputs, dims }) {
  const isOutput = outputs.includes(name);
  const isInner = inMainGraph && !isInput && !isWeight;
  const value = [{ name: "value", label: "Value", hint: "A number, a [list] or the path of a .npy file" }];
  const shape = [
    { name: "shape", label: "Shape", value: dims, hint: "A name makes a size dynamic, as in batch, 3, 224, 224" },
    {
      name: "follow",
      label: "Numbers that may be the old size",
      options: Object.keys(FOLLOW),
      value: "Ask",
      hint: "Such as a Slice up to the old length, or a Resize to the old picture",
    },
  ];
  return edits(
    rename(app, name, "tensor"),
    isWeight &&
      asking(app, "Replace the values", { fields: value }, (values) => ["set_weight", name, literal(values.value)]),
    isInput &&
      asking(app, "Set the shape", { fields: shape }, (values) => [
        "set_shape",
        name,
        values.shape,
        FOLLOW[values.follow],
      ]),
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
      lines(values.inputs).map((line) => operand(app, line)),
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
    return asking(app, `Arrange the ${side}`, { fields }, ({ names }) => [`set_${side}`, lines(names)]);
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
    asking(app, "Set metadata", { fields: entry }, ({ key, value }) => ["set_metadata", key, value || null]),
  );
}
