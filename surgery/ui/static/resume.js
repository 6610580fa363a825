// Work goes on in the kernel when the page is reloaded. This picks its progress up again.
import { openExport } from "./panels/export.js";
import { followInDialog } from "./panels/job.js";

/** @param {import("./app.js").App} app */
export async function resumeJobs(app) {
  /** @type {string[]} */
  const running = await app.kernel.request("running").catch(() => []);
  for (const action of running) {
    if (action === "export") openExport(app, { isRunning: true });
    else followInDialog(app, action);
  }
}
