// The steps taken so far, and the recipe that they make.
import { button, callout, iconButton, link } from "../controls.js";
import { count, download, fill, h } from "../dom.js";
import { undoStep } from "../review.js";
import { openDialog } from "./dialog.js";
import { runInDialog } from "./job.js";
import { place, tail } from "./proposals.js";

/** @import { App } from "../app.js" */

const PAGE = 100;

/** @param {App} app */
async function showScript(app) {
  const answer = await app.act("script", {}, "Writing the script");
  if (!answer) return;
  const dialog = openDialog(app, "This review as Python", { wide: true });
  const code = h("textarea", { class: "code", rows: 14, readonly: true, "aria-label": "Python script" }, answer.result);
  const copy = async () => {
    code.select();
    // A page served over plain HTTP has no clipboard API.
    await (navigator.clipboard?.writeText(answer.result) ?? Promise.reject()).catch(() => document.execCommand("copy"));
    dialog.close();
    app.notices.say("Copied the script");
  };
  const save = () => download(new Blob([answer.result], { type: "text/x-python" }), "surgery_review.py");
  dialog.show(code, [button("Download", save), button("Copy", copy, { style: "primary" })]);
}

/** @param {App} app */
function askForRecipe(app) {
  runInDialog(app, {
    title: "Replay a recipe",
    note: "Each step is found by structure, so a recipe also fits a retrained export of the same network.",
    fields: [
      { name: "path", label: "Recipe file", hint: "The .recipe.json of an export, relative to the notebook's folder" },
      { name: "partial", label: "Go on without the steps that cannot be found", value: false },
    ],
    submit: "Replay",
    action: "replay",
    draw: replayed,
  });
}

/** @param {{steps: number, problems: string[]}} outcome */
export function replayed({ steps, problems }) {
  const leftOut = problems.map((problem) => callout("warning", "Left out", h("small", {}, problem)));
  return [callout("pass", `Replayed ${count(steps, "step")}`), ...leftOut];
}

/** @param {App} app */
export function historyTab(app) {
  const list = h("div", { class: "scroll" });
  let limit = PAGE;

  /** @type {(step: Step, at: number) => HTMLElement} */
  const row = (step, at) =>
    h(
      "div",
      { class: "step" },
      h(
        "button",
        {
          type: "button",
          class: "row",
          "aria-current": app.inspected?.type === "step" && app.inspected.id === step.id ? "true" : null,
          onclick: () => app.inspect({ type: "step", id: step.id }),
        },
        h("span", { class: "main" }, h("span", { class: "muted" }, `${at + 1}. `), !step.exact && "≈ ", step.title),
        tail(step.detail || place(step.id)),
      ),
      iconButton("undo", `Take back step ${at + 1}`, (event) => event.detail > 1 || undoStep(app, step)),
    );

  const draw = () => {
    if (app.tab !== "History") return;
    const { steps } = app.state;
    const first = Math.max(0, steps.length - limit);
    const rows = steps.slice(first).map((step, at) => row(step, first + at));
    fill(
      list,
      !steps.length &&
        h("p", { class: "empty" }, "Approvals and edits appear here. Any one of them can be taken back."),
      rows.reverse(),
      first > 0 && link(`Show more of the ${steps.length}`, () => ((limit += PAGE), draw())),
    );
  };
  app.on(["selection", "tab"], draw);

  const buttons = [
    button("Copy as Python", () => showScript(app)),
    button("Replay…", () => askForRecipe(app), { name: "Replay a recipe" }),
  ];
  return h("div", { class: "pane" }, list, h("div", { class: "pane-footer" }, buttons));
}
