// The bar across the top.
import { button, choice, iconButton } from "../controls.js";
import { enable, fill, h } from "../dom.js";
import { openHelp } from "../keys.js";
import { toggleFullScreen } from "../navigation.js";
import { setOpset, travel } from "../review.js";
import { openExport } from "./export.js";
import { openAnother } from "./open.js";
import { targetMenu } from "./target.js";

/** @import { App } from "../app.js" */

/** @param {App} app */
export function toolbar(app) {
  const [summary, settings] = [h("div", { class: "summary" }), h("div", { class: "settings" })];
  const undo = button("Undo", () => travel(app, "undo"), { icon: "undo", style: "quiet shrinks" });
  const redo = button("Redo", () => travel(app, "redo"), { icon: "redo", style: "quiet shrinks" });
  const save = button("Export", () => openExport(app), { icon: "export", style: "primary", hint: "Export (e)" });

  const draw = () => {
    const { name, ops, opset, opsets, comparing } = app.state;
    const [before, now] = ops.map((number) => number.toLocaleString("en"));
    fill(
      summary,
      button(name, () => app.inspect({ type: "model" }), { style: "quiet name", name: `About ${name}` }),
      h("span", { class: "ops" }, before !== now && `${before} → `, h("b", {}, now), " ops"),
    );
    if (comparing) return;
    // A refused change leaves the state as it was, so the menu has to be put back.
    const chooseOpset = (/** @type {string} */ value) => setOpset(app, Number(value)).then(draw);
    fill(
      settings,
      h("label", {}, h("span", {}, "opset"), choice("Opset", opsets, opset, chooseOpset)),
      h("label", {}, h("span", {}, "target"), targetMenu(app, draw)),
    );
    enable(undo, app.state.undo !== null);
    enable(redo, app.state.redo !== null);
    undo.title = `Undo ${app.state.undo ?? ""} (u)`;
    redo.title = `Redo ${app.state.redo ?? ""} (Shift U)`;
  };
  app.on(["state"], draw);

  return h(
    "div",
    { class: "toolbar" },
    !app.state.comparing &&
      button("Open", () => openAnother(app), { icon: "folder", style: "quiet shrinks", name: "Open a model" }),
    summary,
    settings,
    !app.state.comparing && [undo, redo],
    iconButton("help", "Help", () => openHelp(app), "?"),
    iconButton("full", "Full screen", () => toggleFullScreen(app), "Shift F"),
    !app.state.comparing && save,
  );
}
