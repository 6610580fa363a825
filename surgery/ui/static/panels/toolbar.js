// The bar across the top, and the offer to restore an earlier review.
import { button, choice, icon, iconButton } from "../controls.js";
import { count, enable, fill, h } from "../dom.js";
import { openHelp } from "../keys.js";
import { toggleFullScreen } from "../navigation.js";
import { setOpset, setOption, travel } from "../review.js";
import { openDialog } from "./dialog.js";
import { openExport } from "./export.js";
import { replayed } from "./history.js";

/** @import { App } from "../app.js" */

/** @param {App} app */
export function toolbar(app) {
  const [summary, settings] = [h("div", { class: "summary" }), h("div", { class: "settings" })];
  const undo = button("Undo", () => travel(app, "undo"), { icon: "undo", style: "quiet shrinks", hint: "Undo (u)" });
  const redo = button("Redo", () => travel(app, "redo"), {
    icon: "redo",
    style: "quiet shrinks",
    hint: "Redo (Shift U)",
  });
  const save = button("Export", () => openExport(app), { icon: "export", style: "primary", hint: "Export (e)" });

  const draw = () => {
    const { name, ops, opset, opsets, target, targets, comparing } = app.state;
    const [before, now] = ops.map((number) => number.toLocaleString("en"));
    fill(
      summary,
      button(name, () => app.inspect({ type: "model" }), { style: "quiet name", name: `About ${name}` }),
      h("span", { class: "ops" }, before !== now && `${before} → `, h("b", {}, now), " ops"),
    );
    if (comparing) return;
    // A refused change leaves the state as it was, so the menu has to be put back.
    const chooseOpset = (/** @type {string} */ value) => setOpset(app, Number(value)).then(draw);
    const chooseTarget = (/** @type {string} */ value) => setOption(app, "target", value).then(draw);
    fill(
      settings,
      h("label", {}, h("span", {}, "opset"), choice("Opset", opsets, opset, chooseOpset)),
      h("label", {}, h("span", {}, "target"), choice("Target", targets, target, chooseTarget)),
    );
    enable(undo, app.state.canUndo);
    enable(redo, app.state.canRedo);
  };
  app.on(["state"], draw);

  return h(
    "div",
    { class: "toolbar" },
    summary,
    settings,
    !app.state.comparing && [undo, redo],
    iconButton("help", "Help", () => openHelp(app), "?"),
    iconButton("full", "Full screen", () => toggleFullScreen(app), "Shift F"),
    !app.state.comparing && save,
  );
}

/** @param {App} app */
export function restoreOffer(app) {
  const element = h("div", { class: "offer", role: "status" });
  const answer = async (/** @type {boolean} */ accept) => {
    const outcome = (await app.decide("resume", "resume", { accept }, "Restoring"))?.result;
    if (outcome?.problems.length) openDialog(app, "Restored in part").show(replayed(outcome));
    else if (outcome) app.notices.say(`Restored ${count(outcome.steps, "step")}`);
  };
  app.on(["state"], () =>
    fill(
      element,
      app.state.restorable && [
        icon("info"),
        h("span", {}, app.state.restorable),
        button("Restore them", () => answer(true), { style: "small primary" }),
        button("Start afresh", () => answer(false), { style: "small" }),
      ],
    ),
  );
  return element;
}
