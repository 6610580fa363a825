// Long work in the kernel, with a progress bar and a way to stop it.
import { button, callout } from "../controls.js";
import { h } from "../dom.js";
import { fieldset, openDialog, refusal } from "./dialog.js";
import { progressBox } from "./progress.js";

/**
 * @param {import("../app.js").App} app
 * @param {string} action
 * @param {object | null} args null follows the job that an earlier page started
 * @param {string} title
 */
export function startJob(app, action, args, title) {
  app.notices.clearError();
  const { element, show } = progressBox(title);
  const cancel = () => {
    show({ text: "Stopping…" });
    app.act("cancel", { name: action }, "Stop");
  };
  return {
    element,
    stop: button("Stop", cancel, { once: true }),
    result: app.kernel.request(args ? action : "follow", args ?? { name: action }, { onProgress: show }),
  };
}

/**
 * Show the progress of a job that was started before this page was loaded, and then its end.
 * @param {import("../app.js").App} app
 * @param {string} action
 */
export async function followInDialog(app, action) {
  const dialog = openDialog(app, "Still running", { wide: true });
  const job = startJob(app, action, null, "Started before this page was loaded");
  dialog.show(job.element, job.stop);
  const outcome = await job.result.then(
    (result) =>
      typeof result === "string" ? h("div", { class: "code printed" }, result) : callout("note", "It has finished"),
    (error) => (dialog.isOpen() ? refusal(error) : app.notices.error(error)),
  );
  dialog.show(outcome || null, button("Done", dialog.close, { style: "primary" }));
}

/**
 * Ask for a job's options if it has any, then show its progress and its result.
 * @param {import("../app.js").App} app
 * @param {object} task
 * @param {string} task.title
 * @param {string} task.action
 * @param {(result: any) => import("../dom.js").Child} task.draw
 * @param {import("./dialog.js").Field[]} [task.fields]
 * @param {object} [task.args] those that no field asks for
 * @param {string} [task.note]
 * @param {string} [task.submit]
 * @param {boolean} [task.wide]
 */
export function runInDialog(app, { title, action, draw, fields = [], args, note, submit = "Try again", wide }) {
  const dialog = openDialog(app, title, { wide });
  const form = fieldset(fields);
  /** @param {unknown} [error] */
  const ask = (error) =>
    dialog.show(
      [note && h("p", { class: "muted" }, note), form.element, refusal(error)],
      [button("Cancel", dialog.close), button(submit, run, { style: "primary", once: true })],
    );
  const run = async () => {
    const job = startJob(app, action, { ...args, ...form.values() }, "Working");
    dialog.show(job.element, job.stop);
    try {
      dialog.show(draw(await job.result), button("Done", dialog.close, { style: "primary" }));
      if (!dialog.isOpen()) app.notices.say(`${title}: done`);
    } catch (error) {
      if (dialog.isOpen()) ask(error);
      else app.notices.error(error);
    }
  };
  if (fields.length) ask();
  else run();
}
