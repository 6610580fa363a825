// The last parity check, and the way to run the next.
import { button, callout, capital, section, table } from "../controls.js";
import { download, fill, h } from "../dom.js";
import { openDialog } from "./dialog.js";
import { startJob } from "./job.js";

/** @import { App } from "../app.js" */

/** @param {ParityResult} result */
export function verdict(result) {
  return callout(result.verdict, `Parity: ${result.verdict}`, h("small", {}, capital(result.reason)));
}

/** @param {App} app */
export async function openReport(app) {
  const answer = await app.act("report", {}, "Opening the report");
  if (!answer) return;
  const save = () => download(new Blob([answer.result], { type: "text/html" }), "parity.html");
  const dialog = openDialog(app, "Parity report", { wide: true });
  const page = h("iframe", { class: "report", title: "Parity report", sandbox: "", srcdoc: answer.result });
  dialog.show(page, [button("Download", save), button("Close", dialog.close, { style: "primary" })]);
}

/** @param {App} app */
export function parityTab(app) {
  const [body, footer] = [h("div", { class: "scroll padded" }), h("div", { class: "pane-footer" })];
  /** @type {ReturnType<typeof startJob> | null} */
  let job = null;

  const check = async () => {
    job = startJob(app, "parity", {}, "Checking parity");
    draw();
    await job.result.catch((error) => app.notices.error(error));
    job = null;
    draw();
  };

  const draw = () => {
    const { parity, comparing } = app.state;
    const about = comparing
      ? "Runs both files in ONNX Runtime on the same inputs."
      : "Runs the original and the edited model in ONNX Runtime, and each step at its own boundary. Export does this too.";
    const results = parity
      ? [
          parity.stale && callout("note", null, "The model has changed since this check."),
          verdict(parity),
          ...parity.sections.map(([title, finding, text, command]) =>
            callout(finding ?? "note", title, h("small", {}, text), command && h("div", { class: "code" }, command)),
          ),
          ...parity.tables.map(([title, rows]) => section(title, table(rows))),
        ]
      : h("p", { class: "muted" }, about);
    fill(body, job?.element ?? results);
    fill(footer, job?.stop ?? [button("Check parity", check), parity && button("Full report", () => openReport(app))]);
  };
  app.on(["state"], draw);
  return h("div", { class: "pane" }, body, footer);
}
