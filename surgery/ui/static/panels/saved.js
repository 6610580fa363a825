// The reviews of this model that other kernels have saved: the offer to restore one, and the list of all.
import { button, icon, iconButton } from "../controls.js";
import { count, fill, h } from "../dom.js";
import { confirmation, openDialog } from "./dialog.js";
import { replayed } from "./recipe.js";

/** @import { App } from "../app.js" */

/**
 * @param {App} app
 * @param {SavedReview} review
 */
async function restore(app, { id }) {
  const outcome = (await app.decide("saved", "restore_review", { id }, "Restoring"))?.result;
  if (outcome?.problems.length) openDialog(app, "Restored in part").show(replayed(outcome));
  else if (outcome) app.notices.say(`Restored the review, with ${count(outcome.steps, "step")}`);
}

/**
 * @param {App} app
 * @param {SavedReview} review
 * @returns {Promise<SavedReview[] | undefined>} those that are left, if it is gone
 */
async function discard(app, { id, saved, contents }) {
  const warning = h(
    "p",
    {},
    `The review of ${saved} (${contents}) will be deleted from the disk. Undo cannot bring it back.`,
  );
  if (!(await confirmation(app, "Discard this review?", warning, "Discard it", "danger"))) return undefined;
  return (await app.decide("saved", "discard_review", { id }, "Discarding"))?.result;
}

/** @param {App} app */
export async function openSavedReviews(app) {
  const answer = await app.act("saved_reviews", {}, "Reading the saved reviews");
  if (!answer) return;
  const dialog = openDialog(app, "Saved reviews");
  /** @param {SavedReview[]} reviews */
  const show = (reviews) => {
    const row = (/** @type {SavedReview} */ review) =>
      h(
        "div",
        { class: "saved", role: "listitem" },
        h("div", {}, h("b", {}, review.saved), h("small", {}, review.contents)),
        button("Discard…", async () => show((await discard(app, review)) ?? reviews), {
          style: "small quiet",
          name: "Discard",
        }),
        button("Restore", () => (dialog.close(), restore(app, review)), { style: "small" }),
      );
    const note = reviews.length
      ? "Each is kept until you discard it. Restoring adds its decisions to yours, and one Undo takes them back."
      : "No other review of this model is saved.";
    dialog.show(
      [h("p", { class: "muted" }, note), h("div", { role: "list" }, reviews.map(row))],
      button("Done", dialog.close, { style: "primary" }),
    );
  };
  show(answer.result);
}

/** @param {App} app */
export function restoreOffer(app) {
  const element = h("div", { class: "offer", role: "status" });
  const dismiss = () => app.act("dismiss_offer", {}, "");
  app.on(["state"], () => {
    const { offer } = app.state;
    const [newest] = offer;
    const all = offer.length > 1 ? `All ${offer.length} saved reviews` : "Saved reviews";
    fill(
      element,
      newest && [
        icon("info"),
        h("span", {}, `You made ${count(newest.decisions, "decision")} about this model on ${newest.saved}.`),
        button(newest.decisions > 1 ? "Restore them" : "Restore it", () => restore(app, newest), {
          style: "small primary",
        }),
        button(`${all}…`, () => openSavedReviews(app), { style: "small", name: all }),
        h("span", { class: "muted aside" }, "Saved reviews stay until you discard them"),
        iconButton("close", "Not now", dismiss),
      ],
    );
  });
  return element;
}
