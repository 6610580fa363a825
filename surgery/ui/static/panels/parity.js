// The last parity check, and the way to run the next.
import { button, callout, capital, link, section, table } from "../controls.js";
import { fill, h } from "../dom.js";
import { openForm } from "./dialog.js";
import { downloadList } from "./downloads.js";
import { startJob } from "./job.js";
import { openReport } from "./report.js";

/** @import { App } from "../app.js" */

/** @param {ParityResult} result */
export function verdict(result) {
  return callout(result.verdict, `Parity: ${result.verdict}`, h("small", {}, capital(result.reason)));
}

/**
 * What the check runs on, and the way to change that.
 * @param {App} app
 */
function inputsLine(app) {
  const edit = () =>
    openForm(app, {
      title: "Check on your own inputs",
      fields: [
        {
          name: "path",
          label: "Inputs",
          hint: "An .npz or .npy file, a picture or a folder of them, relative to the notebook's folder. Leave it empty to go back to generated inputs.",
        },
        {
          name: "resize",
          label: "Resize pictures",
          options: [["", "None"], "stretch", "letterbox", "crop"],
          narrow: true,
        },
        { name: "size", label: "To the size", hint: "If the model takes any", narrow: true },
        { name: "scale", label: "Scale pixels by", hint: "Such as 1/255", narrow: true },
        { name: "mean", label: "Then subtract the mean", hint: "One number, or one each for red, green and blue" },
        { name: "std", label: "And divide by the deviation" },
      ],
      submit: "Apply",
      run: (values) => app.kernel.request("set_inputs", values),
    });
  const text = app.state.hasOwnInputs ? "It runs on your own inputs. " : "It runs on generated inputs. ";
  return h("p", { class: "muted" }, text, link(app.state.hasOwnInputs ? "Change them…" : "Use your own…", edit));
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
          parity.stale && callout("warning", null, "The model has changed since this check."),
          verdict(parity),
          parity.files.length > 0 && section("Written", downloadList(app, parity.files)),
          ...parity.sections.map(([title, finding, text, command]) =>
            callout(finding ?? "note", title, h("small", {}, text), command && h("div", { class: "code" }, command)),
          ),
          ...parity.tables.map(([title, rows]) => section(title, table(rows))),
        ]
      : [h("p", { class: "muted" }, about)];
    fill(body, job?.element ?? [...results, !comparing && inputsLine(app)]);
    fill(footer, job?.stop ?? [button("Check parity", check), parity && button("Full report", () => openReport(app))]);
  };
  app.on(["state"], draw);
  return h("div", { class: "pane" }, body, footer);
}
