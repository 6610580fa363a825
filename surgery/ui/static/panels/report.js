// The full parity report, in a frame that runs no script.
import { button, callout } from "../controls.js";
import { download, h } from "../dom.js";
import { openDialog } from "./dialog.js";

/**
 * @param {import("../app.js").App} app
 * @param {{ofExport?: boolean}} options the last export's report, and not that of the last check
 */
export async function openReport(app, { ofExport = false } = {}) {
  const answer = await app.act("report", { of_export: ofExport }, "Opening the report");
  if (!answer) return;
  /** @type {{page: string, stale: boolean}} */
  const { page, stale } = answer.result;
  const save = () => download(new Blob([page], { type: "text/html" }), "parity.html");
  const dialog = openDialog(app, "Parity report", { wide: true });
  // On its own the report follows the system's theme, which need not be the notebook's.
  const scheme = getComputedStyle(app.root).colorScheme;
  const srcdoc = page
    .replace("@media (prefers-color-scheme: dark)", scheme === "dark" ? "@media all" : "@media not all")
    .replace("color-scheme: light dark", `color-scheme: ${scheme}`);
  // Keys pressed in a frame stay there, and only one of the same origin can be listened to.
  const frame = h("iframe", { class: "report", title: "Parity report", sandbox: "allow-same-origin", srcdoc });
  frame.addEventListener("load", () =>
    frame.contentDocument?.addEventListener("keydown", (event) => event.key === "Escape" && dialog.close()),
  );
  dialog.show(
    [
      stale &&
        callout(
          "warning",
          "This report is about an earlier model",
          h("small", {}, "Check parity again for the current one."),
        ),
      frame,
    ],
    [button("Download", save), button("Close", dialog.close, { style: "primary" })],
  );
}
