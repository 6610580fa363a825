// The last parity check, and the way to run the next.
import { button, callout, capital, section, table } from "../controls.js";
import { fill, h } from "../dom.js";
import { downloadList } from "./downloads.js";
import { inputLinks } from "./feeds.js";
import { startJob } from "./job.js";
import { openReport } from "./report.js";

/** @import { App } from "../app.js" */

/**
 * A pass says that the results agree, which must not read as "ready to ship" while the target cannot run the model.
 * @param {ParityResult} result
 */
export function verdict({ verdict, reason, obstacles }) {
  const advice = h("small", {}, "The full report says what is in its way.");
  return [
    callout(verdict, `Parity: ${verdict}`, h("small", {}, capital(reason))),
    obstacles > 0 && callout("warning", "The target cannot run it yet", advice),
  ];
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
    const { parity, comparing, hasOwnInputs } = app.state;
    const about = comparing
      ? "Runs both files in ONNX Runtime on the same inputs."
      : "Runs the original and the edited model in ONNX Runtime, and each step at its own boundary. Export does this too.";
    const results = parity
      ? [
          parity.stale && callout("warning", null, "The model has changed since this check."),
          ...verdict(parity),
          parity.files.length > 0 && section("Written", downloadList(app, parity.files)),
          ...parity.sections.map(([title, finding, text, command]) =>
            callout(finding ?? "note", title, h("small", {}, text), command && h("div", { class: "code" }, command)),
          ),
          ...parity.tables.map(([title, rows]) => section(title, table(rows))),
        ]
      : [h("p", { class: "muted" }, about)];
    const inputs = section(
      "Inputs",
      h("p", { class: "muted" }, `It runs on ${hasOwnInputs ? "your own" : "generated"} inputs.`),
      inputLinks(app),
    );
    fill(body, job?.element ?? [...results, !comparing && inputs]);
    fill(footer, job?.stop ?? [button("Check parity", check), parity && button("Full report", () => openReport(app))]);
  };
  app.on(["state"], draw);
  return h("div", { class: "pane" }, body, footer);
}
