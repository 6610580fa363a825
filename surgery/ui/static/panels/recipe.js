// Carrying a review elsewhere: as a Python script, or by replaying a recipe.
import { button, callout } from "../controls.js";
import { count, download, h } from "../dom.js";
import { openDialog } from "./dialog.js";
import { runInDialog } from "./job.js";

/** @import { App } from "../app.js" */

/** @param {App} app */
export async function showScript(app) {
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
export function askForRecipe(app) {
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
