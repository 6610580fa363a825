// A JupyterLab extension for a workbench's output that says "Error displaying widget: model not found".
//
// After a page load, ipywidgets looks for a widget's model for two seconds, and does not look again when its last wait
// ends. A model that arrives during that wait, which is long on a busy page, is lost for good, and the widget's own
// script never runs. So this asks once more. If the model is really gone, it shows the output's still picture.
(() => {
  const FAILED = ".jp-OutputArea-output.jupyter-widgets"; // ipywidgets adds its class to the output when it gives up.
  const HINT =
    "This workbench is no longer running, as after a kernel restart. " +
    "Run the cell to go on: any decisions that you made will be offered again.";

  /**
   * The renderer that owns an element, and its output, if that is a workbench.
   * @param {any} app
   * @param {Element} element
   */
  function workbenchAt(app, element) {
    const cells = [...app.shell.widgets("main")].flatMap((panel) => [...(panel.content?.widgets ?? [])]);
    const area = cells.find((cell) => cell.outputArea?.node.contains(element))?.outputArea;
    const at = area?.widgets.findIndex((/** @type {any} */ row) => row.node.contains(element)) ?? -1;
    if (at < 0 || !area.model.get(at).metadata.surgery) return null;
    return {
      output: area.model.get(at),
      renderer: [...area.widgets[at].children()].find(({ node }) => node === element),
    };
  }

  /** @param {any} output */
  function still({ data }) {
    const [hint, picture] = [document.createElement("p"), new Image()];
    hint.textContent = HINT;
    hint.style.cssText = `margin: 0 0 8px; padding: 8px 12px; border-left: 3px solid var(--jp-brand-color1);
      background: var(--jp-layout-color2); color: var(--jp-ui-font-color1); font: 13px/1.4 var(--jp-ui-font-family)`;
    if (!data["image/svg+xml"]) return [hint];
    hint.append(" Below is a still picture from when the cell ran.");
    picture.src = `data:image/svg+xml,${encodeURIComponent(data["image/svg+xml"])}`;
    picture.alt = data["text/plain"];
    picture.style.maxWidth = "100%";
    return [hint, picture];
  }

  /** @param {any} app */
  function activate(app) {
    const tried = new WeakSet();
    const mend = async (/** @type {Element} */ element) => {
      tried.add(element);
      const found = workbenchAt(app, element);
      if (!found?.renderer) return;
      found.renderer.removeClass("jupyter-widgets");
      await found.renderer.renderModel(found.output);
      if (element.matches(FAILED)) element.replaceChildren(...still(found.output));
    };
    // A cell out of view is attached to the page only later, so no one event tells of every failure.
    const failed = document.getElementsByClassName("jupyter-widgets");
    const look = () => [...failed].filter((element) => !tried.has(element) && element.matches(FAILED)).forEach(mend);
    setInterval(look, 500);
  }

  const plugin = { id: "surgery:restore", autoStart: true, activate };
  // What JupyterLab expects of a prebuilt extension. This one shares no library, so it needs no build.
  const container = { init() {}, get: async () => () => ({ __esModule: true, default: plugin }) };
  const page = /** @type {any} */ (window);
  page._JUPYTERLAB ??= {};
  page._JUPYTERLAB.surgery = container;
})();
