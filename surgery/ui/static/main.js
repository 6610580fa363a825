// Puts the workbench together. surgery/ui/bundle.py joins this and its imports into the one module that anywidget takes.
import { App } from "./app.js";
import { h, hasFocus } from "./dom.js";
import { attachKeys } from "./keys.js";
import { stepThroughDifferences } from "./navigation.js";
import { detailPanel } from "./panels/detail.js";
import { restoreOffer } from "./panels/saved.js";
import { sidebar } from "./panels/sidebar.js";
import { stage } from "./panels/stage.js";
import { toolbar } from "./panels/toolbar.js";
import { resumeJobs } from "./resume.js";

/** @param {{model: WidgetModel, el: HTMLElement}} context */
export function render({ model, el }) {
  const lifetime = new AbortController();
  const app = new App(model, lifetime.signal);
  app.root.append(
    h("div", { class: "frame" }, toolbar(app), restoreOffer(app), sidebar(app), stage(app), detailPanel(app)),
  );
  attachKeys(app);
  // The notebook takes the focus for its cell on every press inside an output.
  app.root.addEventListener("click", () => {
    if (app.root.isConnected && !hasFocus(app.root)) app.root.focus({ preventScroll: true });
  });
  el.classList.add("surgery-host");
  el.append(app.root);
  app.start();
  resumeJobs(app);
  if (app.state.comparing) stepThroughDifferences(app, 1);
  return () => lifetime.abort();
}
