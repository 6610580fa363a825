// The edits that add to a model: what comes before an input and after an output, new nodes, and a second model.
import { button, section } from "../controls.js";
import { h } from "../dom.js";
import { openForm } from "./dialog.js";
import { NEW_NODE, attributes, operandsIn, perform, tensorNames } from "./edits.js";

/** @import { App } from "../app.js" */
/** @typedef {Record<string, any>} Values */
/** @typedef {import("./dialog.js").Field & {when?: (values: Values) => boolean}} Field named as the edit's argument */

const TYPES = ["float32", "float16", "float64", "uint8", "int8", "int32", "int64", "bool"];

/** @type {(none: string, options: (string | [string, string])[]) => (string | [string, string])[]} */
const optional = (none, options) => [["", none], ...options];
/** @type {(name: string, ...choices: string[]) => (values: Values) => boolean} */
const is =
  (name, ...choices) =>
  (values) =>
    choices.includes(values[name]);

/** @type {Field[]} */
const PREPROCESS = [
  { name: "dtype", label: "Type", options: optional("As it is", TYPES), narrow: true },
  { name: "layout", label: "Layout", options: optional("As it is", ["NCHW", "NHWC", "CHW", "HWC"]), narrow: true },
  { name: "resize", label: "Resize", options: optional("None", ["stretch", "letterbox", "crop"]), narrow: true },
  {
    name: "size",
    label: "Size",
    hint: "Height x width, unless the model fixes it",
    narrow: true,
    when: ({ resize }) => resize !== "",
  },
  {
    name: "fill",
    label: "Fill",
    hint: "The border's value, such as 114",
    narrow: true,
    when: is("resize", "letterbox"),
  },
  { name: "crop_fraction", label: "Crop fraction", hint: "Such as 224/256", narrow: true, when: is("resize", "crop") },
  { name: "antialias", label: "Antialias", value: true, when: ({ resize }) => resize !== "" },
  { name: "scale", label: "Scale", hint: "Such as 1/255", narrow: true },
  { name: "mean", label: "Mean", hint: "One number, or one for each channel", narrow: true },
  { name: "std", label: "Std", hint: "Both in the model's own channel order", narrow: true },
  { name: "swap_channels", label: "Swap red and blue", value: false },
];

const isNms = is("kind", "nms");
/** @type {Field[]} */
const POSTPROCESS = [
  {
    name: "kind",
    label: "Kind",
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
  { name: "score_threshold", label: "Score threshold", value: 0.25, narrow: true, when: isNms },
  { name: "iou_threshold", label: "IoU threshold", value: 0.45, narrow: true, when: isNms },
  { name: "max_boxes", label: "Most boxes", value: 300, narrow: true, when: isNms },
  { name: "box_format", label: "Box format", options: ["cxcywh", "xyxy"], narrow: true, when: isNms },
  { name: "objectness", label: "Objectness", options: optional("Detect", ["yes", "no"]), narrow: true, when: isNms },
  { name: "box_axis", label: "Box axis", options: optional("Detect", ["1", "2"]), narrow: true, when: isNms },
  { name: "scores", label: "Scores", hint: "Only if they are an output of their own", when: isNms },
  { name: "per_class", label: "Suppress each class on its own", value: true, when: isNms },
];

/**
 * A button that opens a form. The edit gets only the fields that are on show and filled in.
 * @param {App} app
 * @param {string} title
 * @param {{note?: string, fields: Field[]}} form
 * @param {(values: Values) => Promise<unknown>} run
 */
function formButton(app, title, { note, fields }, run) {
  const open = () => {
    const given = (/** @type {Values} */ values) =>
      fields
        .filter(({ when }) => when?.(values) ?? true)
        .map(({ name, lines }) => [
          name,
          typeof values[name] === "string" && !lines ? values[name].trim() : values[name],
        ])
        .filter(([, value]) => value !== "");
    const form = openForm(app, {
      title,
      note,
      fields,
      submit: "Apply",
      run: (all) => run(Object.fromEntries(given(all))),
    });
    const showThoseThatApply = () =>
      fields.forEach(({ when }, at) =>
        form.element.children[at].toggleAttribute("hidden", when?.(form.values()) === false),
      );
    form.element.addEventListener("change", showThoseThatApply);
    showThoseThatApply();
  };
  return button(`${title}…`, open, { style: "small", name: title });
}

/** @param {...import("../dom.js").Leaf} buttons */
const building = (...buttons) => section("Build", h("div", { class: "actions" }, buttons));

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
  return formButton(app, "Add a node", { note, fields }, (values) => {
    const outputs = tensorNames(app, values.outputs ?? "");
    const operands = operandsIn(app, values.inputs ?? "");
    return perform(app, [
      "add",
      values.op ?? "",
      operands,
      attributes(values.attributes ?? ""),
      outputs.length ? outputs : null,
    ]);
  });
}

/**
 * @param {App} app
 * @param {string} name
 * @param {{isInput: boolean, outputs: string[]}} answer
 */
export function tensorBuilding(app, name, { isInput, outputs }) {
  const isOutput = outputs.includes(name);
  const before = {
    note: "Say what the caller will send. The model then gets (x · scale − mean) / std of it.",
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
    isInput && formButton(app, "Preprocess", before, (values) => perform(app, ["preprocess", name], values)),
    isOutput &&
      formButton(app, "Postprocess", { fields: POSTPROCESS }, ({ kind, objectness, ...options }) =>
        perform(
          app,
          ["postprocess", name, kind],
          objectness ? { ...options, objectness: objectness === "yes" } : options,
        ),
      ),
    (isInput || isOutput) &&
      formButton(app, "Set the type", type, ({ dtype }) => perform(app, ["set_type", name, dtype])),
    addNode(app, name),
    formButton(app, "Rewire", rewiring, ({ to = "", readers = "" }) =>
      perform(app, ["rewire", name, to, readers.trim() ? tensorNames(app, readers) : null]),
    ),
  );
}

/** @param {string} text lines such as `logits -> scores` */
function links(text) {
  /** @type {Map<string, string[]>} */
  const fed = new Map();
  for (const line of text.split("\n").filter((line) => line.trim())) {
    const [from, to, ...more] = line.split(/->|→/).map((name) => name.trim());
    if (!from || !to || more.length) throw new Error(`"${line}" is not a link. Write it as output -> input.`);
    fed.set(from, [...(fed.get(from) ?? []), to]);
  }
  return fed.size ? Object.fromEntries(fed) : null;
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
  const widen = () => perform(app, ["to_fp32"]).catch((error) => app.notices.error(error));
  return building(
    formButton(app, "Add an input", { fields: input }, ({ name = "", dtype, shape = "" }) =>
      perform(app, ["add_input", name, dtype, shape]),
    ),
    addNode(app, ""),
    formButton(app, "Join a model after it", { fields: second }, (values) =>
      perform(app, ["join", values.path ?? "", links(values.links ?? "")]),
    ),
    button("Convert to float32", widen, { style: "small", once: true }),
  );
}
