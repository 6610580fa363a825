// Puts the workbench together. surgery/ui/bundle.py joins this and its imports into the one module that anywidget takes.
import { App } from "./app.js";
import { h, hasFocus } from "./dom.js";
import { onDrop } from "./drop.js";
import { attachKeys } from "./keys.js";
import { Kernel } from "./kernel.js";
import { stepThroughDifferences, toggleFullScreen } from "./navigation.js";
import { detailPanel } from "./panels/detail.js";
import { chooseInputs } from "./panels/feeds.js";
import { isModel, openAnother, startScreen } from "./panels/open.js";
import { restoreOffer } from "./panels/saved.js";
import { sidebar } from "./panels/sidebar.js";
import { stage } from "./panels/stage.js";
import { toolbar } from "./panels/toolbar.js";
import { resumeJobs } from "./resume.js";

/**
 * @param {WidgetModel} model
 * @param {HTMLElement} host
 * @param {AbortSignal} signal
 */
function showModel(model, host, signal) {
  const app = new App(model, signal);
  app.root.append(
    h("div", { class: "frame" }, toolbar(app), restoreOffer(app), sidebar(app), stage(app), detailPanel(app)),
  );
  attachKeys(app);
  // The notebook takes the focus for its cell on every press inside an output.
  app.root.addEventListener("click", () => {
    if (app.root.isConnected && !hasFocus(app.root)) app.root.focus({ preventScroll: true });
  });
  if (!app.state.comparing) onDrop(app.root, (files) => takeFiles(app, files));
  host.replaceChildren(app.root);
  app.start();
  resumeJobs(app);
  if (app.state.comparing) stepThroughDifferences(app, 1);
  return app;
}

/**
 * @param {App} app
 * @param {File[]} files that were dropped on the workbench
 */
function takeFiles(app, files) {
  if (files.some(isModel)) openAnother(app, files);
  else if (files.length) chooseInputs(app, { files });
}

/**
 * @param {WidgetModel} model
 * @param {HTMLElement} host
 * @param {AbortSignal} signal
 */
function showStart(model, host, signal) {
  const kernel = new Kernel(model, signal);
  const root = startScreen(kernel);
  host.replaceChildren(root);
  return { kernel, root };
}

/** @param {{model: WidgetModel, el: HTMLElement}} context */
export function render({ model, el }) {
  let lifetime = new AbortController();
  const show = () => {
    const shown = (model.get("_opened") ? showModel : showStart)(model, el, lifetime.signal);
    shown.kernel.onReplaced = () => {
      const [hadFocus, wasFull] = [hasFocus(shown.root), shown.root.classList.contains("full")];
      lifetime.abort();
      lifetime = new AbortController();
      const next = show();
      if (wasFull && next instanceof App) toggleFullScreen(next);
      if (hadFocus) next.root.focus({ preventScroll: true });
    };
    return shown;
  };
  el.classList.add("surgery-host");
  show();
  return () => lifetime.abort();
}
