// The edits that add to a model: what comes before an input and after an output, new nodes, and a second model.
import { actions, section } from "../controls.js";
import { NEW_NODE } from "./edits.js";
import { asking, direct } from "./perform.js";
import { NORMALISING, RESIZING } from "./pictures.js";
import { attributes, filledIn, lines, links, operandsIn, tensorNames } from "./typed.js";

/** @import { App } from "../app.js" */
/** @import { Field } from "./dialog.js" */
/** @typedef {Record<string, any>} Values */

const TYPES = ["float32", "float16", "float64", "uint8", "int8", "int32", "int64", "bool"];

/** @type {(none: string, options: (string | [string, string])[]) => (string | [string, string])[]} */
const optional = (none, options) => [["", none], ...options];
/** @type {(name: string, ...choices: string[]) => (values: Values) => boolean} */
const is =
  (name, ...choices) =>
  (values) =>
    choices.includes(values[name]);

/** @type {Field[]} Each is named as the edit's argument. */
const PREPROCESS = [
  { name: "dtype", label: "Type", options: optional("As it is", TYPES) },
  { name: "layout", label: "Layout", options: optional("As it is", ["NCHW", "NHWC", "CHW", "HWC"]) },
  ...RESIZING,
  {
    name: "fill",
    label: "Fill",
    hint: "The border's value, such as 114",
    width: "third",
    when: is("resize", "letterbox"),
  },
  { name: "antialias", label: "Antialias", value: true, when: ({ resize }) => resize !== "" },
  { name: "swap_channels", label: "Swap red and blue", value: false },
  ...NORMALISING,
];

const isNms = is("kind", "nms");
/** @type {Field[]} */
const POSTPROCESS = [
  {
    name: "kind",
    label: "Kind",
    width: "whole",
    options: [
      ["softmax", "Softmax"],
      ["top-k", "Top k"],
      ["nms", "Non-maximum suppression"],
      ["mean-pool", "Mean of the tokens"],
      ["last-token", "Last token"],
      ["l2-normalize", "L2 normalisation"],
    ],
  },
  {
    name: "axis",
    label: "Axis",
    hint: "Leave it empty for the usual one.",
    when: is("kind", "softmax", "top-k", "l2-normalize"),
  },
  { name: "k", label: "k", value: 5, when: is("kind", "top-k") },
  { name: "softmax", label: "Take the softmax first", value: false, when: is("kind", "top-k") },
  {
    name: "mask",
    label: "Mask",
    hint: "The input that marks real tokens",
    when: is("kind", "mean-pool", "last-token"),
  },
  { name: "score_threshold", label: "Score threshold", value: 0.25, width: "third", when: isNms },
  { name: "iou_threshold", label: "IoU threshold", value: 0.45, width: "third", when: isNms },
  { name: "max_boxes", label: "Most boxes", value: 300, width: "third", when: isNms },
  { name: "box_format", label: "Box format", options: ["cxcywh", "xyxy"], width: "third", when: isNms },
  { name: "objectness", label: "Objectness", options: optional("Detect", ["yes", "no"]), width: "third", when: isNms },
  { name: "box_axis", label: "Box axis", options: optional("Detect", ["1", "2"]), width: "third", when: isNms },
  { name: "scores", label: "Scores", hint: "Only if they are an output of their own", when: isNms },
  { name: "per_class", label: "Suppress each class on its own", value: true, when: isNms },
];

/** @param {...import("../dom.js").Leaf} buttons */
const building = (...buttons) => section("Build", actions(...buttons));

/**
 * @param {App} app
 * @param {string} firstInput
 */
function addNode(app, firstInput) {
  const fields = [
    NEW_NODE[0],
    { ...NEW_NODE[1], label: "Inputs", value: firstInput, lines: 3 },
    NEW_NODE[2],
    {
      name: "outputs",
      label: "Names of its results",
      lines: 2,
      hint: "One a line. Leave it empty to have them named.",
    },
  ];
  const note = "Nothing reads the new node until you rewire a tensor to its result, or expose that.";
  return asking(app, "Add a node", { note, fields }, (values) => [
    "add",
    values.op.trim(),
    operandsIn(app, values.inputs),
    attributes(values.attributes),
    lines(values.outputs).length ? tensorNames(app, values.outputs) : null,
  ]);
}

/**
 * @param {App} app
 * @param {string} name of the tensor after which the model is parted
 */
function split(app, name) {
  const note =
    "Whatever else crosses the cut, such as a skip connection, becomes an output of the front and an input of the back. " +
    "For both halves, export one, undo, and split again.";
  /** @type {Field} */
  const half = {
    name: "half",
    label: "Keep",
    options: [
      ["0", "The front: the ops that this tensor needs"],
      ["1", "The back: all the others"],
    ],
  };
  return asking(app, "Split here", { note, fields: [half] }, async (values) => {
    const cuts = await app.kernel.request("halves", { name });
    return { call: ["cut"], keywords: cuts[values.half] };
  });
}

/**
 * @param {App} app
 * @param {string} name
 * @param {{isInput: boolean, isWeight: boolean, inMainGraph: boolean, outputs: string[]}} answer
 */
export function tensorBuilding(app, name, { isInput, isWeight, inMainGraph, outputs }) {
  const isOutput = outputs.includes(name);
  const before = {
    note: "Say what the caller will send. The model then gets (value × scale − mean) / deviation of it.",
    fields: PREPROCESS,
  };
  const rewiring = {
    fields: [
      { name: "to", label: "Tensor to read instead" },
      {
        name: "readers",
        label: "Only in these nodes",
        lines: 2,
        hint: "One a line. Leave it empty for all its readers.",
      },
    ],
  };
  const type = {
    note: "A Cast keeps the rest of the model as it is.",
    fields: [{ name: "dtype", label: "Type", options: TYPES }],
  };
  return building(
    isInput &&
      asking(app, "Preprocess", before, (values) => ({
        call: ["preprocess", name],
        keywords: filledIn({ ...values, convention: "" }),
      })),
    isOutput &&
      asking(app, "Postprocess", { fields: POSTPROCESS }, ({ kind, objectness, ...options }) => ({
        call: ["postprocess", name, kind],
        keywords: filledIn({ ...options, objectness: objectness ? objectness === "yes" : "" }),
      })),
    (isInput || isOutput) && asking(app, "Set the type", type, ({ dtype }) => ["set_type", name, dtype]),
    addNode(app, name),
    inMainGraph && !isInput && !isOutput && !isWeight && split(app, name),
    asking(app, "Rewire", rewiring, ({ to, readers }) => [
      "rewire",
      name,
      tensorNames(app, to)[0] ?? "",
      lines(readers).length ? tensorNames(app, readers) : null,
    ]),
  );
}

/** @param {App} app */
export function modelBuilding(app) {
  const input = [
    { name: "name", label: "Name" },
    { name: "dtype", label: "Type", options: TYPES },
    { name: "shape", label: "Shape", hint: "Such as batch, 3, 224, 224. Leave it empty for a scalar." },
  ];
  const second = [
    { name: "path", label: "Second model", hint: "An .onnx file, relative to the notebook's folder" },
    {
      name: "links",
      label: "Links",
      lines: 3,
      hint: "One a line, as output -> input. Leave it empty to link equal names.",
    },
  ];
  return building(
    asking(app, "Add an input", { fields: input }, ({ name, dtype, shape }) => [
      "add_input",
      name.trim(),
      dtype,
      shape.trim(),
    ]),
    addNode(app, ""),
    asking(app, "Join a model after it", { fields: second }, (values) => [
      "join",
      values.path.trim(),
      links(values.links),
    ]),
    direct(app, "Convert to float32", ["to_fp32"]),
  );
}
