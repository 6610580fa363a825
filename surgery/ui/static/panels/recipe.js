// Carrying a review elsewhere: as a Python script, or by replaying a recipe.
import { button, callout } from "../controls.js";
import { count, download, h } from "../dom.js";
import { openDialog } from "./dialog.js";
import { runInDialog } from "./job.js";

/** @import { App } from "../app.js" */

/** @param {App} app */
export async function showScript(app) {
  const answer = await app.act("script", {}, "Writing the script");
  if (answer)
    showCode(app, { title: "This review as Python", noun: "script", file: "surgery_review.py", text: answer.result });
}

/**
 * Python to copy or download.
 * @param {App} app
 * @param {{title: string, noun: string, file: string, text: string}} code
 */
export function showCode(app, { title, noun, file, text }) {
  const dialog = openDialog(app, title, { wide: true });
  const code = h("textarea", { class: "code", rows: 14, readonly: true, "aria-label": `Python ${noun}` }, text);
  const copy = async () => {
    code.select();
    // A page served over plain HTTP has no clipboard API.
    await (navigator.clipboard?.writeText(text) ?? Promise.reject()).catch(() => document.execCommand("copy"));
    dialog.close();
    app.notices.say(`Copied the ${noun}`);
  };
  const save = () => download(new Blob([text], { type: "text/x-python" }), file);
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
