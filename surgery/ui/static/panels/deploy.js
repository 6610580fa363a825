// Getting the model ready for where it will run: target, precision, shapes, strategy and latency.
import { actions, button, callout, choice, facts, link, section, table } from "../controls.js";
import { count, fill, h } from "../dom.js";
import { setOption } from "../review.js";
import { openForm } from "./dialog.js";
import { runInDialog } from "./job.js";
import { later } from "./later.js";
import { paged } from "./paged.js";
import { quantizeButton } from "./quantize.js";

/** @import { App } from "../app.js" */
/** @typedef {{name: string, type: string, points: string[]}} DynamicInput */

/** A list starts short, so that the sections below it stay in reach. */
const FIRST_ROWS = 4;
const POINTS = ["min", "opt", "max"];

/** @param {string} text */
const printed = (text) => h("div", { class: "code printed" }, text);

/**
 * Marked nodes, with those that share a reason on one row.
 * @param {App} app
 * @param {Mark["kind"][]} kinds
 */
function markList(app, kinds) {
  /** @type {Map<string, Mark[]>} */
  const byReason = new Map();
  const keyOf = (/** @type {Mark} */ { op, text }) => op + text;
  for (const mark of app.state.marks.filter(({ kind }) => kinds.includes(kind)))
    byReason.set(keyOf(mark), [...(byReason.get(keyOf(mark)) ?? []), mark]);
  const row = (/** @type {Mark[]} */ marks) => {
    let visits = 0;
    const name = marks.length > 1 ? `${marks[0].op} ×${marks.length}` : marks[0].op;
    return h(
      "div",
      { class: "marked" },
      marks[0].node ? link(name, () => app.chooseNode(marks[visits++ % marks.length].node)) : h("b", {}, "The model"),
      h("small", {}, marks[0].text),
    );
  };
  return paged([...byReason.values()], row, { first: FIRST_ROWS });
}

/**
 * @param {App} app
 * @param {{title: string, summary: string, missing: string | null}} target
 */
function targetSection(app, { title, summary, missing }) {
  const blocked = app.state.marks.filter(({ kind }) => kind === "unsupported").length;
  return section(
    `Target: ${title}`,
    h("p", { class: "muted" }, summary),
    missing && callout("warning", "Not installed", h("div", { class: "code" }, missing)),
    blocked
      ? callout("fail", `${count(blocked, "obstacle")} to running it`)
      : callout("pass", null, "No node is known to be in its way."),
    markList(app, ["unsupported", "warning"]),
  );
}

/**
 * @param {App} app
 * @param {string} title of a step that was measured with another profile
 */
function outOfDateCallout(app, title) {
  const repeat = () =>
    runInDialog(app, {
      title: `${title}, measured again`,
      action: "measure_again",
      draw: (detail) => callout("note", detail),
    });
  return callout(
    "warning",
    `${title} is out of date`,
    h(
      "p",
      {},
      "It was measured before the profile changed. At the new shapes it may miss its budget, and Export would refuse it.",
    ),
    actions(button("Measure again", repeat, { style: "small" })),
  );
}

/**
 * @param {App} app
 * @param {{outOfDate: string[]}} answer
 */
function precisionSection(app, { outOfDate }) {
  const convert = () =>
    runInDialog(app, {
      title: "Convert to float16",
      note: "Runs the model to measure its ranges, and keeps in float32 what would overflow or lose too much.",
      fields: [
        {
          name: "budget",
          value: "0.02",
          label: "Error budget",
          hint: "The largest relative error of an output. Leave it empty to go by the ranges alone.",
        },
        { name: "keep_io_types", label: "Keep the types of the inputs and outputs", value: true },
        { name: "weights_only", label: "Halve only the stored weights", value: false },
      ],
      submit: "Convert",
      action: "to_fp16",
      draw: ({ detail, wide }) =>
        callout(
          "note",
          detail,
          h(
            "small",
            {},
            wide
              ? `The ${count(wide, "node")} kept in float32 are marked on the graph.`
              : "No node had to stay in float32.",
          ),
        ),
    });
  const wide = app.state.marks.filter(({ kind }) => kind === "wide").length;
  return section(
    "Precision",
    outOfDate.map((title) => outOfDateCallout(app, title)),
    actions(
      button("Convert to float16…", convert, { style: "small", name: "Convert to float16" }),
      quantizeButton(app),
    ),
    wide > 0 && h("p", { class: "muted" }, `${count(wide, "node")} kept in float32:`),
    markList(app, ["wide"]),
  );
}

/**
 * @param {App} app
 * @param {{inputs: DynamicInput[], ranges: string | null}} answer
 */
function shapesSection(app, { inputs, ranges }) {
  if (!inputs.length) return section("Shape profile", h("p", { class: "muted" }, "Every input has a fixed shape."));
  const edit = () =>
    openForm(app, {
      title: "Shape profile",
      note: "Write shapes as 1x3x640x640. Parity runs at all three points. An empty min or max takes the opt.",
      fields: inputs.flatMap(({ name, points }, input) =>
        POINTS.map((point, at) => ({
          name: `${input} ${point}`,
          label: `${name} ${point}`,
          value: points[at] ?? "",
          width: "third",
        })),
      ),
      submit: "Apply",
      run: (values) => {
        const shapes = inputs.map(({ name }, input) => [name, POINTS.map((point) => values[`${input} ${point}`])]);
        return app.kernel.request("set_profile", { shapes: Object.fromEntries(shapes) });
      },
    });
  const fromFeeds = () =>
    openForm(app, {
      title: "Take the profile from real feeds",
      fields: [{ name: "path", label: "Feeds", hint: "An .npz file, relative to the notebook's folder" }],
      submit: "Apply",
      run: (values) => app.kernel.request("profile_from", values),
    });
  const collect = () =>
    runInDialog(app, {
      title: "Collect shape ranges",
      action: "collect_ranges",
      draw: (number) => callout("pass", null, `The inspector now shows the range of ${count(number, "tensor")}.`),
    });
  const row = (/** @type {DynamicInput} */ { name, type, points }) =>
    h(
      "div",
      { class: "marked" },
      h("b", {}, name),
      points.length ? facts(POINTS.map((point, at) => [point, points[at]])) : h("div", { class: "type" }, type),
    );
  return section(
    "Shape profile",
    paged(inputs, row, { first: FIRST_ROWS }),
    ranges === "stale" && callout("warning", null, "The ranges were collected before the last change."),
    actions(
      button("Edit…", edit, { style: "small", name: "Edit the shape profile" }),
      button("From feeds…", fromFeeds, { style: "small", name: "Take the profile from feeds" }),
      button("Collect ranges", collect, { style: "small" }),
    ),
  );
}

/** @param {App} app */
function strategySection(app) {
  const note = "Groups give structure. They are faster only on a runtime that compiles functions.";
  const compare = () =>
    runInDialog(app, {
      title: "Compare the strategies",
      action: "compare_strategies",
      draw: (rows) => [table(rows), h("small", {}, note)],
    });
  /** @type {[string, string][]} */
  const strategies = [
    ["patterns", "Named patterns"],
    ["groups", "Patterns and groups"],
  ];
  const menu = choice("Strategy", strategies, app.state.strategy, async (value) => {
    await setOption(app, "strategy", value);
    menu.value = app.state.strategy;
  });
  return section(
    "Strategy",
    actions(menu, button("Compare", compare, { style: "small", name: "Compare the strategies" })),
  );
}

/** @param {{tables: {head: string[], rows: string[][]}[], note: string}} found */
const measured = ({ tables, note }) => [...tables.map((each) => table(each)), h("small", {}, note)];

/**
 * @param {App} app
 * @param {{tuningOutOfDate: boolean}} answer
 */
function latencySection(app, { tuningOutOfDate }) {
  const measure = () =>
    runInDialog(app, { title: "Latency, before and after", action: "bench", draw: measured, wide: true });
  const totals = () =>
    runInDialog(app, { title: "Time by op and by layer", action: "time_totals", draw: measured, wide: true });
  const tune = () =>
    runInDialog(app, {
      title: "Tune for latency",
      note: "Times the model with each family of rewrites on and off, and keeps the fastest choice that passes parity.",
      fields: [{ name: "budget", label: "Time budget in seconds", value: 60 }],
      submit: "Start",
      action: "tune",
      draw: printed,
      wide: true,
    });
  return section(
    "Latency",
    tuningOutOfDate && callout("warning", null, "The model was tuned before the profile changed. Tune it again."),
    actions(
      button("Measure", measure, { style: "small", name: "Measure latency" }),
      button("By node", () => app.chooseOverlay("latency"), { style: "small", name: "Show latency by node" }),
      button("Totals", totals, { style: "small", name: "Show time by op and by layer" }),
      button("Tune…", tune, { style: "small", name: "Tune" }),
    ),
  );
}

/** @param {App} app */
export function deployTab(app) {
  const body = h("div", { class: "scroll padded" });
  const draw = () => {
    if (app.tab !== "Deploy") return;
    const sections = (/** @type {any} */ answer) => [
      targetSection(app, answer),
      shapesSection(app, answer), // before the precision, which is measured at these shapes
      precisionSection(app, answer),
      strategySection(app),
      latencySection(app, answer),
    ];
    // What is there stays until the new answer comes, so that the panel does not blink.
    fill(body, later(app, ["deployment", {}], sections, [...(body.firstElementChild?.children ?? [])]));
  };
  app.on(["state", "tab"], draw);
  return h("div", { class: "pane" }, body);
}
