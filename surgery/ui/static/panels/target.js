// The toolbar's menu of targets, which also opens a target of the user's own.
import { choice } from "../controls.js";
import { setOption } from "../review.js";
import { openForm } from "./dialog.js";

/** @import { App } from "../app.js" */

const FROM_A_FILE = ""; // no target has this name

/** @param {App} app */
function askForFile(app) {
  openForm(app, {
    title: "A target of your own",
    note: 'A TOML file states what your chip takes, as in ops = ["Conv", "Relu"], max_rank = 4, opset = 13 and static = true.',
    fields: [{ name: "path", label: "File", hint: "A .toml file, relative to the notebook's folder" }],
    submit: "Use it",
    run: async ({ path }) => {
      const question = await app.kernel.request("set_option", { name: "target", value: path });
      // Steps would be lost, which is asked about once this form has closed.
      if (question) void setOption(app, "target", path);
    },
  });
}

/**
 * @param {App} app
 * @param {() => void} redraw puts the menu back, since a refused change leaves the state as it was
 */
export function targetMenu(app, redraw) {
  return choice("Target", [...app.state.targets, [FROM_A_FILE, "your own…"]], app.state.target, async (value) => {
    if (value === FROM_A_FILE) askForFile(app);
    else await setOption(app, "target", value);
    redraw();
  });
}
