// The panel on the right: a card or an inspector, over the buttons that decide.
import { button, link } from "../controls.js";
import { enable, fill, h } from "../dom.js";
import { decideCurrent } from "../review.js";
import { missCard, proposalCard, standing, stepCard } from "./card.js";
import { modelInspector, nodeInspector, selectionInspector, tensorInspector } from "./inspector.js";

/** @import { App } from "../app.js" */

/** @param {App} app */
function content(app) {
  const { inspected, current, selectedNodes } = app;
  if (inspected?.type === "tensor") return tensorInspector(app, inspected.name);
  if (inspected?.type === "step") return stepCard(app, inspected.id);
  if (selectedNodes.length)
    return selectedNodes.length > 1 ? selectionInspector(app) : nodeInspector(app, selectedNodes[0].data);
  if (inspected || !current) return modelInspector(app);
  return "parts" in current ? proposalCard(app, current) : missCard(app, current);
}

/** @param {App} app */
export function detailPanel(app) {
  const [body, context] = [h("div", { class: "scroll" }), h("div", { class: "context" })];
  const approve = button("Approve", () => decideCurrent(app, "approve"), {
    icon: "check",
    style: "primary",
    hint: "Approve (a)",
    once: true,
  });
  const reject = button("Reject", () => decideCurrent(app, "reject"), {
    icon: "close",
    hint: "Reject (r)",
    once: true,
  });
  const restore = button("Take the rejection back", () => decideCurrent(app, "restore"), { icon: "undo", once: true });
  const footer = h("div", { class: "pane-footer decide" }, context, approve, reject, restore);
  let [subject, version] = ["", ""];

  app.on(["selection"], () => {
    const { inspected, current, state } = app;
    const proposal = current && "parts" in current ? current : null;
    const next = [
      JSON.stringify(inspected ?? app.currentId),
      JSON.stringify([
        state.revision,
        state.view,
        app.tracing,
        app.isLooking,
        state.feedKey,
        proposal?.rejected,
        proposal?.heldBy,
      ]),
    ];
    if (next[0] !== subject || next[1] !== version) fill(body, content(app));
    else if (proposal && !inspected) body.querySelector(".eyebrow")?.replaceChildren(standing(app, proposal));
    if (next[0] !== subject) requestAnimationFrame(() => (body.scrollTop = 0));
    [subject, version] = next;

    const { decidable } = app;
    fill(context, decidable && inspected && ["Part of ", link(decidable.title, () => app.inspect(null))]);
    for (const control of [approve, reject, restore]) {
      const applies = decidable !== null && decidable.rejected === (control === restore);
      enable(control, applies && !app.pending.has(decidable.id));
      control.hidden = !applies;
    }
    footer.hidden = !decidable;
  });
  return h("div", { class: "detail pane", role: "complementary", "aria-label": "Details" }, body, footer);
}
