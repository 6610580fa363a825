// The Export dialog: the options, a question before overwriting, progress, then the verdict.
import { button, callout, section } from "../controls.js";
import { h } from "../dom.js";
import { sentence } from "../notices.js";
import { fieldset, openDialog } from "./dialog.js";
import { startJob } from "./job.js";
import { openReport, verdict } from "./parity.js";

/** @param {string[]} files */
const fileList = (files) =>
  h(
    "ul",
    { class: "files" },
    files.map((file) => h("li", {}, file)),
  );

/** @param {import("../app.js").App} app */
export function openExport(app) {
  const { exportPath, opset, opsets, target, targets } = app.state;
  const dialog = openDialog(app, "Export the model");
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
    { name: "ncnn_files", label: "Also write ncnn's .param and .bin", value: false },
  ]);
  const [targetMenu, ncnnRow] = [form.controls[2], /** @type {HTMLElement} */ (form.element.lastElementChild)];
  const followTarget = () => (ncnnRow.hidden = targetMenu.value !== "ncnn");
  targetMenu.addEventListener("change", followTarget);
  followTarget();

  /** @param {unknown} [error] */
  const ask = (error) =>
    dialog.show(
      [form.element, h("div", { role: "alert" }, error !== undefined && callout("fail", null, sentence(error)))],
      [button("Cancel", dialog.close), button("Export", () => run({}), { style: "primary", once: true })],
    );

  /** @param {string[]} existing */
  const askToOverwrite = (existing) =>
    dialog.show(callout("warning", "These files exist already", fileList(existing)), [
      button("Choose another path", () => ask(), { style: "primary", once: true }),
      button("Overwrite", () => run({ overwrite: true }), { style: "danger", once: true }),
    ]);

  /** @param {ParityResult & {written: boolean}} result */
  const conclude = (result) => {
    const withheld =
      !result.written && h("p", {}, "The model was not written, because it does not match the original.");
    dialog.show(h("div", { role: "status" }, verdict(result), withheld, section("Written", fileList(result.files))), [
      withheld &&
        button("Write it anyway", () => run({ overwrite: true, force: true }), { style: "danger", once: true }),
      button("Full report", () => openReport(app)),
      button("Done", dialog.close, { style: "primary" }),
    ]);
  };

  /** @param {{overwrite?: boolean, force?: boolean}} consent */
  const run = async (consent) => {
    const values = form.values();
    values.ncnn_files &&= values.target === "ncnn";
    const job = startJob(app, "export", { ...values, opset: Number(values.opset), ...consent }, "Checking and writing");
    dialog.show(job.element, job.stop);
    try {
      const result = await job.result;
      if (!dialog.isOpen())
        app.notices.say(
          result.existing ? "Nothing was exported: the file exists." : `Export finished. Parity: ${result.verdict}`,
        );
      else if (result.existing) askToOverwrite(result.existing);
      else conclude(result);
    } catch (error) {
      if (dialog.isOpen()) ask(error);
      else app.notices.error(error);
    }
  };
  ask();
}
