// The tabs on the left.
import { h } from "../dom.js";
import { deployTab } from "./deploy.js";
import { differencesTab } from "./differences.js";
import { historyTab } from "./history.js";
import { parityTab } from "./parity.js";
import { proposalsTab } from "./proposals.js";

/** @param {import("../app.js").App} app */
export function sidebar(app) {
  /** @type {Record<string, HTMLElement>} */
  const panes = app.state.comparing
    ? { Differences: differencesTab(app), Parity: parityTab(app) }
    : { Proposals: proposalsTab(app), History: historyTab(app), Parity: parityTab(app), Deploy: deployTab(app) };
  const names = Object.keys(panes);
  app.tab = names[0];
  const tabs = names.map((name, at) => {
    const onkeydown = (/** @type {KeyboardEvent} */ event) => {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!by) return;
      event.preventDefault();
      const next = tabs[(at + by + names.length) % names.length];
      next.focus({ preventScroll: true });
      next.click();
    };
    return h("button", { type: "button", role: "tab", onclick: () => app.showTab(name), onkeydown }, name);
  });
  for (const [name, pane] of Object.entries(panes)) Object.assign(pane, { role: "tabpanel", ariaLabel: name });

  const draw = () =>
    names.forEach((name, at) => {
      const isShown = name === app.tab;
      panes[name].hidden = !isShown;
      Object.assign(tabs[at], { ariaSelected: String(isShown), tabIndex: isShown ? 0 : -1 });
    });
  app.on(["tab"], draw);
  draw();
  return h("div", { class: "sidebar" }, h("div", { class: "tabs", role: "tablist" }, tabs), Object.values(panes));
}
