// The Export dialog: the options, a question before overwriting, progress, then the verdict.
import { button, callout, section } from "../controls.js";
import { count, h } from "../dom.js";
import { fieldset, openDialog, refusal } from "./dialog.js";
import { downloadList } from "./downloads.js";
import { startJob } from "./job.js";
import { lossList } from "./losses.js";
import { verdict } from "./parity.js";
import { openReport } from "./report.js";

/** @typedef {{path: string, opset: number, target: string, overwrite?: boolean, force?: boolean, dropping?: string}} Request */
/** @typedef {ParityResult & {adopted: boolean, keptEarlier: boolean, request: Request}} Outcome */

/** @param {string[]} files */
const fileList = (files) =>
  h(
    "ul",
    { class: "files" },
    files.map((file) => h("li", {}, file)),
  );

/**
 * Say how an export ended whose dialog had been closed. Only a model that passed gets a tick.
 * @param {import("../app.js").App} app
 * @param {Outcome} outcome
 * @param {import("../notices.js").Offer} offer
 */
function announce(app, { written, verdict, obstacles, request }, offer) {
  if (!written) app.notices.error(`${request.path} was not written, because parity failed.`, offer);
  else if (verdict === "pass" && obstacles)
    app.notices.error(`Exported ${request.path}, but ${request.target} cannot run it yet. Parity: pass`, offer);
  else if (verdict === "pass") app.notices.say(`Exported ${request.path}. Parity: pass`, offer);
  else app.notices.error(`Exported ${request.path}, but it has not passed. Parity: ${verdict}`, offer);
}

/**
 * @param {import("../app.js").App} app
 * @param {{isRunning?: boolean}} options `isRunning` shows the export that an earlier page started
 */
export function openExport(app, { isRunning = false } = {}) {
  const { exportPath, opset, opsets, target, targets } = app.state;
  const open = () => openDialog(app, "Export the model");
  let dialog = open();
  const form = fieldset([
    { name: "path", label: "Path", value: exportPath, hint: "The parity report and the recipe are written beside it." },
    { name: "opset", label: "Opset", options: opsets, value: opset },
    { name: "target", label: "Target", options: targets, value: target },
    {
      name: "inline",
      label: "Inline the fused functions",
      value: false,
      hint: "For runtimes that do not load local functions.",
    },
    {
      name: "ncnn_files",
      label: "Also write ncnn's .param and .bin",
      value: false,
      when: (said) => said.target === "ncnn",
    },
  ]);

  const start = () => {
    const values = form.values();
    run(/** @type {Request} */ ({ ...values, opset: Number(values.opset) }));
  };

  /** @param {unknown} [error] */
  const ask = (error) =>
    dialog.show(
      [form.element, refusal(error)],
      [button("Cancel", dialog.close), button("Export", start, { style: "primary", once: true })],
    );

  /** @type {(request: Request, existing: string[]) => void} */
  const askToOverwrite = (request, existing) =>
    dialog.show(callout("warning", "These files exist already", fileList(existing)), [
      button("Choose another path", () => ask(), { style: "primary", once: true }),
      button("Overwrite", () => run({ ...request, overwrite: true }), { style: "danger", once: true }),
    ]);

  /** @type {(request: Request, losses: import("./losses.js").Losses) => void} */
  const askToDrop = (request, { lost, dropping }) => {
    const cost = `${count(lost.length, "step")} cannot be made for ${request.target} at opset ${request.opset}:`;
    dialog.show(
      [h("p", {}, cost), lossList(lost)],
      [
        button("Back", () => ask(), { style: "primary", once: true }),
        button("Export without them", () => run({ ...request, dropping }), { style: "danger", once: true }),
      ],
    );
  };

  /** @param {Outcome} outcome */
  const conclude = (outcome) => {
    const { written, keptEarlier, adopted, stale, request, files } = outcome;
    const notes = [
      !written && "The model was not written, because it does not match the original.",
      keptEarlier && "The earlier model and its report are as they were.",
      adopted && `The review now has opset ${request.opset} and the target ${request.target}.`,
      stale && "The review has changed since this export began, and those changes are not in it.",
    ];
    const note = notes.some(Boolean) && h("p", {}, notes.filter(Boolean).join(" "));
    const force = () => run({ ...request, overwrite: true, force: true });
    dialog.show(
      h(
        "div",
        { class: "outcome", role: "status" },
        verdict(outcome),
        note,
        section("Written", downloadList(app, files)),
      ),
      [
        !written && button("Write it anyway", force, { style: "danger", once: true }),
        button("Full report", () => openReport(app, { ofExport: true })),
        button("Done", dialog.close, { style: "primary" }),
      ],
    );
  };

  /** @param {Request | null} request */
  const run = async (request) => {
    const job = startJob(app, "export", request, "Checking and writing");
    dialog.show(job.element, job.stop);
    try {
      const result = await job.result.finally(() => void app.kernel.request("saw_export").catch(() => null));
      const present = () => {
        if (result.request) conclude(result);
        else if (!request) ask();
        else if (result.existing) askToOverwrite(request, result.existing);
        else askToDrop(request, result);
      };
      /** @type {import("../notices.js").Offer} */
      const offer = ["Show", () => ((dialog = open()), present())];
      if (dialog.isOpen()) present();
      else if (result.request) announce(app, result, offer);
      else app.notices.error("Nothing was exported yet: there is a question to answer first.", offer);
    } catch (error) {
      if (dialog.isOpen()) ask(error);
      else app.notices.error(error);
    }
  };
  if (isRunning) run(null);
  else ask();
}
