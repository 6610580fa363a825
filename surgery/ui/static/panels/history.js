// Every decision so far, the newest first.
import { button, icon, iconButton, link, tail } from "../controls.js";
import { fill, h } from "../dom.js";
import { takeRejectionBack, undoStep } from "../review.js";
import { askForRecipe, showScript } from "./recipe.js";
import { openSavedReviews } from "./saved.js";

/** @import { App } from "../app.js" */

const PAGE = 100;
/** @type {Record<Decision["kind"], import("../controls.js").IconName>} */
const KIND_ICONS = {
  step: "check",
  rejection: "close",
  restore: "undo",
  edit: "pencil",
  option: "sliders",
  profile: "sliders",
  replay: "play",
  dropped: "minus",
};

/**
 * A step's row opens its card, and that of a rejection or of taking one back opens the proposal's.
 * @param {App} app
 * @param {Decision} decision
 * @param {boolean} joinsNext whether one Undo takes it back with the row below
 */
function row(app, { kind, title, detail, place, inForce, step: at, proposal: id }, joinsNext) {
  const step = at === null ? null : app.state.steps[at];
  const proposal = app.state.proposals.find((each) => each.id === id);
  const content = [
    icon(KIND_ICONS[kind]),
    h(
      "span",
      { class: "main", title: [title, detail].filter(Boolean).join(": ") },
      step?.exact === false && "≈ ",
      title,
      detail && h("span", { class: "muted" }, ` ${detail}`),
    ),
    tail(place),
  ];
  const { inspected, currentId } = app;
  const isShown = step
    ? inspected?.type === "step" && inspected.id === step.id
    : inForce && !inspected && currentId === id;
  const open = () => (step ? app.inspect({ type: "step", id: step.id }) : app.choose(id ?? "", { tab: "History" }));
  const once = (/** @type {() => unknown} */ run) => (/** @type {MouseEvent} */ event) => event.detail > 1 || run();
  return h(
    "div",
    { class: `decision ${kind} ${inForce ? "" : "void"} ${joinsNext ? "joined" : ""}` },
    step || (proposal && inForce)
      ? h("button", { type: "button", class: "row", "aria-current": isShown ? "true" : null, onclick: open }, content)
      : h("div", { class: "row" }, content),
    step &&
      iconButton(
        "undo",
        `Take back step ${(at ?? 0) + 1}`,
        once(() => undoStep(app, step)),
      ),
    kind === "rejection" &&
      inForce &&
      proposal?.rejected &&
      iconButton(
        "undo",
        `Take back the rejection of ${proposal.title}`,
        once(() => takeRejectionBack(app, proposal)),
      ),
  );
}

/** @param {App} app */
export function historyTab(app) {
  const list = h("div", { class: "scroll" });
  let limit = PAGE;

  const draw = () => {
    if (app.tab !== "History") return;
    const { history } = app.state;
    const newestFirst = history.slice(-limit).reverse();
    fill(
      list,
      !history.length &&
        h("p", { class: "empty" }, "Every decision appears here: approvals, rejections, edits and options."),
      newestFirst.map((decision, at) => row(app, decision, newestFirst[at + 1]?.call === decision.call)),
      history.length > limit && link(`Show more of the ${history.length}`, () => ((limit += PAGE), draw())),
    );
  };
  app.on(["selection", "tab"], draw);

  const buttons = [
    button("Copy as Python", () => showScript(app)),
    button("Replay…", () => askForRecipe(app), { name: "Replay a recipe" }),
    button("Saved reviews…", () => openSavedReviews(app), { name: "List the saved reviews" }),
  ];
  return h("div", { class: "pane" }, list, h("div", { class: "pane-footer" }, buttons));
}
