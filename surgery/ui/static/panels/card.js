// The cards of a proposal, a step and a near miss.
import { button, callout, capital, link, section, waiting, tail } from "../controls.js";
import { count, h } from "../dom.js";
import { paintThumbnail } from "../graph/paint.js";
import { Scene } from "../graph/scene.js";
import { setOpset, undoStep } from "../review.js";
import { later } from "./later.js";
import { quantizeButton } from "./quantize.js";
import { copyAsRule } from "./teach.js";

/** @import { App } from "../app.js" */
/** @typedef {{layout: Placement[], tiles: Record<string, TileData>, ops: number, leftOut: number}} Thumbnail */
/** @typedef {{before: Thumbnail, after: Thumbnail, label: string, parts: number, nodes: string[]}} Preview */

/**
 * @param {string} eyebrow
 * @param {string} title
 * @param {...import("../dom.js").Child} rest
 */
export function heading(eyebrow, title, ...rest) {
  return h("div", { class: "heading" }, h("div", { class: "eyebrow" }, eyebrow), h("h3", {}, title), ...rest);
}

/** @param {boolean} exact */
function exactness(exact) {
  return exact
    ? h("span", { class: "pill exact", title: "The same arithmetic, up to rounding" }, "= Keeps results")
    : h("span", { class: "pill warning", title: "Never part of Approve all" }, "≈ Changes results");
}

/**
 * @param {App} app
 * @param {string} id
 */
function evidence(app, id) {
  const draw = (/** @type {Evidence} */ { verdict, reason }) =>
    callout(verdict, capital(verdict), h("div", {}, reason));
  return h(
    "div",
    { class: "evidence" },
    later(
      app,
      ["evidence", { id, is_step: app.inspected?.type === "step" }],
      (answer) => answer && draw(answer),
      waiting("Running both forms on the same tensors…"),
    ),
  );
}

/**
 * @param {string} side
 * @param {Thumbnail} drawing
 */
function figure(side, drawing) {
  const caption = h("figcaption", {}, h("b", {}, side), ` ${count(drawing.ops, "op")}`);
  const note = drawing.leftOut > 0 && h("small", {}, `and ${drawing.leftOut} that compute sizes`);
  return h("figure", {}, caption, drawing.layout.length > 0 && paintThumbnail(new Scene(drawing), side), note);
}

/** @param {Thumbnail} drawing */
const widthOf = ({ tiles }) => Math.max(0, ...Object.values(tiles).map(({ w }) => w));

/**
 * Before and after, with a way to step through the parts of a scattered change.
 * @param {App} app
 * @param {string} id
 * @param {number} part
 * @returns {HTMLElement}
 */
function preview(app, id, part = 0) {
  const draw = (/** @type {Preview} */ { before, after, label, parts, nodes }) => {
    const choose = (/** @type {number} */ by) => {
      app.root.focus({ preventScroll: true });
      element.replaceWith(preview(app, id, (part + by + parts) % parts));
    };
    if (part > 0 || app.inspected?.type === "step") app.canvas.reveal(app.scene.find(nodes), { onlyIfHidden: true });
    if (!parts) return null;
    return [
      parts > 1 &&
        h(
          "div",
          { class: "pager" },
          button("", () => choose(-1), { icon: "back", style: "small square", name: "Previous part" }),
          h("span", {}, h("b", {}, `${part + 1} of ${parts}`), ` ${label}`),
          button("", () => choose(1), { icon: "chevron", style: "small square", name: "Next part" }),
        ),
      h(
        "div",
        { class: `preview ${widthOf(before) + widthOf(after) > 400 ? "stacked" : ""}` },
        figure("Before", before),
        figure("After", after),
      ),
    ];
  };
  const element = later(app, ["preview", { id, part, is_step: app.inspected?.type === "step" }], draw);
  return element;
}

/**
 * @param {App} app
 * @param {number | null} opset
 */
function opsetOffer(app, opset) {
  return opset !== null && button(`Convert to opset ${opset}`, () => setOpset(app, opset), { style: "small" });
}

/**
 * @param {App} app
 * @param {Proposal} proposal
 */
export function standing(app, proposal) {
  if (proposal.rejected) return "Rejected";
  if (proposal.heldBy.length) return "Held back";
  const ofSameRule = app.openProposals.filter(({ rule }) => rule === proposal.rule);
  return `Proposal ${ofSameRule.indexOf(proposal) + 1}${app.state.scanning ? "" : ` of ${ofSameRule.length}`}`;
}

/**
 * The rejections that keep a proposal out of Approve all.
 * @param {App} app
 * @param {Proposal} proposal
 */
function heldBack(app, { heldBy }) {
  if (!heldBy.length) return null;
  const rejections = heldBy.map(({ id, title, place }) =>
    h(
      "div",
      { class: "holder" },
      link(title, () => app.choose(id)),
      tail(place),
    ),
  );
  return callout(
    "held",
    "It rewrites what you rejected",
    rejections,
    h("small", {}, "Approve all leaves it alone. You can still approve it here."),
  );
}

/**
 * @param {App} app
 * @param {Proposal} proposal
 */
export function proposalCard(app, proposal) {
  const { id, title, detail, summary, becomes, exact, betterOpset } = proposal;
  return [
    heading(
      standing(app, proposal),
      title,
      h("div", { class: "pills" }, detail && h("span", { class: "pill" }, detail), exactness(exact)),
    ),
    heldBack(app, proposal),
    h("p", {}, summary),
    evidence(app, id),
    h("p", { class: "becomes" }, becomes, " ", opsetOffer(app, betterOpset)),
    copyAsRule(app, proposal.rule),
    preview(app, id),
    h("div", { class: "identity" }, tail(id)),
  ];
}

/**
 * @param {App} app
 * @param {string} id
 */
export function stepCard(app, id) {
  const at = app.state.steps.findIndex((step) => step.id === id);
  const step = app.state.steps[at];
  const pills = h(
    "div",
    { class: "pills" },
    step.detail && h("span", { class: "pill" }, step.detail),
    exactness(step.exact),
  );
  return [
    heading(`Step ${at + 1} of ${app.state.steps.length}`, step.title, pills),
    id === app.state.quantization && h("p", {}, quantizeButton(app)),
    evidence(app, id),
    h(
      "p",
      {},
      button("Take this step back", () => undoStep(app, step), { icon: "undo", once: true }),
    ),
    copyAsRule(app, step.rule),
    preview(app, id),
    h("div", { class: "identity" }, tail(step.place)),
  ];
}

/**
 * @param {App} app
 * @param {NearMiss} miss
 */
export function missCard(app, { title, reason, culprit, nodes, opset }) {
  const toNode = (/** @type {string} */ id) =>
    h(
      "div",
      { class: "port" },
      link(app.scene.nodes.get(id)?.data.title ?? "node", () => app.chooseNode(id)),
      tail(id),
    );
  return [
    heading("Near miss", title),
    h("p", {}, "These nodes look like the pattern, but the rewrite cannot be shown to be safe here."),
    callout("warning", null, capital(reason)),
    h("p", {}, opsetOffer(app, opset)),
    section("Caused at", toNode(culprit)),
    section(count(nodes.length, "node"), nodes.map(toNode)),
  ];
}
